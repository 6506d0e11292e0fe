"""Where a trivial job's CPU time goes, beside what its script alone costs.

Run it as root, with the test suite's packages. It prints Markdown tables. Unlike a rate, these
figures change little when the machine has other work.
"""

import argparse
import os
import re
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from gridmill.node.processes import Census, inspect
from harness.contained import Contained
from harness.users import User, add_user, administer, install_publicly, public_interpreter

SCRIPT = "#!/bin/sh\necho hello\n"
_DAEMONS = ("server", "agent", "launcher")
_PARTS = (*_DAEMONS, "shepherds", "script", "all")
_LEAST_WRAPPERS = {
    "/bin/sh": ("-c", 'mkdir "$0.tmp"; TMPDIR=$0.tmp /bin/sh "$0"; exec rmdir "$0.tmp"'),
    "/usr/bin/perl": (
        "-e",
        'mkdir($ENV{TMPDIR} = "@ARGV.tmp"); system "/bin/sh", @ARGV; rmdir $ENV{TMPDIR}',
    ),
}
"""They only give a job its TMPDIR, and so bound what one on Slurm's nodes can cost."""
_PYTHON_EXITS = ["-IS", "-c", "import posix; posix._exit(0)"]


class Case(NamedTuple):
    title: str
    slots: int = 64
    options: tuple[str, ...] = ()
    login_shell: bool = False
    polling: bool = False


_CASES = (
    Case("An array at 8 slots", slots=8),
    Case("At 64"),
    Case("At 512", slots=512),
    Case("At 64, with `-l mem`", options=("-l", "mem=100mb")),
    Case("At 64, with no cgroups", polling=True),
    Case("At 64, with a login shell", login_shell=True),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=2000, help="of each array")
    parser.add_argument("--jobs", type=int, default=200, help="that are submitted one by one")
    arguments = parser.parse_args()
    print("| ms of CPU (and wake-ups) a job |", " | ".join(_PARTS), "| jobs/s |")
    print("|---" * (len(_PARTS) + 2) + "|")
    with _stranger() as (commands, user):
        for case in _CASES:
            with closing(Contained(polling=case.polling, commands=commands)) as node:
                node.up(case.slots).qmgr(f"set server login_shell = {case.login_shell}")
                cells = array_row(node, user, arguments.tasks, case.options)
                print(f"| {case.title} | {cells}", flush=True)
        with closing(Contained(polling=False, commands=commands)) as node:
            _separate_jobs_and_floors(node.up(64), arguments.jobs)


def _separate_jobs_and_floors(node: Contained, count: int) -> None:
    (script := node.work / "job.sh").write_text(SCRIPT)
    commands, spawn = node.commands, partial(_spawn_ms, node, count)
    costs = {}

    def run() -> None:
        costs["`qsub`"] = spawn(commands / "qsub", "-j", "oe", "-o", node.work, script)
        node.client.wait_all([job.id for job in node.client.jobs()])

    print("| Separate jobs, without their `qsub` |", row(node, count, run))
    costs["A Python that only exits"] = spawn(commands / "python", *_PYTHON_EXITS)
    costs["The script"] = spawn("/bin/sh", script)
    costs["The script, from a login shell"] = spawn("/bin/sh", "-lc", f"exec /bin/sh {script}")
    for program, arguments in _LEAST_WRAPPERS.items():
        costs[f"The script, in the least wrapper by {program}"] = spawn(program, *arguments, script)
    print("\n| Spawned by itself, with an output file | ms of CPU |\n|---|---|")
    for title, each_ms in costs.items():
        print(f"| {title} | {each_ms:.2f} |")


def array_row(node: Contained, user: User, tasks: int, options: Sequence[str]) -> str:
    def run() -> None:
        array = node.qsub(SCRIPT, "-j", "oe", "-t", f"1-{tasks}", *options, user=user)
        assert node.client.wait(array).exit_status == 0

    return row(node, tasks, run)


def row(node: Contained, jobs: int, run: Callable[[], None]) -> str:
    """The script's part is the rest, and so includes the kernel's work to start and end it."""
    (seconds_before, wakeups_before), began = _used(node), time.monotonic()
    run()
    rate = jobs / (time.monotonic() - began)
    seconds, wakeups = _used(node)
    cells = [
        f"{1000 * (seconds[part] - seconds_before[part]) / jobs:.2f}"
        + f" ({(wakeups[part] - wakeups_before[part]) / jobs:.1f})" * (part in wakeups)
        for part in _PARTS
    ]
    return f"{' | '.join(cells)} | {rate:,.0f} |"


def _spawn_ms(node: Contained, count: int, *command: str | Path) -> float:
    """Return what it takes to spawn a command and wait for it, in parent and child together."""
    folder, variables = mkdtemp(dir=node.work), {"GRIDMILL_HOME": node.home.path}
    before = _own_and_childrens_seconds()
    for index in range(count):
        output = (os.POSIX_SPAWN_OPEN, 1, f"{folder}/{index}", os.O_WRONLY | os.O_CREAT, 0o600)
        pid = os.posix_spawn(command[0], command, variables, file_actions=[output])
        assert os.waitpid(pid, 0)[1] == 0
    return 1000 * (_own_and_childrens_seconds() - before) / count


def _own_and_childrens_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _used(node: Contained) -> tuple[dict[str, float], Counter[str]]:
    processes = {name: [inspect(node.pid_of(name))] for name in _DAEMONS}
    processes["shepherds"] = Census().descendants([node.pid_of("launcher")])
    seconds, wakeups = {}, Counter[str]()
    for part, members in processes.items():
        seconds[part] = sum(each.own_cpu_seconds() for each in members)
        wakeups[part] = sum(_wakeups(each.pid) for each in members)
    total = node.cpu_seconds()
    return seconds | {"script": total - sum(seconds.values()), "all": total}, wakeups


def _wakeups(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"\nvoluntary_ctxt_switches:\s+(\d+)", status)[0])


@contextmanager
def _stranger() -> Iterator[tuple[Path, User]]:
    """Yield commands and a user to submit with: becoming one is part of what a job costs."""
    with TemporaryDirectory(prefix="gridmill-costs-") as name:
        (folder := Path(name)).chmod(0o755)
        user = add_user(f"gmcosts{os.getpid()}", folder / "home", "--shell", "/bin/sh")
        try:
            yield install_publicly(folder / "venv", public_interpreter()), user
        finally:
            administer("userdel", user.name)


if __name__ == "__main__":
    main()
