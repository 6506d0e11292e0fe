"""What administrators write: `qmgr`'s language, `qconf`'s files, and an old site's files."""

import re

import pytest

from gridmill.dialects.torque.config.fields import FIELDS, Form
from gridmill.link import api
from gridmill.model.text import to_bytes
from harness import samples, trials
from harness.fuzzing import NUMBERS, damaged, mutated

OBJECTS = {"server": "", "queue": "long", "node": "n01", "environment": "smp"}
VALUES = re.findall(r"= (\"[^\"]*\"|[^\s,;]+)", "\n".join(samples.QMGR))
MEMBERS = re.findall(r"\w\.([\w@]+) [+-]?= ", "\n".join(samples.QMGR))


def statement(random):
    """Any attribute that there is, with any operator and another's value."""
    kind = random.choice(("server", "server", "queue", *OBJECTS))
    name, field = random.choice(list(FIELDS[kind].items()))
    if field.form is Form.MAP:
        name += "." + random.choice((random.choice(MEMBERS), mutated(random, MEMBERS)))
    value = random.choice((random.choice(VALUES), random.choice(NUMBERS), mutated(random, VALUES)))
    return f"set {kind} {OBJECTS[kind]} {name} {random.choice(('=', '=', '+=', '-='))} {value}"


def look_if_changed(server):
    if server.has_changed:
        trials.list_site(server)
        server.run("qsub", stdin="true")
        server.run("qsub", "-q", "long", "-pe", "smp", "1-4", stdin="true")
        trials.list_jobs(server)


def load(server, option, text):
    return server.run("qconf", option, "global", files={"global": text})


def adopt(server, kind, text):
    return server.call(api.Import([api.SiteFile(kind, "file", to_bytes(text))], apply=True))


def test_a_resource_of_which_there_is_none_still_needs_a_fit_name(server):
    assert "no resource is called" in load(server, "-Mc", 'a"<b b INT <= YES YES 0 0').stderr


def test_any_word_may_have_a_byte_that_is_not_utf_8(server):
    def spoilt(text):
        ends = (word.end() for word in re.finditer(r"\S+", text))
        return (f"{text[:end]}\udcff{text[end:]}" for end in ends)

    for text in samples.QMGR:
        with server.trial():
            server.run("qmgr", stdin="\n".join(spoilt(text)))
    for option, text in samples.QCONF.items():
        for each in spoilt(text):
            with server.trial():
                load(server, option, each)


def test_the_samples_can_be_read(server):
    for text in samples.QMGR:
        with server.trial():
            assert (answer := server.run("qmgr", stdin=text)).status == 0, answer
    for option, text in samples.QCONF.items():
        with server.trial():
            assert (answer := load(server, option, text)).status == 0, answer
    for kind, text in samples.IMPORTS.items():
        with server.trial():
            assert adopt(server, kind, text)["errors"] == []


@pytest.mark.parametrize("value", ["text", "--1", "9" * 5000], ids=len)
def test_only_a_number_can_be_added_to_an_entry(server, value):
    assert server.run("qmgr", stdin=f"set server configuration.nodect += {value}").status


def test_a_number_that_only_python_would_read_is_not_added(server):
    assert server.run("qmgr", stdin="set server configuration.max_jobs += 1_000").status
    assert not server.run("qmgr", stdin="set server configuration.max_jobs += 1000").status


@pytest.mark.parametrize(
    "make", [statement, lambda random: damaged(random, samples.QMGR)], ids=["made", "damaged"]
)
def test_any_statement_is_carried_out_or_refused(fuzz, server, make):
    def check(text):
        with server.trial():
            server.run("qmgr", stdin=text)
            look_if_changed(server)

    fuzz(make, check, 50)


def test_any_file_is_loaded_by_qconf_or_refused(fuzz, server):
    def make(random):
        option, text = random.choice(list(samples.QCONF.items()))
        return option, damaged(random, [text])

    def check(case):
        with server.trial():
            assert not (load(server, *case).status and server.has_changed)
            look_if_changed(server)

    fuzz(make, check, 80)


@pytest.mark.parametrize("kind", samples.IMPORTS)
def test_any_file_of_an_old_site_is_imported_or_refused(fuzz, server, kind):
    def check(text):
        with server.trial():
            adoption = adopt(server, kind, text)
            assert (adoption and adoption["applied"]) or not server.has_changed
            if adoption and len(adoption["changes"]) < 1000:  # More take seconds to list.
                look_if_changed(server)

    fuzz(lambda random: damaged(random, [samples.IMPORTS[kind]]), check, 25)
