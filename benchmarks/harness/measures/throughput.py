"""How many jobs a system takes or runs in a second."""

import random
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from harness.measures.floor import least_system
from harness.measures.jobs import (
    GREETING,
    SCHEDULING_CYCLE_S,
    SCRIPT,
    check_greetings,
    log_of,
    wait_until_done,
    write_script,
)
from harness.process import output
from harness.systems.base import Executor, System, job_number
from harness.systems.subject import Gridmill
from harness.trial import BenchmarkError, Figures

DATA = "data.txt"
SANDBOX_POLL_S = 0.5
SUBMITTERS = 8
CLIENTS_READY_S = 1
_LEAST_WRAPPER = r"""#!/usr/bin/perl
$run = ".bundle/$ENV{SLURM_ARRAY_TASK_ID}";
sysopen MARK, "$run.mark", 0301 or exit;
open HOSTS, '>', $ENV{PBS_NODEFILE} = "$run.hosts";
syswrite HOSTS, "$ENV{SLURMD_NODENAME}\n";
$ENV{"PBS_$_"} = $_ for 1 .. 35;
mkdir($ENV{TMPDIR} = '/tmp/least-' . rand);
system '/bin/sh', '.bundle/script';
syswrite MARK, join ' ', $?, times;
rmdir $ENV{TMPDIR};
"""
"""It claims its run, gives it a node file, variables and a TMPDIR, and notes its end. It reads no
orders, keeps no limits, outlives no signal and reports no error."""


def array(system: Executor, tasks: int) -> Figures:
    """Time one array, from its submission until the system reports it done."""
    write_script(f"echo {GREETING}")
    return _time_array(system, tasks)


def array_on_slurm(system: Executor, tasks: int) -> Figures:
    """As `array`, from any moment of Slurm's cycle."""
    write_script(f"echo {GREETING}")
    time.sleep(random.uniform(0, SCHEDULING_CYCLE_S))
    return _time_array(system, tasks)


def least_wrapped(system: Executor, tasks: int) -> Figures:
    """As `array_on_slurm`, with each job in less of a wrapper than gridmill could make do with."""
    write_script(f"echo {GREETING}")
    Path(".bundle").mkdir()
    Path(SCRIPT).rename(".bundle/script")
    Path(SCRIPT).write_text(_LEAST_WRAPPER)
    time.sleep(random.uniform(0, SCHEDULING_CYCLE_S))
    return _time_array(system, tasks)


def separate(system: Executor, jobs: int) -> Figures:
    """As `one_by_one`, beside the most that any command written in Python could reach."""
    figures = one_by_one(system, jobs)
    if isinstance(system, Gridmill):
        figures["least_jobs_per_s"] = least_system(jobs)
    return figures


def one_by_one(system: Executor, jobs: int) -> Figures:
    """Time jobs submitted one after another, until the system reports them all done."""
    write_script(f"echo {GREETING}")
    figures, logs = {}, []
    for means, submit in system.submitters(SCRIPT).items():
        start = time.perf_counter()
        logs += [log_of(submit()) for _ in range(jobs)]
        wait_until_done(system, logs[-jobs:])
        figures[f"{means}_jobs_per_s"] = jobs / (time.perf_counter() - start)
    check_greetings(logs)
    return figures


def submissions(system: System, seconds: int) -> Figures:
    """Count the held jobs that several processes submit, each with one call or command a job."""
    write_script(f"echo {GREETING}")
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
    write_script(f'read -r word <{DATA}; echo "$word $1"')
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


def _time_array(system: Executor, tasks: int) -> Figures:
    start = time.perf_counter()
    job = system.submit_array(SCRIPT, tasks)
    logs = [Path(f"{log_of(job)}-{index}") for index in range(1, tasks + 1)]
    wait_until_done(system, logs)
    elapsed_s = time.perf_counter() - start
    check_greetings(logs)
    return {"jobs_per_s": tasks / elapsed_s}


def _submit_for(system: type[System], means: str, start: float, seconds: int) -> list[str]:
    submit, numbers = system().submitters(SCRIPT, hold=True)[means], []
    time.sleep(max(start - time.monotonic(), 0))
    while time.monotonic() < start + seconds:
        numbers.append(submit())
    return numbers
