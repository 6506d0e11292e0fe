"""Suspending jobs and resuming them."""

import os
import signal
import time
from pathlib import Path

import pytest

from gridmill import Cause
from harness.cluster import number, task
from harness.terminal import Terminal
from harness.waiting import eventually, wait_until_gone

_MPIRUNS = ("mpirun.openmpi", "mpirun.mpich")
_SGE = {"GRIDMILL_DIALECT": "sge"}


def _is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "T"


def _started(cluster, *options, **how):
    """Return a job, its gate, and the pids of its script and of a daemon that that has started."""
    gate = cluster.gate()
    daemon = f"setsid sh -c 'echo $$ > {cluster.work}/daemon; exec sleep 600' &"
    job = cluster.qsub(f"{daemon}\n{gate.wait_command}; echo done", *options, **how)
    return job, gate, [cluster.wait_until_running(job), int(cluster.read_when_written("daemon"))]


def test_every_process_stops_and_goes_on_and_every_dialect_shows_it(shared):
    job, gate, pids = _started(shared)

    shared.ok("qsig", "-s", "suspend", job)

    eventually(lambda: all(map(_is_stopped, pids)))
    assert shared.attributes(job)["job_state"] == "S"
    assert shared.attributes(job, env={"GRIDMILL_DIALECT": "pbspro"})["job_state"] == "S"
    assert shared.ok("qstat", "-s", "s", env=_SGE).splitlines()[2].split()[4] == "s"
    assert shared.ok("qselect", "-s", "S") == f"{job}\n"
    assert "Suspended" in shared.ok("showq")
    assert "State: Suspended" in shared.ok("checkjob", job)
    assert "qsig -s resume" in shared.ok("gridmill", "why", job)
    assert "it is suspended" in shared.refused("qsig", "-s", "CONT", job)

    assert shared.ok("qmod", "-usj", number(job)).endswith(f" - unsuspended job {number(job)}\n")
    eventually(lambda: not any(map(_is_stopped, pids)))
    gate.open()
    assert shared.output(job) == "done\n"


def test_a_process_that_is_woken_from_outside_is_stopped_again(shared):
    job, _, pids = _started(shared)
    shared.ok("qmod", "-sj", number(job))
    eventually(lambda: all(map(_is_stopped, pids)))

    os.kill(pids[1], signal.SIGCONT)

    eventually(lambda: _is_stopped(pids[1]))


def test_a_suspended_job_can_be_deleted_and_gets_its_grace(shared):
    script = f"trap 'echo tidied; exit' TERM; echo > {shared.work}/set; sleep 600 & wait"
    job = shared.qsub(script)
    pid = shared.wait_until_running(job)
    eventually((shared.work / "set").exists)
    shared.ok("qsig", "-s", "suspend", job)
    eventually(lambda: _is_stopped(pid))

    shared.ok("qdel", job)

    assert shared.output(job) == "tidied\n"


def test_a_long_grace_is_no_way_out_of_an_operators_suspension(shared):
    script = f"trap '' TERM; sleep 600 & echo $$ > {shared.work}/$PBS_JOBID; wait"
    deleted, killed = jobs = [shared.qsub(script, "-K", "600") for _ in range(2)]
    pids = [int(shared.read_when_written(job)) for job in jobs]
    shared.ok("qsig", "-s", "suspend", *jobs)
    eventually(lambda: all(map(_is_stopped, pids)))

    shared.ok("qdel", deleted)
    os.kill(pids[1], signal.SIGKILL)

    assert shared.wait_until_finished(deleted).cause is Cause.CANCELLED
    assert shared.wait_until_finished(killed).cause is Cause.EXITED


@pytest.mark.extended
def test_an_operators_suspension_stops_the_walltime_and_outlasts_every_daemon(cluster):
    job, gate, pids = _started(cluster)
    cluster.ok("qsig", "-s", "suspend", job)
    used = time.time() - cluster.client.job(job).started_at
    limit = int(used) + 4
    cluster.ok("qalter", "-l", f"walltime={limit}", job)

    with cluster.crashed("server", "agent", "launcher"):
        pass
    # A job with as much walltime, started later, shows that this one's would be up.
    witness = cluster.qsub("sleep 600", "-l", f"walltime={limit}")
    assert cluster.wait_until_finished(witness).cause is Cause.WALLTIME
    assert all(map(_is_stopped, pids))

    gate.open()
    cluster.ok("qsig", "-s", "resume", job)
    assert cluster.output(job) == "done\n"
    assert cluster.attributes(job)["resources_used.walltime"] <= f"00:00:{limit:02}"


def test_an_owners_suspension_leaves_the_walltime_running(site, users):
    job, _, _ = _started(site, user=users.ana)
    site.ok("qmod", "-sj", number(job), user=users.ana)

    site.ok("qalter", "-l", "walltime=1", job, user=users.ana)

    assert site.wait_until_finished(job).cause is Cause.WALLTIME


