"""An outage kills nothing and repeats nothing, until someone decides that a node is lost."""

import random
from collections import Counter

import pytest

from gridmill import State
from gridmill.model.outcome import Cause
from harness.waiting import eventually, is_alive, wait_until_gone


def counting(host, then=""):
    """Return a script that notes each of its runs."""
    return f"echo $PBS_JOBID $(hostname) >> {host.work}/runs-$USER; {then}"


def runs_noted(host):
    return [
        line.split() for path in host.work.glob("runs-*") for line in path.read_text().splitlines()
    ]


def test_a_silent_node_is_marked_down_and_its_jobs_are_settled_when_it_returns(lab, head, users):
    node, gates = lab.member("n1"), [head.gate(), head.gate()]
    ending, lasting = (
        head.qsub(counting(head, f"{gate.wait_command}; exit 3"), user=user)
        for gate, user in zip(gates, (users.ana, users.ben), strict=True)
    )
    pid, _ = map(head.wait_until_running, (ending, lasting))
    with lab.network.cut_off(node.machine):
        head.wait_until_node_is("down", node)
        gates[0].open()
        wait_until_gone(pid)
        shown = head.attributes(ending)
        assert (shown["job_state"], shown["comment"]) == (
            "R",
            "out of touch with n1; the job may still be running",
        )
        assert "gridmill lost NODE" in head.ok("gridmill", "why", ending)
        assert "declare it lost first" in head.refused("qmgr", "-c", "delete node n1")
        impatient = {"user": users.ana, "env": {"PBS_CLIENTRETRY": "0"}}
        eventually(lambda: "head:15001" in node.refused("qstat", **impatient))
    assert head.wait_until_finished(ending).exit_status == 3
    assert head.client.job(lasting).comment == ""
    gates[1].open()
    assert head.wait_until_finished(lasting).exit_status == 3
    assert len(runs_noted(head)) == 2


@pytest.mark.parametrize("by", ["operator", "timer"])
def test_a_lost_nodes_jobs_are_rerun_or_ended_and_it_kills_its_stale_copies(lab, head, users, by):
    lost, gate = lab.member("n1"), head.gate()
    script = counting(head, gate.wait_command)
    again, once = head.qsub(script, user=users.ana), head.qsub(script, "-r", "n", user=users.ben)
    stale = [head.wait_until_running(job) for job in (again, once)]
    lab.member("n2", slots=1)
    assert "is in touch" in head.refused("gridmill", "lost", "n1")

    with lab.network.cut_off(lost.machine):
        if by == "timer":
            head.qmgr("set server node_lost_time = 1")
        else:
            head.wait_until_node_is("down", lost)
            assert "only an operator" in head.refused("gridmill", "lost", "n1", user=users.ben)
            head.ok("gridmill", "lost", "n1")
        ended = head.wait_until_finished(once)
        assert (ended.cause, ended.exit_status) == (Cause.LOST, -4)
        assert ended.comment.startswith("its node n1 was ")
        eventually(lambda: head.client.job(again).hosts == ("n2",))
        assert all(map(is_alive, stale))
    wait_until_gone(*stale)
    head.wait_until_node_is("free", lost)
    gate.open()
    ended = head.wait_until_finished(again)
    assert (ended.exit_status, ended.run_count) == (0, 2)
    assert sorted(runs_noted(head)) == [[again, "n1"], [again, "n2"], [once, "n1"]]


def test_an_operator_can_purge_one_job_of_a_node_that_is_down(lab, head, users):
    node = lab.member("n1")
    job = head.qsub("sleep 600", user=users.ana)
    pid = head.wait_until_running(job)
    with node.crashed("agent"):
        head.wait_until_node_is("down", node)
        head.ok("qdel", "-p", job, user=users.ana)
        assert head.attributes(job)["job_state"] == "E"
        head.ok("qdel", "-p", job)
        assert head.client.job(job).cause is Cause.CANCELLED
    wait_until_gone(pid)


