"""Suspending jobs and resuming them."""

import os
import signal
import time
from pathlib import Path

from gridmill import Cause
from harness.cluster import number, task
from harness.waiting import eventually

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
    job = shared.qsub(script, "-K", "60")
    pid = shared.wait_until_running(job)
    eventually((shared.work / "set").exists)
    shared.ok("qsig", "-s", "suspend", job)
    eventually(lambda: _is_stopped(pid))

    shared.ok("qdel", job)

    assert shared.output(job) == "tidied\n"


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


def test_a_job_is_suspended_on_all_of_its_nodes(new_cluster):
    cluster = new_cluster()
    (cluster.root / "nodes").write_text("n1\nn2\n")
    cluster.ok("gridmill", "up", "--nodes", cluster.root / "nodes")
    cluster.qmgr("set server login_shell = false")
    gate = cluster.gate()
    each = cluster.program("each", f"echo $$ > {cluster.work}/$PBS_NODENUM; {gate.wait_command}")
    job = cluster.qsub(f"pbsdsh {each}", "-l", "nodes=2")
    pids = [int(cluster.read_when_written(name)) for name in "01"]

    cluster.ok("qsig", "-s", "suspend", job)
    eventually(lambda: all(map(_is_stopped, pids)))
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
