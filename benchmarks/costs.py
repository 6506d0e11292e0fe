"""Where a trivial job's CPU time goes, beside what its script alone costs.

Run it as root, with the test suite's packages. It prints a Markdown table. Unlike a rate, these
figures change little when the machine has other work.
"""

import argparse
import os
import re
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from gridmill.node.processes import Census, inspect
from harness.contained import Contained
from harness.users import User, add_user, administer, install_publicly, public_interpreter

SCRIPT = "#!/bin/sh\necho hello\n"
_DAEMONS = ("server", "agent", "launcher")
_PARTS = (*_DAEMONS, "shepherds", "script", "all")
_ARRAYS = {
    "Array": (8, []),
    "Array at 512 slots": (512, []),
    "Array with `-l mem`": (8, ["-l", "mem=100mb"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=2000, help="of each array")
    tasks = parser.parse_args().tasks
    print("| ms of CPU (and wake-ups) a job |", " | ".join(_PARTS), "| jobs/s |")
    print("|---" * (len(_PARTS) + 2) + "|")
    with _stranger() as (commands, user):
        for title, (slots, options) in _ARRAYS.items():
            with closing(Contained(polling=False, commands=commands)) as node:
                node.up(slots)
                print(f"| {title} |", array_row(node, user, tasks, options), flush=True)
        each_ms = f"{floor_ms(user.home, tasks):.2f}"
        print("| The script alone, with its output file |", "| " * 4, f"{each_ms} | {each_ms} | |")


def array_row(node: Contained, user: User, tasks: int, options: list[str]) -> str:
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


def floor_ms(folder: Path, count: int) -> float:
    """Return what it takes to spawn the script and wait for it, in parent and child together."""
    (script := folder / "job.sh").write_text(SCRIPT)
    before = _own_and_childrens_seconds()
    for index in range(count):
        output = (os.POSIX_SPAWN_OPEN, 1, folder / f"out-{index}", os.O_WRONLY | os.O_CREAT, 0o600)
        os.waitpid(os.posix_spawn("/bin/sh", ["sh", script], {}, file_actions=[output]), 0)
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
        user = add_user(f"gmcosts{os.getpid()}", folder / "home")
        try:
            yield install_publicly(folder / "venv", public_interpreter()), user
        finally:
            administer("userdel", user.name)


if __name__ == "__main__":
    main()
