"""What containment costs: watching a thousand processes, and the life of a trivial job.

Run it as root, with the test suite's packages. It prints a Markdown table.
"""

import argparse
import sys
import time
from collections.abc import Iterator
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
    parser.add_argument("--tasks", type=int, default=1500, help="of each array")
    arguments = parser.parse_args()
    print("| Measure | Method | Result | Target |\n|---|---|---|---|")
    for polling in (False, True):
        rows = [*_trivial_jobs(polling, arguments.tasks)] if arguments.tasks else []
        rows += [
            _watching(polling, arguments.processes, n, arguments.seconds) for n in arguments.jobs
        ]
        for row in rows:
            print("|", " | ".join(row), "|", flush=True)


def _trivial_jobs(polling: bool, tasks: int) -> Iterator[Row]:
    with closing(Contained(polling=polling)) as node:
        node.up(slots=8)
        _run_array(node, 50)  # This starts the shepherds.
        for title, options in (("no limit", []), ("`-l mem`", ["-l", "mem=100mb"])):
            began, cpu_before = time.monotonic(), node.cpu_seconds()
            _run_array(node, tasks, *options)
            rate = tasks / (time.monotonic() - began)
            each = 1000 * (node.cpu_seconds() - cpu_before) / tasks
            result = f"{rate:,.0f} jobs/s, {each:.2f} ms of CPU each"
            yield f"An array of trivial jobs, {title}", node.method, result, ""


def _run_array(node: Contained, tasks: int, *options: str) -> None:
    array = node.qsub("#!/bin/sh\ntrue", "-j", "oe", "-t", f"1-{tasks}", *options)
    assert node.client.wait(array).exit_status == 0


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
