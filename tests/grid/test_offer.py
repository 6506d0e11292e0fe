"""What a site says of itself, in a simulation."""

import pytest

from gridmill.dialects.glite import terms
from gridmill.model.limits import MIB
from gridmill.model.offer import Wait
from gridmill.scheduler.outlook import ASSUMED_SECONDS, NEVER
from gridmill.server.core.offer import describe
from harness.simulation import GB, ModelNode, Simulation

HOUR = 3600


@pytest.fixture
def world():
    return Simulation(
        ModelNode("small", 2, memory_bytes=4 * GB),
        ModelNode("large", 4, memory_bytes=16 * GB, properties=("big",)),
    )


def offer(world):
    world.settle()
    return describe(world.core, "1.0", "x86_64")


def queue(world, name="batch"):
    return next(each for each in offer(world).queues if each.name == name)


def create(world, name, attributes=""):
    world.qmgr(f"create queue {name} enabled = true, started = true, {attributes}")


@pytest.mark.parametrize(
    ("attributes", "megabytes"),
    [
        ("resources_default.mem = 500mb, resources_max.mem = 1gb", 500),
        ("resources_max.mem = 1gb", 1024),
        ("max_running = 9", 4096),
        ("resources_default.neednodes = big", 16384),
    ],
)
def test_memory_is_the_default_else_the_maximum_else_the_smallest_nodes(
    world, attributes, megabytes
):
    create(world, "work", attributes)
    sizes = {each.name: each.memory_bytes for each in offer(world).node_sets}
    assert sizes[queue(world, "work").node_set] == megabytes * MIB


def test_like_queues_share_a_node_set_and_no_cpu_is_counted_twice(world):
    create(world, "twin", "max_running = 9")
    create(world, "big", "acl_hosts = large")
    create(world, "light", "resources_default.mem = 500mb")
    found = offer(world)
    assert {each.name: (each.node_set, each.slots) for each in found.queues} == {
        "batch": ("batch", 6),
        "twin": ("batch", 6),
        "big": ("big", 4),
        "light": ("light", 6),
    }
    counted = {each.name: (each.counted_nodes, each.counted_slots) for each in found.node_sets}
    assert counted == {"batch": (1, 2), "big": (1, 4), "light": (0, 0)}


def test_jobs_are_counted_by_task_and_by_vo(world):
    world.qmgr("set server vo_groups.demo = lab+labprd, vo_groups.ops = ops")
    finished = world.submit(user="ana:lab")
    world.finish(finished)
    world.submit("nodes=1:ppn=2", user="ben:labprd")
    world.submit(user="ana:lab", array="1-10")
    world.submit(user="ana:lab", holds="u")
    world.submit(user="cyd")
    found = queue(world)
    counts = [
        (load.running_jobs, load.waiting_jobs, load.used_slots, load.free_slots)
        for load in (found.load, found.vos["demo"], found.vos["ops"])
    ]
    assert counts == [(5, 8, 6, 0), (5, 7, 6, 0), (0, 0, 0, 0)]


@pytest.mark.parametrize(
    ("attributes", "with_no_vos", "with_vos"),
    [
        ("acl_groups = lab", ["ALL"], ["VO:demo", "VO:ops"]),
        ("acl_groups = lab, acl_group_enable = true", [], ["VO:demo"]),
        ("acl_groups = '-lab,+', acl_group_enable = true", ["ALL"], ["VO:ops"]),
        ("acl_users = ana, acl_user_enable = true", [], []),
        ("resources_min.nodect = 2", ["ALL"], ["VO:demo", "VO:ops"]),
    ],
)
def test_access_rules_follow_the_queues_lists(world, attributes, with_no_vos, with_vos):
    world.qmgr(f"set queue batch {attributes}")
    assert terms.rules(queue(world)) == with_no_vos
    world.qmgr("set server vo_groups.demo = lab, vo_groups.ops = ops")
    assert terms.rules(queue(world)) == with_vos


