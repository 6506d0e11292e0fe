"""Locking new nodes to one lab, as an administrator types it, with real users."""

import pytest

from gridmill import State

NODES = """\
compute-0-0.local np=4 general
compute-0-1.local np=4 general
compute-0-22.local np=4 vision
compute-0-23.local np=4 vision
"""
COMMANDS = """\
create queue vision queue_type=execution
set queue vision resources_default.neednodes = vision
set queue vision acl_hosts=compute-0-22+compute-0-23
set queue vision acl_host_enable = false
set queue vision acl_users={ana}
set queue vision acl_users+={ben}
set queue vision acl_user_enable=true
set queue vision enabled = True
set queue vision started = True
set queue default resources_default.neednodes = general
"""
OLD, NEW = {"compute-0-0.local", "compute-0-1.local"}, {"compute-0-22.local", "compute-0-23.local"}


@pytest.fixture
def locked(users, new_cluster):
    cluster = new_cluster(commands=users.commands)
    (cluster.work / "nodes").write_text(NODES)
    assert "16 slots on 4 nodes" in cluster.ok("gridmill", "up", "--nodes", "nodes")
    cluster.qmgr(
        "c q default enabled=t,started=t; s s default_queue=default,login_shell=f; d q batch"
    )
    results = [
        cluster.run("qmgr", "-c", command)
        for command in COMMANDS.format(ana=users.ana.name, ben=users.ben.name).splitlines()
    ]
    assert [result.returncode for result in results] == [0] * 10
    cluster.warnings = [result.stderr for result in results]
    return cluster


def hosts_used(cluster, user, *options):
    """Return the nodes that are given the tasks of an array which is larger than the cluster."""
    array = cluster.qsub("cat $PBS_NODEFILE", "-t", "1-17", *options, user=user)
    cluster.wait_until_finished(array)
    return {cluster.output(job.id).strip() for job in cluster.client.jobs([array], tasks=True)}


def test_the_lab_gets_the_new_nodes_and_no_one_else_does(locked, users):
    assert hosts_used(locked, users.ana, "-q", "vision") == NEW
    assert hosts_used(locked, users.ben, "-q", "vision") == NEW
    assert hosts_used(locked, users.cyd) == hosts_used(locked, users.ana) == OLD
    assert "not open to user" in locked.refused("qsub", "-q", "vision", user=users.cyd, status=159)
    job = locked.qsub(
        "uniq -c $PBS_NODEFILE", "-q", "vision", "-l", "nodes=2:ppn=3", user=users.ana
    )
    assert locked.output(job).split() == ["3", "compute-0-22.local", "3", "compute-0-23.local"]

    assert [bool(text) for text in locked.warnings] == [False] * 6 + [True] + [False] * 3
    assert (
        "queue default is open to all and can still run jobs on compute-0-22" in locked.warnings[6]
    )

    locked.ok("gridmill", "down")
    assert "4 nodes" in locked.ok("gridmill", "up")
    locked.qmgr("set node compute-0-22,compute-0-23.local properties += general")
    assert hosts_used(locked, users.cyd) == OLD | NEW


def test_no_way_of_asking_gets_round_the_lock(locked, users):
    cyd = users.cyd
    held = locked.qsub("cat $PBS_NODEFILE", "-h", user=cyd)
    for asked in (
        "nodes=compute-0-22",
        "nodes=1:vision",
        "host=compute-0-23.local",
        "feature=vision",
        "nodes=3",
        "procs=9",
    ):
        for command in (["qsub"], ["qsub", "-t", "1-2"], ["qalter", held]):
            assert "feasible" in locked.refused(*command, "-l", asked, user=cyd, status=190)
    for user in (cyd, None):
        locked.refused("qmove", "vision", held, user=user, status=159)
    locked.qmgr("c q feed queue_type=r, route_destinations=vision+default, enabled=t, started=t")
    assert hosts_used(locked, cyd, "-q", "feed", "-l", "neednodes=vision") == OLD
    assert hosts_used(locked, users.ana, "-q", "feed") == NEW

    locked.ok("qstop", "default")
    locked.ok("qrls", held, user=cyd)
    assert "not among the nodes of queue default" in locked.refused(
        "qrun", "-H", "compute-0-22", held
    )
    assert locked.state(held) is State.QUEUED
    locked.ok("qrun", "-H", "compute-0-1", held)
    assert locked.output(held) == "compute-0-1.local\n"

    mine = locked.qsub("cat $PBS_NODEFILE", "-q", "vision", "-h", user=users.ana)
    locked.ok("qmove", "default", mine, user=users.ana)
    locked.ok("qstart", "default")
    locked.ok("qrls", mine, user=users.ana)
    assert locked.output(mine).strip() in OLD


@pytest.mark.extended
def test_a_rehearsal_can_be_changed_and_ended(cluster):
    def nodes():
        return {node.name: node.slots for node in cluster.client.status().nodes}

    (cluster.work / "nodes").write_bytes(b"\xef\xbb\xbf# rack 1\r\n\r\nn[08-10] NP = 2 fast\r\n")
    cluster.ok("gridmill", "up", "--nodes", "nodes")
    assert nodes() == {"n08": 2, "n09": 2, "n10": 2}
    assert "Unknown node" in cluster.refused("pbsnodes", "-o", "fast")
    (cluster.work / "nodes").write_text("n08 np=3\nn09 np=many\n")
    assert "nodes:2: 'many' is not a whole number" in cluster.refused(
        "gridmill", "up", "--nodes", "nodes"
    )
    (cluster.work / "nodes").write_text("n08 np=3\n")
    cluster.ok("gridmill", "up", "--nodes", "nodes")
    assert nodes() == {"n08": 3}
    job = cluster.qsub(cluster.gate().wait_command)
    assert "drain it first" in cluster.refused("gridmill", "up", "--slots", "1")
    cluster.client.cancel(job)
    cluster.wait_until_finished(job)
    cluster.ok("gridmill", "up", "--slots", "1")
    assert nodes() == {cluster.name: 1}
