"""How parallel environments, access lists and host groups bind jobs."""

import pytest

from gridmill import RefusedError
from gridmill.model.job import State
from gridmill.server.core import administration
from harness.simulation import ModelNode, Simulation


@pytest.fixture
def world():
    return Simulation(ModelNode("a", 8), ModelNode("b", 8))


def test_an_environments_slots_bind_all_its_jobs_and_no_others(world):
    running = world.submit("procs=4", environment="mpi")
    assert world.states(running) == [State.RUNNING]
    world.qmgr("set environment mpi slots = 6")
    waiting = world.submit("procs=4", environment="mpi", user="ben")
    other = world.submit("procs=4", user="ben")
    world.restart_server()
    assert world.states(waiting, other) == [State.QUEUED, State.RUNNING]
    assert "environment mpi slots = 6" in world.why(waiting).summary
    with pytest.raises(RefusedError, match="6 slots in all"):
        world.submit("procs=7", environment="mpi")
    world.qmgr("set environment mpi slots = 8")
    assert world.states(waiting) == [State.RUNNING]


@pytest.mark.parametrize("subject", ["server", "queue batch", "environment smp"])
def test_access_lists_admit_users_and_groups_and_exclusion_wins(world, subject):
    world.qmgr(
        "set server access_lists.in = '@lab,cyd', access_lists.out = ben\n"
        f"set {subject} user_lists = in, xuser_lists = out"
    )
    for user in ("ana:lab", "cyd"):
        world.submit(user=user, environment="smp")
    for user in ("ben:lab", "dan"):
        with pytest.raises(RefusedError, match="not open to"):
            world.submit(user=user, environment="smp")


def test_a_queues_environments_bind_submission_routing_and_moving(world):
    world.qmgr(
        "set queue batch environments = NONE\n"
        "create queue wide enabled = t, environments = mpi, disallowed_types = serial\n"
        "create queue any queue_type = r, enabled = t, started = t, route_destinations = batch+wide"
    )
    with pytest.raises(RefusedError, match="does not offer"):
        world.submit(environment="mpi")
    with pytest.raises(RefusedError, match="serial"):
        world.submit(queue="wide")
    jobs = [world.submit(queue="any", environment=name) for name in ("mpi", "")]
    assert [world.job(key).spec.queue for key in jobs] == ["wide", "batch"]
    with pytest.raises(RefusedError, match="does not offer"):
        world.event(administration.move, world.job(jobs[0]), "batch", "root")
    with pytest.raises(RefusedError, match="unfinished jobs"):
        world.qmgr("delete environment mpi")


def test_a_queue_follows_its_host_group_and_an_empty_one_admits_no_node(world):
    world.qmgr("set queue batch acl_hosts = @fast")
    with pytest.raises(RefusedError, match="feasible"):
        world.submit()
    world.qmgr("set node b properties = fast")
    assert world.nodes_of(world.submit()) == ["b"]


def test_a_hosts_entry_replaces_the_global_one(world):
    world.qmgr(
        "set server configuration.execd_params = 'A=1,B=2'\n"
        "set server configuration.execd_params@b = 'b=3; KEEP_ACTIVE'"
    )
    assert world.core.site.execd_params("a") == {"A": "1", "B": "2"}
    assert world.core.site.execd_params("b.example.org") == {"B": "3", "KEEP_ACTIVE": "true"}
