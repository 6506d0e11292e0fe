"""Long input of the shapes that a reader could take quadratic time over."""

from unittest.mock import AsyncMock, patch

import pytest

from gridmill.link import api
from gridmill.server.turns import Turns
from harness.fuzzing import cpu_limit


def many(template, count, glue="\n"):
    return glue.join(template.format(number) for number in range(count))


def adopted(kind, text):
    request = api.Import([api.SiteFile(kind, "file", text.encode())], apply=False)
    return lambda server: server.call(request)


SHAPES = {
    "brackets in a dependency": lambda it: it.run("qsub", "-W", "depend=after:" + "[]" * 60_000),
    "blanks in a list": lambda it: it.run("qmgr", stdin=f"s s acl_users = 'a{' ' * 300_000}b'"),
    "managers": lambda it: it.run("qconf", "-am", many("u{}", 10_000, ",")),
    "unknown keys": lambda it: it.run(
        "qconf", "-Mconf", "global", files={"global": many("max_unheard{} 1", 50_000)}
    ),
    "submit hosts": adopted("qconf", many("submit_hosts n{}", 8_000)),
    "continued lines": adopted("maui", "LOGFILE " + "12345678 \\\n" * 200_000),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_time_grows_no_faster_than_the_input(server, shape):
    with cpu_limit(5):
        SHAPES[shape](server)


@pytest.mark.parametrize(
    ("dialect", "name", "mistake"),
    [
        ("torque", "qmgr", "-clist server query_other_job{}"),
        ("torque", "qstat", "batch{}"),
        ("pbspro", "qstat", "batch{}"),
        ("torque", "tracejob", "99{}"),
    ],
)
def test_a_command_full_of_mistakes_makes_way_for_others(server, dialect, name, mistake):
    with patch.object(Turns, "take", AsyncMock()) as take:
        server.run(name, *many(mistake, 3000).split("\n"), dialect=dialect)
    assert take.called
