"""Jobs that wait on their node for a shepherd, and jobs that follow each other in one."""

import os
import signal

import pytest

from gridmill import Cause, State
from gridmill.link.node import RunId
from gridmill.link.process import boot_id
from gridmill.model.ids import WHOLE
from gridmill.model.job import Owner
from gridmill.node.journal import Journal
from gridmill.node.records import RunRecord
from harness.cluster import number, task
from harness.waiting import eventually


def test_orders_reach_jobs_that_still_await_a_shepherd(new_cluster):
    cluster, one_cpu = new_cluster(), ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    cluster.ok("gridmill", "up", "--slots", "12", prefix=one_cpu)
    cluster.qmgr("set server login_shell = false")
    launcher = cluster.pid_of("launcher")
    os.kill(launcher, signal.SIGSTOP)
    try:
        array = cluster.qsub("#!/bin/sh\nexec sleep 600", "-t", "1-12")
        eventually(lambda: cluster.state(task(array, 12)) is State.RUNNING)
        cluster.ok("qdel", task(array, 11))
        cluster.ok("qsig", "-s", "KILL", task(array, 12))
    finally:
        os.kill(launcher, signal.SIGCONT)
    assert cluster.wait_until_finished(task(array, 11)).cause is Cause.CANCELLED
    assert cluster.wait_until_finished(task(array, 12)).exit_status == 256 + signal.SIGKILL
    cluster.wait_until_running(task(array, 10))


@pytest.mark.parametrize(("boot", "run_count"), [(boot_id, 1), (lambda: "the last boot", 2)])
def test_a_job_that_awaited_a_shepherd_in_a_crash_runs_once(cluster, boot, run_count):
    os.kill(cluster.pid_of("launcher"), signal.SIGSTOP)
    job = cluster.qsub("echo ran >> log; command -v qsub", "-d", ".")
    eventually(lambda: cluster.state(job) is State.RUNNING)
    with cluster.crashed("agent", "launcher"):
        run, owner = RunId(int(number(job)), WHOLE, 1), Owner(os.getuid(), "", os.getgid(), "")
        journal = Journal(cluster.home.nodes / cluster.name / "journal")
        journal.put(RunRecord(run, owner, "t", bytes(cluster.root / "t"), "", "", boot(), 0, 2))
        journal.commit()
    record = cluster.wait_until_finished(job)
    assert (record.exit_status, record.run_count) == (0, run_count)
    assert (cluster.work / "log").read_text() == "ran\n"


def test_a_job_finds_nothing_of_the_one_before(users, new_cluster):
    cluster = new_cluster(commands=users.commands)
    (scratch := cluster.root / "scratch").mkdir()
    scratch.chmod(0o1777)
    cluster.ok("gridmill", "up", "--slots", "1", env={"TMPDIR": str(scratch)})
    cluster.qmgr("set server login_shell = false")
    script = """#!/bin/sh
        stat -c '%U %a' $TMPDIR; ls -A $TMPDIR; tail -n 1 $0
        case $PBS_ARRAYID in 2) : > $TMPDIR/left;; 3) chmod 777 $TMPDIR;; 4) echo : >> $0;; esac
        # unchanged\n"""
    arrays = {
        user: cluster.qsub(script, "-h", "-t", "1-5", "-j", "oe", user=user)
        for user in (users.ana, users.ben)
    }
    cluster.ok("qrls", *arrays.values())
    for user, array in arrays.items():
        found = {tuple(cluster.output(task(array, index)).split()) for index in range(1, 6)}
        assert found == {(user.name, "700", "#", "unchanged")}
    eventually(lambda: not any(scratch.iterdir()))
