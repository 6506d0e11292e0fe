"""The measures, each written once for all systems.

Each starts in an empty directory, on a system with an empty queue, and raises BenchmarkError
rather than return a figure for work that was not done.
"""

import re
import resource
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from harness.process import output, timed
from harness.systems import System
from harness.trial import BenchmarkError, Figures

SCRIPT = "job.sh"
GREETING = "hello"
POLL_INTERVAL_S = 0.02
STALL_LIMIT_S = 60
SETTLE_S = 0.25
SCHEDULING_CYCLE_S = 1  # The peers are all set to this.
LISTINGS = 9


def array(system: System, tasks: int) -> Figures:
    """Time one array, from its submission until the system reports it done."""
    _write_script(f"echo {GREETING}")
    start = time.perf_counter()
    job = _job_number(output(system.array_command(SCRIPT, tasks)))
    logs = [Path(f"{_log(job)}-{index}") for index in range(1, tasks + 1)]
    _wait_until_done(system, logs)
    elapsed_s = time.perf_counter() - start
    _check_greetings(logs)
    return {"jobs_per_s": tasks / elapsed_s}


def separate(system: System, jobs: int) -> Figures:
    """Time jobs submitted one after another, until the system reports them all done."""
    _write_script(f"echo {GREETING}")
    start = time.perf_counter()
    logs = [_log(_job_number(output(system.submit_command(SCRIPT)))) for _ in range(jobs)]
    _wait_until_done(system, logs)
    elapsed_s = time.perf_counter() - start
    _check_greetings(logs)
    return {"jobs_per_s": jobs / elapsed_s}


def latency(system: System, samples: int) -> Figures:
    """Time from just before the submit command is spawned until the job reads the clock.

    Beside it goes the least that any command written in Python could take, with no batch system.
    """
    _write_script("date +%s%N")
    command = system.submit_command(SCRIPT)
    become_script = f"import posix; posix.execv('/bin/sh', ['sh', '{SCRIPT}'])"
    delays_ms, floors_ms = [], []
    for sample in range(samples):
        # A fixed pause would hit a periodic scheduler at the same phase every time.
        time.sleep(SETTLE_S + SCHEDULING_CYCLE_S * sample / samples)
        submitted_ns = time.time_ns()
        log = _log(_job_number(output(command)))
        _wait_until_done(system, [log])
        delays_ms.append((int(_last_line(log)) - submitted_ns) / 1e6)
        time.sleep(SETTLE_S)
        spawned_ns = time.time_ns()
        ran_ns = int(output([system.python(), "-IS", "-c", become_script]))
        floors_ms.append((ran_ns - spawned_ns) / 1e6)
    return {"start_ms": median(delays_ms), "floor_ms": median(floors_ms)}


def commands(system: System, samples: int) -> Figures:
    """Time a submit, a status by id and a bare Python, in turn so that they share any noise."""
    _write_script(f"echo {GREETING}")
    rounds = []
    for _ in range(samples):
        # Held, or the running job would compete with the next command.
        submit_ms, reply = timed(system.submit_command(SCRIPT, hold=True))
        job = _job_number(reply)
        status_ms, status = timed(system.status_command(job))
        if not re.search(rf"^(job_number:)? *{job}\b", status, re.MULTILINE):
            raise BenchmarkError(f"expected the status of job {job}, got {status!r}")
        python_ms, _ = timed([system.python(), "-c", "pass"])
        rounds.append({"submit_ms": submit_ms, "status_ms": status_ms, "python_ms": python_ms})
    return {name: median(times[name] for times in rounds) for name in rounds[0]}


def listing(system: System, jobs: int) -> Figures:
    """Time the listing of a queue of held jobs, then read the server's resident memory."""
    _write_script(f"echo {GREETING}")
    system.fill(SCRIPT, jobs)
    times_ms = []
    for _ in range(LISTINGS):
        time.sleep(SETTLE_S)
        elapsed_ms, text = timed(system.list_command())
        listed = len({_job_number(row) for row in system.unfinished_rows(text)})
        if listed != jobs:
            raise BenchmarkError(f"expected {jobs} separate jobs in the listing, got {listed}")
        times_ms.append(elapsed_ms)
    return {"list_ms": median(times_ms), "server_mb": _resident_mb(system.server_pid())}


MEASURES: dict[str, Callable[[System, int], Figures]] = {
    measure.__name__: measure for measure in (array, separate, latency, commands, listing)
}


def _write_script(body: str) -> None:
    script = Path(SCRIPT)
    script.write_text(f"#!/bin/sh\n{body}\n")
    script.chmod(0o755)


def _job_number(text: str) -> str:
    if not (match := re.match(r"\s*(\d+)", text)):
        raise BenchmarkError(f"expected a job id, got {text!r}")
    return match[1]


def _log(job: str) -> Path:
    return Path(f"{SCRIPT}.o{job}")


def _last_line(log: Path) -> str:
    # A login shell's profile may print something first.
    return log.read_text().splitlines()[-1]


def _wait_until_done(system: System, logs: Sequence[Path]) -> None:
    # Asking a server costs it time, and a stat does not, so ask only once every job has written.
    for log in logs:
        _wait_for(f"output in {log}", partial(_has_text, log))
    _wait_for("an empty queue", partial(_is_idle, system))


def _has_text(log: Path) -> bool:
    return log.exists() and log.stat().st_size > 0


def _is_idle(system: System) -> bool:
    return not system.unfinished_rows(output(system.list_command()))


def _wait_for(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + STALL_LIMIT_S
    while not holds():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"waited {STALL_LIMIT_S} s for {what}")
        time.sleep(POLL_INTERVAL_S)


def _check_greetings(logs: Sequence[Path]) -> None:
    files = sum(path.name != SCRIPT for path in Path.cwd().iterdir())
    if files != len(logs):
        raise BenchmarkError(f"expected {len(logs)} output files, found {files}")
    for log in logs:
        if (line := _last_line(log)) != GREETING:
            raise BenchmarkError(f"expected {GREETING!r} in {log}, got {line!r}")


def _resident_mb(pid: int) -> float:
    resident_pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return resident_pages * resource.getpagesize() / 1e6
