"""The measures, each written once for all systems.

Each starts in an empty directory, on a system with an empty queue, and raises BenchmarkError
rather than return a figure for work that was not done.
"""

import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from harness.process import Command, output, timed
from harness.systems.base import Executor, System, job_number
from harness.systems.subject import Gridmill
from harness.trial import BenchmarkError, Figures

SCRIPT = "job.sh"
DATA = "data.txt"
GREETING = "hello"
POLL_INTERVAL_S = 0.02
SANDBOX_POLL_S = 0.5
STALL_LIMIT_S = 60
SETTLE_S = 0.25
SCHEDULING_CYCLE_S = 1  # The peers are all set to this.
LISTINGS = 9
FULL_LISTINGS = 5
LAUNCHES = 7
SUBMITTERS = 8
CLIENTS_READY_S = 1
POLLERS = 20
POLLED_S = 6
QUIET_S = 3
POLLED_TASKS = 60_000
"""More than any system runs while it is being watched."""


def array(system: Executor, tasks: int) -> Figures:
    """Time one array, from its submission until the system reports it done."""
    _write_script(f"echo {GREETING}")
    return _time_array(system, tasks)


def separate(system: Executor, jobs: int) -> Figures:
    """Time jobs submitted one after another, until the system reports them all done."""
    _write_script(f"echo {GREETING}")
    figures, logs = {}, []
    for means, submit in system.submitters(SCRIPT).items():
        start = time.perf_counter()
        logs += [_log(submit()) for _ in range(jobs)]
        _wait_until_done(system, logs[-jobs:])
        figures[f"{means}_jobs_per_s"] = jobs / (time.perf_counter() - start)
    _check_greetings(logs)
    return figures


def submissions(system: System, seconds: int) -> Figures:
    """Count the held jobs that several processes submit, each with one call or command a job."""
    _write_script(f"echo {GREETING}")
    figures, numbers = {}, set()
    for means in system.submitters(SCRIPT):
        start = time.monotonic() + CLIENTS_READY_S
        loop = partial(_submit_for, type(system), means, start, seconds)
        with ProcessPoolExecutor(SUBMITTERS) as pool:
            loops = [pool.submit(loop) for _ in range(SUBMITTERS)]
            new = {number for each in loops for number in each.result()}
            figures[f"{means}_jobs_per_s"] = len(new) / (time.monotonic() - start)
        numbers |= new
    rows = system.unfinished_rows(output(system.list_command()))
    if set(map(job_number, rows)) != numbers:
        raise BenchmarkError(f"expected the {len(numbers)} jobs to be listed, got {len(rows)}")
    return figures


def sandboxes(system: System, jobs: int) -> Figures:
    """Time jobs whose files are transferred, from their submission until all output is here."""
    _write_script(f'read -r word <{DATA}; echo "$word $1"')
    Path(DATA).write_text(f"{GREETING}\n")
    start = time.perf_counter()
    job = system.submit_with_sandbox(SCRIPT, DATA, jobs)
    while not system.fetch_sandboxes(job):
        time.sleep(SANDBOX_POLL_S)
    elapsed_s = time.perf_counter() - start
    found = sorted(path.read_text() for path in Path.cwd().rglob("*.out"))
    if found != sorted(f"{GREETING} {index}\n" for index in range(jobs)):
        raise BenchmarkError(f"expected {jobs} different greetings, got {len(found)}: {found[:3]}")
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
        log = _log(job_number(output(command)))
        _wait_until_done(system, [log])
        delays_ms.append((int(_last_line(log)) - submitted_ns) / 1e6)
        time.sleep(SETTLE_S)
        spawned_ns = time.time_ns()
        ran_ns = int(output([sys.executable, "-IS", "-c", become_script]))
        floors_ms.append((ran_ns - spawned_ns) / 1e6)
    return {"start_ms": median(delays_ms), "floor_ms": median(floors_ms)}


