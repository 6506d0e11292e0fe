"""What queues admit, and routing."""

import pytest
from msgspec.structs import replace

from gridmill import Fault, RefusedError
from gridmill.model.indices import IndexSet
from gridmill.model.job import State
from gridmill.server.core import administration, control
from gridmill.server.core.admission import Submission
from harness.simulation import ModelNode, Simulation


@pytest.fixture
def world():
    return Simulation(ModelNode("a", 4), ModelNode("b", 4))


def fault_of(action, *arguments, **options):
    try:
        action(*arguments, **options)
    except RefusedError as error:
        return error.fault
    return None


@pytest.mark.parametrize(
    ("settings", "admitted"),
    [
        ("acl_users = ana", "abc"),
        ("acl_user_enable = t", ""),
        ("acl_user_enable = t, acl_users = ana+ben", "ab"),
        ("acl_user_enable = t, acl_users = -ben,+", "ac"),
        ("acl_user_enable = t, acl_users = ana@*, acl_users += ben@elsewhere", "a"),
        ("acl_group_enable = t, acl_groups = lab", "ab"),
        ("acl_group_enable = t, acl_groups = lab, acl_user_enable = t, acl_users = ben,cyd", "b"),
        (
            "acl_group_enable=t, acl_groups=lab, acl_user_enable=t, acl_users=cyd, acl_logic_or=t",
            "abc",
        ),
        ("acl_host_enable = t", "abc"),
        ("acl_host_enable = t, acl_hosts = HEAD.example.org", "abc"),
        ("acl_host_enable = t, acl_hosts = login[1-9]+*.elsewhere", ""),
    ],
)
def test_access_lists(world, settings, admitted):
    world.qmgr(f"set queue batch {settings}")
    users = ("ana:lab", "ben:lab", "cyd")
    assert "".join(user[0] for user in users if not fault_of(world.submit, user=user)) == admitted


def test_defaults_fill_in_what_is_left_out_the_queues_first(world):
    world.qmgr(
        "set server resources_default.mem = 1gb, resources_default.nodes = 2, "
        "resources_default.nodect = 1\n"
        "set queue batch resources_default.mem = 2gb, resources_max.walltime = 1:00:00"
    )
    resources = [
        dict(world.job(world.submit(asked)).resources)
        for asked in ("", "ncpus=2,mem=3gb,walltime=5")
    ]
    assert resources == [
        {"mem": "2gb", "nodes": "2", "walltime": "01:00:00"},
        {"mem": "3gb", "ncpus": "2", "walltime": "00:00:05"},
    ]


@pytest.mark.parametrize(
    ("limit", "passes", "fails"),
    [
        ("queue batch resources_max.walltime = 60", "walltime=60", "walltime=61"),
        ("server resources_max.mem = 2gb", "mem=2048mb", "ncpus=3,pmem=1gb"),
        ("queue batch resources_max.ncpus = 2", "nodes=2", "nodes=1:ppn=3"),
        ("queue batch resources_max.nodect = 1", "nodes=1:ppn=4", "nodes=a+b"),
        ("queue batch resources_max.nodes = 1:ppn=4", "nodes=a", "nodes=2"),
        ("queue batch resources_max.cput = 10:00", "", "cput=601"),
        ("queue batch resources_max.mem = 2gb, resources_default.ncpus = 4", "mem=2gb", "pmem=1gb"),
        ("queue batch resources_max.vmem = 1gb", "pvmem=1gb", "ncpus=2,pvmem=1gb"),
        ("queue batch resources_max.pmem = 1gb", "ncpus=2,mem=2gb", "mem=2gb"),
        ("queue batch resources_max.ncpus = 2, resources_default.nodes = 1:ppn=3", "", "procs=4"),
        ("queue batch resources_min.nodect = 2, resources_min.nodes = 0", "nodes=2", "procs=1"),
        ("queue batch resources_min.procct = 2", "procs=2", ""),
        ("queue batch resources_min.walltime = 60", "walltime=60", "walltime=59"),
    ],
)
def test_bounds_hold_however_the_request_is_spelt(world, limit, passes, fails):
    world.qmgr(f"set {limit}")
    assert [fault_of(world.submit, each) for each in (passes, fails)] == [None, Fault.UNSATISFIABLE]


def test_queuable_limits_count_every_unfinished_job_and_task(world):
    world.qmgr("set queue batch max_queuable = 5, max_user_queuable = 3")
    world.submit(array="1-2")
    assert fault_of(world.submit, array="1-2") is Fault.QUEUE_FULL_FOR_USER
    last = [world.submit(user=user) for user in ("ana", "ben", "ben")][-1]
    assert fault_of(world.submit, user="cyd") is Fault.QUEUE_FULL
    world.finish(last)
    assert fault_of(world.submit, user="cyd") is None


@pytest.fixture
def routed(world):
    world.qmgr(
        """
        create queue feed queue_type = route, route_destinations = short, enabled = t, started = t
        set queue feed route_destinations += onward
        create queue onward queue_type = r, route_destinations = feed+long, enabled = t, started = t
        create queue short resources_max.walltime = 60, enabled = t, started = t
        create queue long resources_min.walltime = 61, resources_max.walltime = 600
        set queue long from_route_only = t, resources_default.mem = 1gb, enabled = t, started = t
        set server default_queue = feed
        """
    )
    return world