def test_jobs_of_two_users_run_once_each_through_crashes_partitions_and_lost_packets(
    lab, head, users
):
    nodes, chance = [lab.member("n1", slots=4), lab.member("n2", slots=4)], random.Random(5)
    head.qmgr("set server node_lost_time = 10:00")
    script, jobs = counting(head, "sleep 0.2; echo $PBS_JOBID; exit 7"), []

    def submit_some():
        for user in (users.ana, users.ben):
            for _ in range(4):
                host = chance.choice([head, *nodes])
                jobs.append((host, host.qsub(script, user=user, cwd=lab.local)))

    for host, daemon in [
        (head, "server"),
        (head, "agent"),
        (nodes[0], "agent"),
        (nodes[1], "launcher"),
    ]:
        submit_some()
        with host.crashed(daemon):
            pass
    submit_some()
    with lab.network.cut_off(head.machine):
        head.wait_until_node_is("down", nodes[0])
    lab.network.loss = 0.05
    submit_some()

    ended = head.client.wait_all([job for _, job in jobs], timeout=90)
    assert {(job.exit_status, job.run_count) for job in ended} == {(7, 1)}
    assert Counter(job for job, _ in runs_noted(head)) == Counter(job for _, job in jobs)
    for host, job in jobs:
        assert host.read(lab.local / f"STDIN.o{job.partition('.')[0]}") == f"{job}\n"


def test_a_request_made_during_an_outage_takes_effect_once_it_is_over(lab, head, users):
    node = lab.member("n1")
    with head.crashed("server"):
        submitting = node.popen("qsub", "-h", "/dev/null", user=users.ana)
    with submitting:
        job = submitting.communicate()[0].decode().strip()
    assert [each.id for each in head.client.jobs()] == [job]


def test_a_node_that_fails_its_health_check_gets_no_job_until_it_passes(lab, head):
    ill, well = lab.member("n1"), lab.member("n2", slots=1)
    check = head.program("check", f"cat {lab.local}/verdict 2>/dev/null; true")
    ill.machine.path(lab.local / "verdict").write_text("fan ok\nERROR /scratch is full\n")
    head.qmgr(f"set server node_check_script = {check}, node_check_interval = 1")
    assert head.wait_until_node_is("offline", ill).note == "health check: ERROR /scratch is full"
    assert "/scratch is full" in head.ok("pbsnodes", "-ln")

    with head.crashed("server"):
        pass
    jobs = head.client.submit_many(["true"] * 6, stdout="/dev/null", stderr="/dev/null")
    assert {job.hosts for job in head.client.wait_all(jobs, timeout=60)} == {("n2",)}
    ill.machine.path(lab.local / "verdict").unlink()
    head.wait_until_node_is("free", ill)

    check.chmod(0o777)
    assert "other than root could change it" in head.wait_until_node_is("offline", well).note
    head.qmgr("unset server node_check_script")
    head.wait_until_node_is("free", well)


def test_the_jobs_of_users_who_have_been_deleted_fail_and_no_node_is_blamed(lab, head, users):
    node, everyone = lab.member("n1"), (users.ana, users.ben, users.cyd)
    jobs = [head.qsub("true", "-h", user=user) for user in everyone]
    for host in (head, node):
        passwd = host.machine.etc / "passwd"
        passwd.write_text(passwd.read_text().splitlines(keepends=True)[0])
    with head.crashed("server"):  # It remembers accounts for some seconds.
        pass
    head.ok("qrls", *jobs)
    assert {job.cause for job in head.client.wait_all(jobs, timeout=60)} == {Cause.LAUNCH_FAILED}
    assert head.node_state(node).state == "free"


def test_a_node_that_cannot_launch_goes_offline_instead_of_draining_the_queue(lab, head, users):
    broken, gate = lab.member("n1", slots=8), head.gate()
    passwd = broken.machine.etc / "passwd"
    accounts = passwd.read_text()
    passwd.write_text(accounts.splitlines(keepends=True)[0])
    head.qmgr("set server scheduling = false")
    arrays = [head.qsub(gate.wait_command, "-t", "1-20", user=u) for u in (users.ana, users.ben)]
    head.qmgr("set server scheduling = true")

    assert "has no account on this node" in head.wait_until_node_is("offline", broken).note
    eventually(lambda: not head.node_state(broken).used_slots)
    assert {task.state for task in head.client.jobs(arrays, tasks=True)} <= {
        State.QUEUED,
        State.RUNNING,
    }
    passwd.write_text(accounts)
    head.ok("pbsnodes", "-c", "n1")
    gate.open()
    head.client.wait_all(arrays, timeout=60)
    tasks = head.client.jobs(arrays, tasks=True)
    assert {(task.exit_status, task.run_count) for task in tasks} == {(0, 1)}