def commands(system: System, samples: int) -> Figures:
    """Time a submit, a status by id and a bare Python, in turn so that they share any noise."""
    _write_script(f"echo {GREETING}")
    rounds = []
    for _ in range(samples):
        # Held, or the running job would compete with the next command.
        submit_ms, reply = timed(system.submit_command(SCRIPT, hold=True))
        job = job_number(reply)
        status_ms, status = timed(system.status_command(job))
        if not re.search(rf"^(job_number:)? *{job}\b", status, re.MULTILINE):
            raise BenchmarkError(f"expected the status of job {job}, got {status!r}")
        python_ms, _ = timed([sys.executable, "-c", "pass"])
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
        listed = len({job_number(row) for row in system.unfinished_rows(text)})
        if listed != jobs:
            raise BenchmarkError(f"expected {jobs} separate jobs in the listing, got {listed}")
        times_ms.append(elapsed_ms)
    return {"list_ms": median(times_ms), "server_mb": _resident_mb(system.server_pid())}


def dialect_commands(system: System, samples: int) -> Figures:
    """Time Grid Engine's commands on one held job, and gridmill's of PBS Pro, and a bare Python."""
    _write_script(f"echo {GREETING}")
    finished = job_number(output(system.submit_command(SCRIPT)))
    _wait_until_done(system, [_log(finished)])
    # Each line, and what it must print.
    lines = {
        "qstat": ("qstat", "hqw"),
        "qstat_j": ("qstat -j {job}", "job_number:"),
        "qstat_xml": ("qstat -xml", "<state>hqw</state>"),
        "qacct": (f"qacct -j {finished}", "exit_status"),
        "qhost": ("qhost", "HOSTNAME"),
        "qconf": ("qconf -sq batch", "qname"),
        "qmod": ("qmod -rj {job}", "{job}"),
        "qalter": ("qalter -N renamed {job}", "{job}"),
        "qrls": ("qrls {job}", "modified hold"),
        "qhold": ("qhold {job}", "modified hold"),
    }
    if isinstance(system, Gridmill):
        lines["qstat_json"] = ("qstat -f -F json {job}", '"job_state"')
        lines["pbsnodes_json"] = ("pbsnodes -a -F json", '"nodes"')
    lines["qdel"] = ("qdel {job}", "has deleted job")
    qsub, qacct = map(system.grid_engine_command, ("qsub", "qacct"))
    _wait_for("the accounting record", lambda: "exit_status" in output([qacct, "-j"], check=False))
    rounds = []
    for _ in range(samples):
        # With a start time too, so that releasing it does not run it.
        submit_ms, reply = timed([qsub, "-terse", "-cwd", "-h", "-a", "203701010000", SCRIPT])
        job, times = job_number(reply), {"qsub_ms": submit_ms}
        for figure, (line, expected) in lines.items():
            name, *arguments = line.format(job=job).split()
            command: Command = [system.grid_engine_command(name), *arguments]
            times[f"{figure}_ms"], text = timed(command, check=name != "qmod")
            if expected.format(job=job) not in text:
                raise BenchmarkError(f"expected {expected!r} from {line}, got {text!r}")
        rounds.append(times | {"python_ms": timed([sys.executable, "-c", "pass"])[0]})
    return {name: median(times[name] for times in rounds) for name in rounds[0]}


def full_listing(system: System, jobs: int) -> Figures:
    """Time the listings of every attribute of held jobs that differ only in their numbers."""
    _write_script(f"echo {GREETING}")
    system.fill(SCRIPT, jobs)
    return _time_full_listings(system, jobs)


def named_listing(system: System, jobs: int) -> Figures:
    """The same for jobs that each have a name, and so output files, of their own."""
    _write_script(f"echo {GREETING}")
    system.fill_named(SCRIPT, jobs)
    return _time_full_listings(system, jobs)


