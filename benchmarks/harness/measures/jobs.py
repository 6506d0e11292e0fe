"""The script that a measure submits, and waiting for its output."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import filterfalse
from pathlib import Path

from harness.systems.base import Executor
from harness.trial import BenchmarkError

SCRIPT = "job.sh"
GREETING = "hello"
POLL_INTERVAL_S = 0.02
STALL_LIMIT_S = 60
SETTLE_S = 0.25
SCHEDULING_CYCLE_S = 1  # The peers are all set to this.


def write_script(body: str) -> None:
    script = Path(SCRIPT)
    script.write_text(f"#!/bin/sh\n{body}\n")
    script.chmod(0o755)


def log_of(job: str) -> Path:
    return Path(f"{SCRIPT}.o{job}")


def last_line(log: Path) -> str:
    # A login shell's profile may print something first.
    return log.read_text().splitlines()[-1]


def wait_until_done(system: Executor, logs: Sequence[Path]) -> None:
    # Asking a server costs it time, and a stat does not, so ask only once every job has written.
    for log in filterfalse(_has_text, logs):
        wait_for(f"output in {log}", partial(_has_text, log))
    wait_for("an empty queue", system.is_idle)


def wait_for(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + STALL_LIMIT_S
    while not holds():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"waited {STALL_LIMIT_S} s for {what}")
        time.sleep(POLL_INTERVAL_S)


def check_greetings(logs: Sequence[Path]) -> None:
    files = sum(path.name != SCRIPT for path in Path.cwd().glob("[!.]*"))
    if files != len(logs):
        raise BenchmarkError(f"expected {len(logs)} output files, found {files}")
    for log in logs:
        if (line := last_line(log)) != GREETING:
            raise BenchmarkError(f"expected {GREETING!r} in {log}, got {line!r}")


def _has_text(log: Path) -> bool:
    try:
        return log.stat().st_size > 0
    except FileNotFoundError:
        return False
