"""Each page, followed from top to bottom on machines of its own."""

import subprocess
from contextlib import ExitStack, closing
from functools import partial

import pytest

from harness import postgres
from harness.cluster import OWN_COMMANDS
from harness.needs import needs
from manual.campus import Campus
from manual.pages import CLONE, PAGES, steps_of
from manual.reader import Shell, take

SLURM_PAGE = CLONE / "docs/slurm.md"


def steps_to_take(text):
    return [step for step in steps_of(text) if not step.exemption]


@pytest.fixture
def campus(users, namespaces):
    needs("ip", "make", "mpirun", "nsenter", "setpriv", "/usr/sbin/munged")
    if (users.commands / "python").resolve().parts[1:3] != ("usr", "bin"):
        pytest.skip("needs the system's Python, since the machines have their own /opt and so on")
    with closing(Campus(users.commands)) as campus:
        yield campus


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != SLURM_PAGE and steps_to_take(page.read_text())],
    ids=lambda page: page.stem,
)
def test_a_page_does_what_it_says(page, campus):
    steps = steps_to_take(page.read_text())
    if any("postgresql://" in step.command for step in steps):
        if not postgres.programs():
            pytest.skip("needs PostgreSQL")
        campus.add_database()
    for step in steps:
        take(step, campus.shell(step.user, step.host))


def test_the_page_on_slurm_does_what_it_says(slurm_site, users):
    """Slurm knows only the real machine's name and accounts."""
    path = {"PATH": f"{users.commands}:/usr/bin:/bin"}
    with ExitStack() as stack:
        shells = {}
        for name, user in {"root": None, "ana": users.ana}.items():
            popen = partial(slurm_site.popen, user=user, env=path)
            shells[name] = stack.enter_context(closing(Shell(popen, slurm_site.work)))
        for step in steps_to_take(SLURM_PAGE.read_text().replace(".head", f".{slurm_site.name}")):
            take(step, shells[step.user])


@pytest.mark.parametrize(
    "untruth",
    [
        "```console\n$ echo one\ntwo\n```",
        "```console\n$ printf 'one\\ntwo\\n'\no...\n```",
        "```console\n$ cat /etc/passwd\nnobody\n```",
        "```console\n$ echo one; false\none\n```",
        "```console\n$ true  # refused\n```",
        "```sh\nfalse | true\ntrue\n```",
        "```python\nraise SystemExit(1)\n```",
        "<!-- $ false -->",
    ],
)
def test_an_untrue_page_is_found_out(untruth, tmp_path):
    def popen(*command, **options):
        return subprocess.Popen(command, env={"PATH": f"{OWN_COMMANDS}:/usr/bin:/bin"}, **options)

    with closing(Shell(popen, tmp_path)) as shell, pytest.raises(AssertionError, match="shows"):
        take(steps_of(untruth)[0], shell, patience_seconds=0)