def test_a_job_goes_to_the_first_destination_that_admits_it(routed):
    short, long = routed.submit("walltime=60"), routed.submit("walltime=61")
    assert [routed.job(key).spec.queue for key in (short, long)] == ["short", "long"]
    assert dict(routed.job(long).resources)["mem"] == "1gb"
    assert fault_of(routed.submit, "walltime=601") is Fault.NO_ROUTE
    assert fault_of(routed.submit, "walltime=61", queue="long") is Fault.QUEUE_DENIED


def test_jobs_wait_in_order_in_a_routing_queue_until_there_is_room(routed):
    routed.qmgr("set queue short max_user_queuable = 1")
    keys = [routed.submit("walltime=9") for _ in range(3)]
    assert [routed.job(key).spec.queue for key in keys] == ["short", "feed", "feed"]
    assert "each user in short may have 1 unfinished jobs" in routed.why(keys[1]).details[0]
    routed.restart_server()
    routed.finish(keys[0])
    routed.pass_time(1)
    assert routed.states(*keys[1:]) == [State.RUNNING, State.QUEUED]


def test_a_held_job_is_routed_once_it_is_released(routed):
    key = routed.submit("walltime=9", holds="u", array="1-2")
    assert routed.job(key).spec.queue == "feed"
    routed.event(control.set_holds, routed.job(key), None, "ana", remove="u")
    assert {routed.job(task).spec.queue for task in routed.running()} == {"short"}


def test_queues_that_route_to_each_other_still_deliver(routed):
    routed.qmgr(
        "set queue onward route_destinations = feed+batch; set queue feed route_destinations = "
        "onward+batch"
    )
    assert routed.job(routed.submit()).spec.queue == "batch"


def test_a_queue_of_another_server_is_not_taken_for_one_here(routed):
    routed.qmgr("set queue feed route_destinations = short@elsewhere+batch@head")
    assert routed.job(routed.submit("walltime=9")).spec.queue == "batch"


def test_an_array_is_routed_only_where_every_task_is_admitted(routed):
    def longer(job):
        spec = replace(job.spec, resources=(("walltime", "00:05:00"),))
        return Submission(job.owner, spec, job.details, job.holds)

    routed.qmgr("set queue feed route_destinations += batch")
    key = routed.submit("walltime=9", holds="u", array="1-2")
    routed.event(control.alter, routed.job(key), IndexSet.of([range(2, 3)]), "ana", longer)
    routed.event(control.set_holds, routed.job(key), None, "ana", remove="u")
    assert [routed.job(task).spec.queue for task in routed.running()] == ["batch", "batch"]


def test_a_default_is_cut_down_to_the_queues_maximum(routed):
    routed.qmgr("set server resources_default.walltime = 72:00:00")
    assert routed.job(routed.submit(queue="short")).request.walltime_seconds == 60


def test_a_moved_job_gets_its_new_queues_defaults_and_rules(routed):
    routed.qmgr("set queue batch resources_default.mem = 2gb")
    small, large = (routed.submit(each, queue="batch", holds="u") for each in ("", "walltime=61"))
    routed.event(administration.move, routed.job(small), "short", "ana")
    assert dict(routed.job(small).resources) == {"walltime": "00:01:00"}
    assert (
        fault_of(routed.event, administration.move, routed.job(large), "short", "ana")
        is Fault.UNSATISFIABLE
    )


def test_all_of_a_moved_array_is_judged_by_the_groups_that_its_owner_has_now(world):
    world.qmgr("create queue lab enabled = true, acl_group_enable = true, acl_groups = lab")
    world.qmgr("set queue lab acl_group_sloppy = true")
    array = world.job(world.submit(array="1-3", holds="u"))
    world.event(control.set_holds, array, IndexSet.of([range(2, 3)]), "ana", add="o")
    joined = replace(world.job(array.key), owner=replace(array.owner, other_groups=("lab",)))
    world.event(administration.move, joined, "lab", "ana")
    assert {(job.spec.queue, job.owner) for job in world.core.jobs} == {("lab", joined.owner)}


def test_more_memory_than_can_be_counted_is_refused_even_with_no_node_to_judge_by():
    assert fault_of(Simulation().submit, "nodes=8,pmem=4eb") is Fault.UNSATISFIABLE


def test_a_queue_or_node_that_has_jobs_cannot_be_deleted(world):
    job = world.submit("host=a")
    assert [
        fault_of(world.qmgr, each)
        for each in ("d q batch", "s q batch queue_type = r", "d n a", "d n b")
    ] == [
        Fault.QUEUE_BUSY,
        Fault.QUEUE_BUSY,
        Fault.WRONG_STATE,
        None,
    ]
    world.finish(job)
    world.qmgr("delete queue batch")
    world.restart_server()
    assert fault_of(world.submit) is Fault.NO_DEFAULT_QUEUE


def test_a_job_like_one_just_admitted_is_judged_by_the_site_as_it_is_now(world):
    world.submit("walltime=2:00:00")
    world.qmgr("set queue batch resources_max.walltime = 1:00:00")
    assert fault_of(world.submit, "walltime=2:00:00") is Fault.UNSATISFIABLE
