"""How long one command, one start or one launch takes."""

import re
import sys
import time
from statistics import median

from harness.measures.jobs import (
    GREETING,
    SCHEDULING_CYCLE_S,
    SCRIPT,
    SETTLE_S,
    last_line,
    log_of,
    wait_for,
    wait_until_done,
    write_script,
)
from harness.process import Command, output, timed
from harness.systems.base import System, job_number
from harness.systems.subject import Gridmill
from harness.trial import BenchmarkError, Figures

LAUNCHES = 7


def latency(system: System, samples: int) -> Figures:
    """Time from just before the submit command is spawned until the job reads the clock.

    Beside it goes the least that any command written in Python could take, with no batch system.
    """
    write_script("date +%s%N")
    command = system.submit_command(SCRIPT)
    become_script = f"import posix; posix.execv('/bin/sh', ['sh', '{SCRIPT}'])"
    delays_ms, floors_ms = [], []
    for sample in range(samples):
        # A fixed pause would hit a periodic scheduler at the same phase every time.
        time.sleep(SETTLE_S + SCHEDULING_CYCLE_S * sample / samples)
        submitted_ns = time.time_ns()
        log = log_of(job_number(output(command)))
        wait_until_done(system, [log])
        delays_ms.append((int(last_line(log)) - submitted_ns) / 1e6)
        time.sleep(SETTLE_S)
        spawned_ns = time.time_ns()
        ran_ns = int(output([sys.executable, "-IS", "-c", become_script]))
        floors_ms.append((ran_ns - spawned_ns) / 1e6)
    return {"start_ms": median(delays_ms), "floor_ms": median(floors_ms)}


def commands(system: System, samples: int) -> Figures:
    """Time a submit, a status by id and a bare Python, in turn so that they share any noise."""
    write_script(f"echo {GREETING}")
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


def dialect_commands(system: System, samples: int) -> Figures:
    """Time Grid Engine's commands on one held job, and gridmill's of PBS Pro, and a bare Python."""
    write_script(f"echo {GREETING}")
    finished = job_number(output(system.submit_command(SCRIPT)))
    wait_until_done(system, [log_of(finished)])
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
    wait_for("the accounting record", lambda: "exit_status" in output([qacct, "-j"], check=False))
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


def tasks(system: System, count: int) -> Figures:
    """Time, inside one job, its launcher running a program on every slot, with their output."""
    submit, launcher = system.parallel_job(SCRIPT, count)
    launch = f"date +%s%N; {launcher} /bin/echo {GREETING}; date +%s%N; sleep {SETTLE_S}"
    write_script("\n".join([*[launch] * LAUNCHES, "echo done"]))
    log = log_of(job_number(output(submit)))
    wait_for("the launches", lambda: log.exists() and log.read_text().endswith("done\n"))
    lines = log.read_text().splitlines()
    if lines.count(GREETING) != count * LAUNCHES or len(lines) != (count + 2) * LAUNCHES + 1:
        raise BenchmarkError(f"expected {count} greetings from each launch, and no more, in {log}")
    times_ns = [int(line) for line in lines if line.isdigit()]
    spans = zip(times_ns[::2], times_ns[1::2], strict=True)
    return {"launch_ms": median((end - start) / 1e6 for start, end in spans)}