def tasks(system: System, count: int) -> Figures:
    """Time, inside one job, its launcher running a program on every slot, with their output."""
    submit, launcher = system.parallel_job(SCRIPT, count)
    launch = f"date +%s%N; {launcher} /bin/echo {GREETING}; date +%s%N; sleep {SETTLE_S}"
    _write_script("\n".join([*[launch] * LAUNCHES, "echo done"]))
    log = _log(job_number(output(submit)))
    _wait_for("the launches", lambda: log.exists() and log.read_text().endswith("done\n"))
    lines = log.read_text().splitlines()
    if lines.count(GREETING) != count * LAUNCHES or len(lines) != (count + 2) * LAUNCHES + 1:
        raise BenchmarkError(f"expected {count} greetings from each launch, and no more, in {log}")
    times_ns = [int(line) for line in lines if line.isdigit()]
    spans = zip(times_ns[::2], times_ns[1::2], strict=True)
    return {"launch_ms": median((end - start) / 1e6 for start, end in spans)}


def polled(system: System, jobs: int) -> Figures:
    """Count the tasks that an array runs beside held jobs: in quiet, and while clients list them.

    Each polled spell is compared with the quiet ones just before and after it.
    """
    _write_script(f"echo {GREETING}")
    system.fill(SCRIPT, jobs)
    output(system.array_command(SCRIPT, POLLED_TASKS))
    _wait_for("the first task", lambda: _outputs() > 0)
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
        if not before + after or _outputs() >= POLLED_TASKS:
            raise BenchmarkError("expected the array to run throughout")
        figures[f"{name}_percent"] = 100 * rate / ((before + after) / 2)
        before = after
    return figures


MEASURES: dict[str, Callable[[System, int], Figures]] = {
    measure.__name__: measure
    for measure in (
        *(array, separate, submissions, sandboxes, latency, commands, listing),
        *(dialect_commands, full_listing, named_listing, polled, tasks),
    )
} | {
    **dict.fromkeys(["slurm_16", "slurm_64", "slurm_512"], array),
    "slurm_separate": separate,
}


def _time_array(system: Executor, tasks: int) -> Figures:
    start = time.perf_counter()
    job = system.submit_array(SCRIPT, tasks)
    logs = [Path(f"{_log(job)}-{index}") for index in range(1, tasks + 1)]
    _wait_until_done(system, logs)
    elapsed_s = time.perf_counter() - start
    _check_greetings(logs)
    return {"jobs_per_s": tasks / elapsed_s}


def _submit_for(system: type[System], means: str, start: float, seconds: int) -> list[str]:
    submit, numbers = system().submitters(SCRIPT, hold=True)[means], []
    time.sleep(max(start - time.monotonic(), 0))
    while time.monotonic() < start + seconds:
        numbers.append(submit())
    return numbers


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


def _write_script(body: str) -> None:
    script = Path(SCRIPT)
    script.write_text(f"#!/bin/sh\n{body}\n")
    script.chmod(0o755)


def _log(job: str) -> Path:
    return Path(f"{SCRIPT}.o{job}")


def _last_line(log: Path) -> str:
    # A login shell's profile may print something first.
    return log.read_text().splitlines()[-1]


def _wait_until_done(system: Executor, logs: Sequence[Path]) -> None:
    # Asking a server costs it time, and a stat does not, so ask only once every job has written.
    for log in logs:
        _wait_for(f"output in {log}", partial(_has_text, log))
    _wait_for("an empty queue", system.is_idle)


def _has_text(log: Path) -> bool:
    return log.exists() and log.stat().st_size > 0


def _wait_for(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + STALL_LIMIT_S
    while not holds():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"waited {STALL_LIMIT_S} s for {what}")
        time.sleep(POLL_INTERVAL_S)


def _check_greetings(logs: Sequence[Path]) -> None:
    files = sum(path.name != SCRIPT for path in Path.cwd().glob("[!.]*"))
    if files != len(logs):
        raise BenchmarkError(f"expected {len(logs)} output files, found {files}")
    for log in logs:
        if (line := _last_line(log)) != GREETING:
            raise BenchmarkError(f"expected {GREETING!r} in {log}, got {line!r}")


def _resident_mb(pid: int) -> float:
    resident_pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return resident_pages * resource.getpagesize() / 1e6
