"""What it costs to watch a thousand processes.

Run it as root, with the test suite's packages. It prints a Markdown table.
"""

import argparse
import sys
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from gridmill.node.processes import Census, Process, inspect
from harness.contained import Contained
from harness.waiting import eventually

_TARGET_PERCENT = 2
Row = tuple[str, str, str, str]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=1000)
    parser.add_argument("--jobs", type=int, nargs="*", default=[20], help="to spread them over")
    parser.add_argument("--seconds", type=float, default=20, help="to settle, and then to measure")
    arguments = parser.parse_args()
    print("| Measure | Method | Result | Target |\n|---|---|---|---|")
    for polling in (False, True):
        for jobs in arguments.jobs:
            row = _watching(polling, arguments.processes, jobs, arguments.seconds)
            print("|", " | ".join(row), "|", flush=True)


def _watching(polling: bool, processes: int, jobs: int, seconds: float) -> Row:
    """This is the costliest case: with a limit and an exempt program, each process is looked at."""
    with closing(Contained(polling=polling)) as node:
        node.up(slots=jobs)
        node.exempt(node.copy_of("cat", "helper"))
        script = f"#!/bin/sh\nfor n in $(seq {processes // jobs - 1}); do sleep 900 & done; wait"
        node.qsub(script, "-t", f"1-{jobs}", "-l", f"mem={processes // jobs + 4}mb")
        launcher = node.pid_of("launcher")

        def family() -> list[Process]:
            return Census().descendants([launcher])

        eventually(lambda: sum(each.name == b"sleep" for each in family()) >= processes - jobs, 120)
        time.sleep(seconds)
        daemons = [inspect(node.pid_of(name)) for name in ("server", "agent", "launcher")]
        daemons += [each for each in family() if each.name.startswith(b"gridmill")]
        before = sum(each.own_cpu_seconds() for each in daemons)
        time.sleep(seconds)
        percent = 100 * (sum(each.own_cpu_seconds() for each in daemons) - before) / seconds
        assert all(job.peak_memory_bytes and not job.cause for job in node.client.jobs(tasks=True))
        title = f"Watching {processes:,} processes of {jobs} job{'s' * (jobs > 1)}"
        verdict = f"Under {_TARGET_PERCENT}%: {'met' if percent < _TARGET_PERCENT else 'missed'}"
        return title, node.method, f"{percent:.2f}% of a core", verdict


if __name__ == "__main__":
    main()