@pytest.mark.parametrize(
    ("change", "status", "wait"),
    [
        ("set queue batch enabled = false", "Draining", Wait(0, 0)),
        ("set queue batch from_route_only = true", "Draining", Wait(0, 0)),
        ("set queue batch max_queuable = 0", "Draining", Wait(0, 0)),
        ("set queue batch resources_default.procs = 2", "Production", Wait(0, 0)),
        ("s q batch resources_default.procs=2,resources_default.gpus=1", "Production", Wait(0, 0)),
        ("set queue batch resources_default.nodes = 3", "Production", NEVER),
        ("set node small,large np = 0", "Production", NEVER),
        ("set queue batch started = false", "Queueing", NEVER),
        ("set server scheduling = false", "Queueing", NEVER),
        ("set queue batch enabled = false, started = false", "Closed", NEVER),
        ("set node small,large state = offline", "Production", NEVER),
        ("set queue batch resources_default.mem = 1tb", "Production", NEVER),
    ],
)
def test_a_queue_says_whether_it_takes_and_starts_jobs(world, change, status, wait):
    world.qmgr(change)
    found = queue(world)
    assert (terms.status(found), found.load.wait) == (status, wait)


def test_the_expected_wait_is_that_which_a_job_then_has(world):
    world.submit("walltime=1:00:00", array="1-5")
    assert (queue(world).load.free_slots, queue(world).load.wait) == (1, Wait(0, 0))
    world.submit("walltime=1:00:00", array="1-13")
    world.pass_time(600)
    expected, asked_at = queue(world).load.wait.expected_seconds, world.now
    newcomer = world.submit()
    world.now -= 600
    while newcomer not in (running := world.running()):
        world.now += HOUR
        for key in running:
            world.finish(key)
    assert expected == world.now - asked_at == 3 * HOUR - 600


def test_a_backlog_delays_only_the_queues_that_share_its_nodes(world):
    create(world, "big", "acl_hosts = large")
    create(world, "also", "acl_hosts = large")
    create(world, "little", "acl_hosts = small")
    world.submit("walltime=1:00:00", array="1-40004", queue="big")
    assert queue(world, "also").load.wait == Wait(10_001 * HOUR, 10_001 * HOUR)
    assert queue(world, "little").load.wait == Wait(0, 0)
    assert queue(world, "batch").load.wait == Wait(0, 0)


def test_a_queue_on_half_of_the_nodes_waits_for_half_of_a_backlog_on_all(world):
    create(world, "little", "acl_hosts = small")
    world.qmgr("set node large np = 2")
    world.submit("walltime=1:00:00", array="1-40")
    assert queue(world, "little").load.wait == queue(world).load.wait == Wait(10 * HOUR, 10 * HOUR)


def test_jobs_with_no_walltime_leave_the_worst_wait_unbounded(world):
    world.submit(array="1-6")
    assert queue(world).load.wait == Wait(ASSUMED_SECONDS, None)


def test_a_vo_at_its_limit_waits_while_another_does_not(world):
    world.qmgr(
        "set server vo_groups.demo = lab, vo_groups.ops = ops;"
        "set queue batch max_group_run = 2, resources_default.walltime = 1:00:00"
    )
    world.submit(user="ana:lab", array="1-6")
    demo, ops = queue(world).vos.values()
    assert (demo.free_slots, demo.wait) == (0, Wait(3 * HOUR, 3 * HOUR))
    assert (ops.free_slots, ops.wait) == (2, Wait(0, 0))


def test_a_routing_queue_has_the_nodes_of_the_queues_that_it_leads_to(world):
    create(world, "big", "acl_hosts = large")
    create(world, "door", "queue_type = route, route_destinations = big")
    door = queue(world, "door")
    assert (door.node_set, door.slots, door.load.free_slots) == ("big", 4, 4)
