"""What a site says of itself, in a simulation."""

import pytest

from grid.support import ads, matching, snapshot
from gridmill.dialects.glite import glue1, glue2, terms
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


def node_set(world, name):
    return next(each for each in offer(world).node_sets if each.name == queue(world, name).node_set)


def create(world, name, attributes=""):
    world.qmgr(f"create queue {name} enabled = true, started = true, {attributes}")


@pytest.mark.parametrize(
    ("attributes", "megabytes"),
    [
        ("resources_default.mem = 500mb, resources_max.mem = 1gb", 500),
        ("resources_max.mem = 1gb", 1024),
        ("resources_default.mem = 2gb, resources_max.mem = 1gb", 1024),
        ("resources_default.pmem = 300mb", 300),
        ("resources_default.mem = 1tb", 16384),
        ("resources_max.mem = 1tb, acl_hosts = small", 4096),
        ("max_running = 9", 4096),
        ("resources_default.neednodes = big", 16384),
    ],
)
def test_memory_is_the_default_else_the_maximum_else_the_smallest_nodes(
    world, attributes, megabytes
):
    create(world, "work", attributes)
    assert node_set(world, "work").memory_bytes == megabytes * MIB


def test_the_servers_default_memory_is_cut_down_to_the_queues_maximum(world):
    world.qmgr("set server resources_default.mem = 2gb; set queue batch resources_max.mem = 1gb")
    assert node_set(world, "batch").memory_bytes == 1024 * MIB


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


def test_a_routing_queue_promises_only_what_every_destination_gives(world):
    create(world, "a", "resources_default.mem = 1gb, resources_max.walltime = 1:00:00")
    create(world, "b", "resources_default.mem = 2gb, resources_max.walltime = 3:00:00")
    create(world, "door", "queue_type = route, route_destinations = a+b")
    world.qmgr("set queue a software_tags = both+one; set queue b software_tags = both")

    def promise():
        door, nodes = queue(world, "door"), node_set(world, "door")
        hours = door.default_walltime_seconds // HOUR, door.max_walltime_seconds // HOUR
        return nodes.memory_bytes // MIB, hours, nodes.software_tags

    assert promise() == (1024, (1, 3), ("both",))
    world.qmgr("set queue a enabled = false")
    assert promise() == (2048, (3, 3), ("both",))
    world.qmgr("set queue door resources_max.mem = 500mb, resources_max.walltime = 2:00:00")
    assert promise() == (500, (2, 2), ("both",))


@pytest.mark.parametrize(
    "change",
    [
        "batch enabled = false",
        "batch started = false",
        "batch max_queuable = 0",
        "hall enabled = false",
        "hall started = false",
        "hall route_destinations = batch@elsewhere",
    ],
)
def test_a_routing_queue_whose_jobs_can_get_nowhere_is_not_in_production(world, change):
    create(world, "hall", "queue_type = route, route_destinations = batch")
    create(world, "door", "queue_type = route, route_destinations = hall")
    assert terms.status(queue(world, "door")) == "Production"
    world.qmgr(f"set queue {change}")
    door = queue(world, "door")
    assert (terms.status(door), door.load.free_slots, door.load.wait) == ("Queueing", 0, NEVER)


@pytest.mark.parametrize(("users", "rules"), [("ana", []), ("'-ana,+'", ["VO:demo"])])
def test_access_rules_follow_the_servers_list_of_users(world, users, rules):
    world.qmgr(f"set server vo_groups.demo = lab, acl_users = {users}, acl_user_enable = true")
    assert terms.rules(queue(world)) == rules


@pytest.mark.parametrize("schema", [glue1, glue2])
@pytest.mark.parametrize("users", [("ana:lab", "ana:lab"), ("ana:lab", "ben:ops"), ("cyd", "cyd")])
def test_a_full_queue_matches_for_no_vo_whoever_filled_it(world, schema, users):
    world.qmgr("set server vo_groups.demo = lab, vo_groups.ops = ops; s q batch max_queuable = 2")
    counts = []
    for user in users:
        world.submit(user=user)
        grid = snapshot(schema.ldif(offer(world)))
        counts.append([len(matching(grid, vo=vo)) for vo in ("demo", "ops", None)])
    assert counts == [[1, 1, 1], [0, 0, 0]]


@pytest.mark.parametrize("schema", [glue1, glue2])
@pytest.mark.parametrize("second", ["h:2120/jobmanager-pbs-", "h:2119/jobmanager-lcgpbs-"])
def test_two_sites_on_one_host_keep_their_own_memory(world, schema, second):
    texts = []
    for prefix, size in (("h:2119/jobmanager-pbs-", "1gb"), (second, "2gb")):
        world.qmgr(f"set server ce_prefix = {prefix}, resources_default.mem = {size}")
        texts.append(schema.ldif(offer(world)))
    sizes = {ad["ceid"]: ad["gluehostmainmemoryramsize"] for ad in ads(snapshot(*texts))}
    assert sizes == {"h:2119/jobmanager-pbs-batch": 1024, f"{second}batch": 2048}


@pytest.mark.parametrize("schema", [glue1, glue2])
def test_a_walltime_of_seconds_is_not_taken_for_no_limit(world, schema):
    world.qmgr("set queue batch resources_max.walltime = 30")
    [ad] = ads(snapshot(schema.ldif(offer(world))))
    assert ad["gluecepolicymaxwallclocktime"] == 1
