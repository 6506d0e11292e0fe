"""docs/compatibility.md is true to the commands' tables, and those to what the commands do."""

import re
from pathlib import Path

import pytest

from gridmill.dialects.syntax import Option
from harness.clients import TOOLS
from harness.cluster import Cluster
from harness.compatibility import PAGE, Support, options_of, renewed, syntaxes

DISCLAIMER = re.compile("no effect|(?<!' is )not supported|unknown option")
JOB_COMMANDS = ("qsub", "qalter")
_COMMON = {"a": "203701010000", "d": "/", "m": "e", "p": "-1", "q": "other", "t": "1-2", "v": "A=1"}
_PBS = dict(_COMMON, j="oe", J="1-2", k="oe", l="ncpus=2", r="n", W="depend=on:1")
_SGE = dict(_COMMON, j="y", l="h_rt=60", pe="smp 2", r="y", tc="1")
SAMPLES = {"torque": _PBS, "pbspro": _PBS, "sge": _SGE}
"""Values for the options of qsub that do not take just any word."""
NOT_SHOWN = re.compile("[@bCIKRuwxz]|clear|hard|hold_jid.*|now|shell|soft|sync|terse")
"""These are about qsub itself, other options, other jobs, or how the job ends."""


@pytest.fixture(scope="module")
def scratch():
    """An installation whose configuration the options may change as they like."""
    cluster = Cluster().up()
    cluster.qmgr("set server sendmail_path = /bin/true")
    yield cluster
    cluster.close()


def each_command_with(support):
    found = [each for each in syntaxes() if options_of(each[1], support)]
    names = [f"{dialect}-{syntax.name}" for dialect, syntax in found]
    return pytest.mark.parametrize(("dialect", "syntax"), found, ids=names)


def run(cluster, dialect, syntax, option=None, operands=()):
    words = []
    if option:
        values = ["n" if name == "y|n" else "1" for name in option.value.split()]
        words += [f"-{option.letter}", *values]
    if syntax.name == "qsub":
        words.append("-h")  # No job is to start, not even after -clear.
    environment = {"GRIDMILL_DIALECT": dialect, "EDITOR": "false"}
    script = "true" * (syntax.name == "qsub")
    return cluster.run(syntax.name, *words, *operands, stdin=script, env=environment)


def held_job_for(cluster, syntax):
    if "job" not in syntax.usage.lower():
        return []
    return [cluster.qsub("true", "-h").partition(".")[0]]


def test_page_has_the_current_tables():
    page = PAGE.read_text()

    assert page == renewed(page), "renew it with: make compatibility"
    assert all(f"generated: {dialect} " in page for dialect, _ in syntaxes())
    assert "generated: clients " in page


def test_clients_that_are_listed_as_run_are_those_that_have_a_driver():
    drivers = (Path(__file__).parents[1] / "clients" / "drivers").glob("run_*.py")

    assert {path.stem.removeprefix("run_") for path in drivers} == {tool.driver for tool in TOOLS}


@each_command_with(Support.REFUSED)
def test_refused_option_is_refused_by_name(shared, dialect, syntax):
    for option in options_of(syntax, Support.REFUSED):
        result = run(shared, dialect, syntax, option)

        assert (bool(result.returncode), result.stdout) == (True, ""), result
        assert re.search(f"-{option.letter} .*not supported", result.stderr), result


@pytest.mark.parametrize(
    ("dialect", "syntax"), syntaxes(), ids=lambda each: getattr(each, "name", each)
)
def test_option_that_is_not_listed_is_refused_by_name(shared, dialect, syntax):
    result = run(shared, dialect, syntax, Option("Y", "", ""))

    assert (bool(result.returncode), result.stdout) == (True, ""), result
    assert "'-Y'" in result.stderr, result


@each_command_with(Support.NO_EFFECT)
def test_option_without_effect_says_so_or_leaves_a_listing_as_it_is(shared, dialect, syntax):
    for option in options_of(syntax, Support.NO_EFFECT):
        if syntax.name in JOB_COMMANDS:
            result = run(shared, dialect, syntax, option, held_job_for(shared, syntax))
            assert re.search(f"-{option.letter} .*has no effect", result.stderr), result
        else:
            operands = ["-a"] * (syntax.name == "pbsnodes")
            plain, result = (
                run(shared, dialect, syntax, each, operands) for each in (None, option)
            )
            assert result.stdout == plain.stdout
        assert result.returncode == 0, result


@each_command_with(Support.FULL)
@pytest.mark.extended
def test_supported_option_is_never_disclaimed(scratch, dialect, syntax):
    """Its value may well be refused: what each option does is for the command's own tests."""
    operands = held_job_for(scratch, syntax)
    for option in options_of(syntax, Support.FULL):
        if (syntax.name, option.letter) == ("qsub", "I"):
            continue  # It would wait for its held job.
        said = run(scratch, dialect, syntax, option, operands).stderr

        assert not DISCLAIMER.search(said), (option, said)


@pytest.mark.parametrize("dialect", SAMPLES)
@pytest.mark.extended
def test_supported_option_of_qsub_shows_in_the_job(cluster, dialect):
    cluster.qmgr("set server sendmail_path = /bin/true, next_job_number = 7654321")
    cluster.qmgr("set queue batch started = false")
    cluster.qmgr("create queue other queue_type = execution, enabled = true")
    (syntax,) = (each for name, each in syntaxes() if (name, each.name) == (dialect, "qsub"))
    env = {"GRIDMILL_DIALECT": dialect}

    def shown(*words):
        job = re.search("[0-9]+", cluster.qsub("true", "-t", "7-9", *words, env=env))[0]
        text = cluster.ok("qstat", "-f1", job) + cluster.ok("qstat", "-j", job)
        return re.sub(rf"(?m)^ *(submit_args|.time|submission_time).*|{job}", "", text)

    plain = shown()
    assert plain == shown()
    for option in options_of(syntax, Support.FULL):
        if not NOT_SHOWN.fullmatch(option.letter):
            value = SAMPLES[dialect].get(option.letter, "word") if option.value else ""
            assert shown(f"-{option.letter}", *value.split()) != plain, option