def test_only_an_operator_resumes_what_an_operator_has_suspended(site, users):
    job, _, _ = _started(site, user=users.ana)
    site.refused("qsig", "-s", "suspend", job, user=users.ben)
    site.ok("qsig", "-s", "suspend", job)

    site.ok("qsig", "-s", "suspend", job, user=users.ana)

    assert "an operator has" in site.refused("qsig", "-s", "resume", job, user=users.ana)
    assert site.attributes(job)["job_state"] == "S"


@pytest.mark.extended
def test_an_operators_suspension_puts_off_the_warning_of_s_rt(shared):
    def submit(command):
        script = f"trap 'echo warned; exit' USR1; {command}; sleep 600 & wait"
        return shared.qsub(script, "-terse", "-cwd", "-l", "s_rt=2", env=_SGE)

    job = submit("qmod -sj $JOB_ID >/dev/null")
    eventually(lambda: shared.attributes(job)["job_state"] == "S")
    left_seconds = 2 - (time.time() - shared.client.job(job).started_at)
    assert shared.output(submit("true")) == "warned\n"

    resumed_at = time.time()
    shared.ok("qmod", "-usj", job)

    assert shared.output(job) == "warned\n"
    assert time.time() - resumed_at > left_seconds - 0.1


def test_a_task_that_is_asked_for_meanwhile_starts_only_on_resuming(shared):
    job = shared.qsub(f"echo $GRIDMILL_SPOOL $GRIDMILL_RUN > {shared.work}/job; exec sleep 600")
    spool, token = shared.read_when_written("job").split()
    pid, env = shared.wait_until_running(job), {"GRIDMILL_SPOOL": spool, "GRIDMILL_RUN": token}
    shared.ok("qsig", "-s", "suspend", job)
    eventually(lambda: _is_stopped(pid))

    with shared.popen("pbs_tmrsh", "-n", shared.name, "date +%s.%N", env=env) as launcher:
        os.kill(pid, signal.SIGCONT)  # To be stopped again, which takes its shepherd a while.
        eventually(lambda: _is_stopped(pid))
        resumed_at = time.time()
        shared.ok("qsig", "-s", "resume", job)
        assert float(launcher.communicate(timeout=60)[0]) > resumed_at


def test_an_interactive_shell_does_not_notice_that_its_command_was_stopped(shared):
    with Terminal(shared, "qsub", "-I") as terminal:
        job = terminal.expect(r"waiting for job (\S+) to start")[1]
        pids = [int(terminal.answer_to("$$"))]
        terminal.type("sh -c 'echo pid=$$.; while :; do :; done'\r")
        pids.append(int(terminal.expect(r"pid=(\d+)\.")[1]))
        for _ in range(5):
            shared.ok("qsig", "-s", "suspend", job)
            eventually(lambda: all(map(_is_stopped, pids)))
            shared.ok("qsig", "-s", "resume", job)
            eventually(lambda: not any(map(_is_stopped, pids)))
        terminal.type("\x03")
        wait_until_gone(pids[1])
        assert terminal.answer_to("$?") == "130"


@pytest.mark.needs(*_MPIRUNS)
def test_a_job_is_suspended_on_all_of_its_nodes_and_mpirun_goes_on(new_cluster):
    cluster = new_cluster().rehearse("n1\nn2\n")
    as_root = "OMPI_ALLOW_RUN_AS_ROOT=1,OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"
    for mpirun in _MPIRUNS:
        gate = cluster.gate()
        rank = f"echo $$ > {cluster.work}/{mpirun}-$HOSTNAME; {gate.wait_command}"
        job = cluster.qsub(f"{mpirun} sh -c '{rank}'", "-l", "nodes=2", "-v", as_root)
        pids = [int(cluster.read_when_written(f"{mpirun}-{node}")) for node in ("n1", "n2")]

        cluster.ok("qsig", "-s", "suspend", job)
        eventually(lambda pids=pids: all(map(_is_stopped, pids)))
        gate.open()
        cluster.ok("qsig", "-s", "resume", job)

        assert cluster.wait_until_finished(job).exit_status == 0


def test_an_array_is_suspended_task_by_task_and_a_waiting_job_not_at_all(shared):
    array = shared.qsub(shared.gate().wait_command, "-t", "1-3%2")
    pids = [shared.wait_until_running(task(array, index)) for index in (1, 2)]

    said = shared.ok("qmod", "-sj", f"{number(array)}.2")

    assert said.endswith(f" - suspended job-array task {number(array)}.2\n")
    eventually(lambda: _is_stopped(pids[1]))
    assert not _is_stopped(pids[0])
    assert "invalid state" in shared.refused("qsig", "-s", "suspend", task(array, 3))
