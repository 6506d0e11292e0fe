"""What it costs to list a long queue: the caller, the server's memory, and the jobs that run."""

import os
import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from harness.measures.jobs import (
    GREETING,
    SCHEDULING_CYCLE_S,
    SCRIPT,
    SETTLE_S,
    wait_for,
    write_script,
)
from harness.process import Command, output, timed
from harness.systems.base import System, job_number
from harness.trial import BenchmarkError, Figures

LISTINGS = 9
FULL_LISTINGS = 5
POLLERS = 20
POLLED_S = 6
QUIET_S = 3


def listing(system: System, jobs: int) -> Figures:
    """Time the listing of a queue of held jobs, then read the server's resident memory."""
    write_script(f"echo {GREETING}")
    system.fill(SCRIPT, jobs)
    times_ms = []
    for _ in range(LISTINGS):
        time.sleep(SETTLE_S)
        elapsed_ms, text = timed(system.list_command())
        listed = len({job_number(row) for row in system.unfinished_rows(text)})
        if listed != jobs:
            raise BenchmarkError(f"expected {jobs} separate jobs in the listing, got {listed}")
        times_ms.append(elapsed_ms)
    return {"list_ms": median(times_ms), "server_mb": _resident_mb(system.server_pid())}


def full_listing(system: System, jobs: int) -> Figures:
    """Time the listings of every attribute of held jobs that differ only in their numbers."""
    write_script(f"echo {GREETING}")
    system.fill(SCRIPT, jobs)
    return _time_full_listings(system, jobs)


def named_listing(system: System, jobs: int) -> Figures:
    """The same for jobs that each have a name, and so output files, of their own."""
    write_script(f"echo {GREETING}")
    system.fill_named(SCRIPT, jobs)
    return _time_full_listings(system, jobs)


def polled(system: System, jobs: int) -> Figures:
    """Count the tasks that an array runs beside held jobs: in quiet, and while clients list them.

    Each polled spell is compared with the quiet ones just before and after it.
    """
    write_script(f"echo {GREETING}")
    system.fill(SCRIPT, jobs)
    output(system.array_command(SCRIPT, system.endless_tasks))
    wait_for("the first task", lambda: _outputs() > 0)
    time.sleep(SCHEDULING_CYCLE_S)
    figures, before = {}, _job_rate(QUIET_S)
    for name, command in system.polled_listings().items():
        with ThreadPoolExecutor(POLLERS) as pool:
            start = time.monotonic()
            phases = [start + client / POLLERS for client in range(POLLERS)]
            answers = pool.map(partial(_poll, command, jobs, start + POLLED_S), phases)
            rate = _job_rate(POLLED_S)
        figures[f"{name}_listings_per_s"] = sum(answers) / (time.monotonic() - start)
        after = _job_rate(QUIET_S)
        if not before + after or _outputs() >= system.endless_tasks:
            raise BenchmarkError("expected the array to run throughout")
        figures[f"{name}_percent"] = 100 * rate / ((before + after) / 2)
        before = after
    return figures


def _time_full_listings(system: System, jobs: int) -> Figures:
    figures = {}
    for name, (command, marker) in system.full_listings().items():
        times_ms = []
        for _ in range(FULL_LISTINGS):
            time.sleep(SETTLE_S)
            elapsed_ms, text = timed(command)
            if (listed := text.count(marker)) != jobs:
                raise BenchmarkError(f"expected {jobs} jobs in the listing {name}, got {listed}")
            times_ms.append(elapsed_ms)
        figures[f"{name}_ms"] = median(times_ms)
    return figures | {"server_mb": _resident_mb(system.server_pid())}


def _poll(command: Command, jobs: int, until: float, due: float) -> int:
    """List once a second or, if an answer takes longer, without a pause. Return how often."""
    answers = 0
    while (due := max(due, time.monotonic())) < until:
        time.sleep(max(due - time.monotonic(), 0))
        done = subprocess.run(command, capture_output=True, check=False)
        if done.returncode or done.stdout.count(b"\n") < jobs:
            raise BenchmarkError(f"expected a listing of {jobs} jobs, got {done.stderr!r}")
        answers, due = answers + 1, due + 1
    return answers


def _outputs() -> int:
    return len(os.listdir()) - 1


def _job_rate(seconds: float) -> float:
    start, before = time.monotonic(), _outputs()
    time.sleep(seconds)
    end, after = time.monotonic(), _outputs()
    return (after - before) / (end - start)


def _resident_mb(pid: int) -> float:
    resident_pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return resident_pages * resource.getpagesize() / 1e6
