"""Run a command and insist that it succeeds."""

import shlex
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from harness.trial import BenchmarkError

Command = Sequence[str | Path]


def timed(command: Command, stdin: str = "", *, check: bool = True) -> tuple[float, str]:
    """Return the milliseconds from spawning a command to its exit, and what it printed."""
    # No timeout: with one, subprocess polls for the exit, which blurs a figure of a few
    # milliseconds. The runner bounds the whole trial instead.
    data = stdin.encode()
    start = time.perf_counter()
    done = subprocess.run(command, input=data, capture_output=True, check=False)
    elapsed_ms = (time.perf_counter() - start) * 1000
    if check and done.returncode:
        complaint = (done.stderr or done.stdout).decode(errors="replace").strip()
        line = shlex.join(map(str, command))
        raise BenchmarkError(f"{line} exited with {done.returncode}: {complaint}")
    return elapsed_ms, done.stdout.decode()


def output(command: Command, stdin: str = "", *, check: bool = True) -> str:
    """Return what a command printed."""
    return timed(command, stdin, check=check)[1]
