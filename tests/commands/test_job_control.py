import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from gridmill import Cause, State
from harness.cluster import number, task
from harness.waiting import eventually, is_alive


def test_qdel_ends_a_waiting_job_and_a_running_one(shared):
    waiting, running = shared.qsub("true", "-h"), shared.qsub("exec sleep 600")
    shared.wait_until_running(running)
    assert shared.ok("qdel", "-m", "not needed", waiting, number(running) + "\n") == ""
    records = shared.client.wait_all([waiting, running])
    assert [(job.exit_status, job.cause, job.run_count) for job in records] == [
        (271, Cause.CANCELLED, 0),
        (271, Cause.CANCELLED, 1),
    ]
    assert records[0].comment.endswith(": not needed")
    assert shared.refused("qdel", running, status=170) == (
        f"qdel: Request invalid for state of job MSG=invalid state for job - COMPLETE {running}\n"
    )
    assert shared.refused("qdel", "999999", status=153) == "qdel: nonexistent job id: 999999\n"


def test_a_job_gets_its_grace_to_clean_up_and_is_then_killed(shared):
    ready = "echo ready > $PBS_O_WORKDIR/$PBS_JOBNAME; while :; do sleep 0.05; done"
    tidy = shared.qsub(f"trap 'echo tidied; exit 0' TERM; {ready}", "-N", "tidy", "-K", "600")
    deaf = shared.qsub(f"trap '' TERM; {ready}", "-N", "deaf", "-K", "600")
    assert shared.read_when_written("tidy") == shared.read_when_written("deaf") == "ready"
    shared.ok("qdel", tidy, deaf)
    assert (shared.output(tidy), shared.client.job(tidy).exit_status) == ("tidied\n", 271)
    assert shared.attributes(deaf)["job_state"] == "E"
    shared.ok("qdel", "-W", "0", deaf)
    assert shared.wait_until_finished(deaf).exit_status == 265


@pytest.mark.parametrize("ending", ["exit", "qdel", "walltime"])
def test_what_a_job_leaves_behind_is_gone_before_its_slot_is_reused(shared, ending):
    stray = "(setsid env -i sh -c 'trap \"\" TERM; echo $$ > stray; exec sleep 600' &)"
    rest = "until [ -s stray ]; do sleep 0.01; done" + "; sleep 600" * (ending != "exit")
    with subprocess.Popen(["sleep", "600"]) as bystander:
        try:
            job = shared.qsub(
                f"{stray}; {rest}", "-d", ".", "-K", "0", "-l", "ncpus=4,walltime=600"
            )
            follower = shared.qsub("[ ! -e /proc/$(cat stray) ]", "-d", ".")
            pid = int(shared.read_when_written("stray"))
            if ending == "qdel":
                shared.ok("qdel", job)
            elif ending == "walltime":
                shared.ok("qalter", "-l", "walltime=1", job)
            assert shared.wait_until_finished(follower).exit_status == 0
            assert not is_alive(pid)
            assert bystander.poll() is None
        finally:
            bystander.kill()


def test_one_jobs_end_leaves_another_jobs_orphans_alone(shared):
    keeper = shared.qsub(
        f"(setsid sleep 600 & echo $! > orphan); {shared.gate().wait_command}", "-d", "."
    )
    pid = int(shared.read_when_written("orphan"))
    shared.wait_until_finished(shared.qsub("setsid sleep 600 &"))
    assert is_alive(pid)
    assert shared.state(keeper) is State.RUNNING


def test_a_job_over_its_walltime_is_killed_and_told_why(shared):
    job = shared.qsub("sleep 600", "-l", "walltime=1")
    record = shared.wait_until_finished(job)
    assert (record.exit_status, record.cause) == (-11, Cause.WALLTIME)
    assert record.ended_at - record.started_at >= 1
    assert shared.output(job, 1).startswith("=>> PBS: job killed: walltime ")


def test_nothing_that_the_owner_does_puts_the_walltime_off(shared):
    os.mkfifo(shared.work / "stuck")
    unread = os.open(shared.work / "stuck", os.O_RDONLY | os.O_NONBLOCK)
    script = "trap '' TERM; echo deaf > $PBS_O_WORKDIR/$PBS_JOBID; yes >&2"
    jobs = [shared.qsub(script, "-l", "walltime=600", "-K", "86400", "-e", "stuck") for _ in "ab"]
    for job in jobs:
        shared.read_when_written(job)
    shared.ok("qalter", "-l", "walltime=2", *jobs)
    shared.run("qdel", "-W", "2000000000", jobs[1])
    assert shared.client.wait_all(jobs, timeout=60)[0].exit_status == -11
    os.close(unread)


def test_slots_and_memory_are_consumed(shared):
    memory_bytes = shared.client.status().nodes[0].memory_bytes
    for resources in ("nodes=1:ppn=3", f"mem={memory_bytes * 2 // 3}b"):
        gate = shared.gate()
        first, second = (shared.qsub(gate.wait_command, "-l", resources) for _ in range(2))
        assert shared.output(shared.qsub("echo fits")) == "fits\n"
        assert [shared.state(first), shared.state(second)] == [State.RUNNING, State.QUEUED]
        gate.open()
        shared.wait_until_finished(second)


def test_a_higher_priority_goes_first(shared):
    gate = shared.gate()
    shared.qsub(gate.wait_command, "-l", "ncpus=4")
    jobs = [
        shared.qsub(f"echo {rank} >> order", "-d", ".", "-l", "ncpus=4", "-p", rank)
        for rank in ("0", "-5", "9")
    ]
    gate.open()
    shared.client.wait_all(jobs)
    assert (shared.work / "order").read_text().split() == ["9", "0", "-5"]


def test_deleting_a_throttled_array_starts_no_further_task_even_after_a_restart(cluster):
    cluster.ok("gridmill", "up", "--slots", "8")
    array = cluster.qsub(
        "echo $PBS_ARRAYID > started-$PBS_ARRAYID; exec sleep 600", "-d", ".", "-t", "1-5000%2"
    )
    assert [cluster.read_when_written(f"started-{index}") for index in (1, 2)] == ["1", "2"]
    with ThreadPoolExecutor() as pool:
        polls = [pool.submit(cluster.ok, "qstat", "-t") for _ in range(4)]
        cluster.ok("qdel", f"{number(array)}[]")
        assert all(len(poll.result().splitlines()) == 5002 for poll in polls)
    cluster.wait_until_finished(array)
    with cluster.crashed("server", "agent"):
        pass
    cluster.wait_until_finished(cluster.qsub())
    assert len(list(cluster.work.glob("started-*"))) == 2
    assert {job.exit_status for job in cluster.client.jobs([array], tasks=True)} == {271}


def test_tasks_can_be_held_released_and_deleted_one_by_one_or_by_range(shared):
    array = shared.qsub("true", "-h", "-t", "1-6")
    shared.ok("qdel", task(array, 1))
    shared.ok("qdel", "-t", "2-3", array)
    shared.ok("qrls", "-t", "3-4", array)
    shared.wait_until_finished(task(array, 4))
    shared.ok("qhold", "-h", "o", task(array, 5))
    shared.ok("qrls", array)
    shared.wait_until_finished(task(array, 6))
    assert [job.exit_status for job in shared.client.jobs([array], tasks=True)] == [
        271,
        271,
        271,
        0,
        None,
        0,
    ]
    assert shared.state(array) is State.HELD
    shared.ok("qrls", "-h", "o", array)
    assert shared.wait_until_finished(array).exit_status == 271


def test_qalter_changes_a_waiting_job(shared):
    job = shared.qsub("echo $PBS_JOBNAME $PBS_NP $A $B", "-h", "-v", "A=1", "-l", "mem=10mb")
    assert "feasible" in shared.refused("qalter", "-l", "ncpus=99", job, status=190)
    assert "wait for itself" in shared.refused(
        "qalter", "-W", f"depend=afterok:{job}", job, status=208
    )
    shared.ok("qalter", "-N", "new", "-l", "ncpus=2", "-v", "B=2", "-o", "moved", "-h", "n", job)
    assert shared.wait_until_finished(job).resources == {"mem": "10mb", "ncpus": "2"}
    assert (shared.work / "moved").read_text() == "new 2 1 2\n"


def test_qalter_changes_how_many_tasks_run_at_once(shared):
    array = shared.qsub(shared.gate().wait_command, "-t", "1-9%1")
    shared.ok("qalter", "-t", "%3", array)
    assert [job.state for job in shared.client.jobs([array], tasks=True)].count(State.RUNNING) == 3


def test_a_running_job_can_change_its_walltime_but_not_its_size(shared):
    job = shared.qsub("sleep 600", "-l", "walltime=1:00:00")
    shared.wait_until_running(job)
    assert "while job running" in shared.refused("qalter", "-l", "ncpus=2", job, status=169)
    shared.ok("qalter", "-l", "walltime=1", job)
    assert shared.wait_until_finished(job).exit_status == -11


def test_qsig_reaches_a_running_job(shared):
    job = shared.qsub(
        "trap 'exit 42' USR1; echo ready > flag; while :; do sleep 0.05; done", "-d", "."
    )
    shared.read_when_written("flag")
    assert "signal" in shared.refused("qsig", "-s", "NOPE", job, status=167)
    assert "HELD" in shared.refused("qsig", shared.qsub("true", "-h"), status=170)
    shared.ok("qsig", "-s", "SIGUSR1", job)
    assert shared.wait_until_finished(job).exit_status == 42


def test_qrerun_runs_a_job_again_and_keeps_its_first_output(shared):
    gate = shared.gate()
    job = shared.qsub(f"echo run; {gate.wait_command}", "-o", "out")
    once = shared.qsub(gate.wait_command, "-r", "n")
    shared.read_when_written("out")
    assert "not rerunnable" in shared.refused("qrerun", once, status=192)
    shared.ok("qrerun", job)
    eventually(lambda: shared.client.job(job).run_count == 2)
    gate.open()
    assert (shared.output(job), shared.client.job(job).exit_status) == ("run\nrun\n", 0)


def test_a_job_held_while_running_goes_on_but_is_held_when_requeued(shared):
    job = shared.qsub(shared.gate().wait_command)
    shared.ok("qhold", job)
    assert shared.state(job) is State.RUNNING
    shared.ok("qrerun", job)
    eventually(lambda: shared.state(job) is State.HELD)


def test_an_arrays_limit_can_be_changed_once_a_task_has_a_record_of_its_own(shared):
    array, plain = shared.qsub("true", "-h", "-t", "1-5"), shared.qsub("true", "-h")
    shared.ok("qalter", "-t", "2%3", "-p", "5", array)
    assert shared.attributes(array)["job_array_request"] == "1-5%3"
    assert shared.run("qalter", "-W", "max_run_subjobs=2", array).stderr == ""
    assert "needs an array's id" in shared.refused("qalter", "-t", "%2", plain)
