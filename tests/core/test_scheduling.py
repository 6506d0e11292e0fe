"""Placement, order, limits, backfill and reservations, each with the reason that `why` gives."""

from collections import Counter

import pytest
from msgspec.structs import replace

from gridmill import Fault, RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.job import Depends, State
from gridmill.model.site import Reservation
from gridmill.scheduler.promises import Promises
from gridmill.server.core import administration
from harness.simulation import GB, ModelNode, Simulation

QUEUED, RUNNING = State.QUEUED, State.RUNNING
HOUR = 3600


def one_node(slots):
    return Simulation(ModelNode("n1", slots))


def reserve(world, name, start, seconds, **fields):
    reservation = Reservation(name, world.now + start, world.now + start + seconds, **fields)
    world.event(
        administration.configure, replace(world.core.site, reservations={name: reservation})
    )


def start_order(world, count, seconds=60):
    """Let running jobs end, oldest first, and return the owners of those that start."""
    world.settle()
    for _ in range(count):
        world.pass_time(seconds)
        world.finish(min(world.running(), key=lambda key: world.job(key).run.started_at))
    return "".join(world.job(run.job).owner.name[0] for run in world.starts)


@pytest.fixture
def mixed():
    return Simulation(
        ModelNode("a", 4, 8 * GB, properties=("fast",)),
        ModelNode("b", 4, 8 * GB, properties=("fast",)),
        ModelNode("big.example.org", 8, 64 * GB, gpus=2),
    )


@pytest.mark.parametrize(
    ("resources", "slots"),
    [
        ("nodes=2:ppn=4:fast+big", {"a": 4, "b": 4, "big": 1}),
        ("nodes=2+a:ppn=2", {"a": 2, "b": 1, "big": 1}),
        ("nodes=1+1:fast+a", {"a": 1, "b": 1, "big": 1}),
        ("procs=6", {"a": 4, "b": 2}),
        ("procs=4,pmem=4gb", {"a": 2, "b": 2}),
        ("procs=5,feature=fast", {"a": 4, "b": 1}),
        ("nodes=b:ppn=3,procs=9", {"a": 4, "b": 4, "big": 4}),
        ("ncpus=5", {"big": 5}),
        ("mem=9gb", {"big": 1}),
        ("nodes=1:gpus=2", {"big": 1}),
        ("gres=gpus:1", {"big": 1}),
        ("host=b", {"b": 1}),
    ],
)
def test_a_request_is_placed_as_it_asks(mixed, resources, slots):
    shares = mixed.job(mixed.submit(resources)).run.shares
    assert {share.node.partition(".")[0]: len(share.slots) for share in shares} == slots


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ("nodes=4", "it needs 4 different nodes"),
        ("nodes=3:fast", "big.example.org: without the name or property fast"),
        ("ncpus=9", "it needs 9 slots, with at most 8 in all"),
        ("nodes=1:fast,mem=9gb", "a, b: it needs 9gb of memory, with at most 8gb in all"),
        ("gpus=3", "it needs 3 GPUs, with at most 2 in all"),
        ("procs=17", "it needs 17 slots"),
    ],
)
def test_a_request_that_can_never_fit_is_refused_with_the_reason(mixed, resources, words):
    with pytest.raises(RefusedError, match=words):
        mixed.submit(resources)


def test_an_exclusive_job_gets_an_empty_node_and_keeps_it_to_itself(mixed):
    keys = [mixed.submit(), mixed.submit("naccesspolicy=singlejob"), mixed.submit("host=b")]
    assert [mixed.nodes_of(key) for key in keys[:2]] == [["a"], ["b"]]
    assert mixed.states(keys[2]) == [QUEUED]


def test_no_gpu_is_given_twice(mixed):
    keys = [mixed.submit("gpus=1") for _ in range(3)]
    assert [mixed.job(key).run and mixed.job(key).run.shares[0].gpus for key in keys] == [
        (0,),
        (1,),
        None,
    ]


def test_licences_are_counted_across_nodes(mixed):
    mixed.qmgr("set server resources_available.matlab = 3")
    holder, waiter = mixed.submit("matlab=2,host=a"), mixed.submit("software=matlab+2,host=b")
    assert mixed.why(waiter).summary == "other jobs hold what it needs of matlab"
    assert "in its way: 1.head" in mixed.why(waiter).details
    with pytest.raises(RefusedError, match="it needs 4 of matlab"):
        mixed.submit("gres=matlab:4")
    mixed.finish(holder)
    assert mixed.states(waiter) == [RUNNING]


def test_one_user_can_fill_an_idle_cluster_and_a_busy_one_is_shared_evenly():
    world = one_node(6)
    world.submit(array="1-100", user="ana")
    assert len(world.running()) == 6
    for user in ("ben", "cyd"):
        for _ in range(30):
            world.submit(user=user)
    start_order(world, 12)
    assert Counter(world.job(key).owner.name for key in world.running()) == {
        "ana": 2,
        "ben": 2,
        "cyd": 2,
    }


def test_on_one_slot_users_take_turns_by_what_they_have_used():
    world = one_node(1)
    for user in ("ana", "ben"):
        world.submit(array="1-9", user=user)
    assert start_order(world, 5) == "ababab"


@pytest.mark.parametrize(
    ("settings", "order"),
    [
        ("set server user_priority.cyd = 5", "acccbb"),
        ("set server group_priority.DEFAULT = 9, group_priority.lab = 0", "accaca"),
        ("set server priority_weight.queuetime = 1", "aaabbb"),
        (
            "set server priority_weight.proc = 1, priority_weight.res = 0, user_priority.ben = 1",
            "abbbcc",
        ),
    ],
)
def test_priority_goes_by_the_weights(settings, order):
    world = one_node(1)
    world.qmgr(settings)
    for user in ("ana", "ben:lab", "cyd"):
        world.submit(array="1-3", user=user)
        world.pass_time(1)
    assert start_order(world, 5) == order


def test_a_queues_priority_counts_with_no_other_setting():
    world = one_node(1)
    world.qmgr("create queue urgent Priority = 10, enabled = t, started = t")
    world.submit(array="1-3", user="ben")
    world.submit(array="1-3", user="ana", queue="urgent")
    assert start_order(world, 4) == "baaab"


def test_by_the_expansion_factor_a_short_job_overtakes():
    world = one_node(1)
    world.qmgr("set server priority_weight.xfactor = 1")
    blocker, long = world.submit(), world.submit("walltime=100:00:00")
    world.pass_time(HOUR)
    short = world.submit("walltime=60")
    world.pass_time(120)
    world.finish(blocker)
    assert world.states(long, short) == [QUEUED, RUNNING]


def test_fair_share_steers_usage_to_its_targets():
    world = one_node(1)
    world.qmgr(
        "set server priority_weight.fsuser = 1, user_fairshare_target.ana = 75, "
        "user_fairshare_target.DEFAULT = 25"
    )
    for user in ("ana", "ben"):
        world.submit(array="1-99", user=user)
    assert start_order(world, 39).count("a") == 30


def test_old_usage_decays_and_is_forgotten():
    world = one_node(2)
    world.qmgr(
        "set server fairshare_interval = 1:00:00, fairshare_depth = 3, fairshare_decay = 0.5"
    )
    job = world.submit("ncpus=2")
    world.pass_time(400)
    ledger = world.core.scheduler.ledger
    assert ledger.usage(("user", "ana"), world.now) == 800
    world.finish(job)
    assert [ledger.usage(("user", "ana"), world.now + hours * HOUR) for hours in range(4)] == [
        800,
        400,
        200,
        0,
    ]


@pytest.mark.parametrize(
    ("setting", "running"),
    [
        ("server max_running = 3", 3),
        ("queue batch max_running = 1", 1),
        ("server max_user_run = 2", 6),
        ("queue batch max_group_run = 2", 4),
        ("queue batch max_slots = 5", 2),
        ("server user_max_slots.DEFAULT = 3", 3),
        ("server group_max_jobs.lab = 1", 5),
        ("server max_slot_limit = 1", 3),
    ],
)
def test_running_limits_hold_and_are_named(setting, running):
    world = one_node(64)
    world.qmgr(f"set {setting}")
    keys = [
        world.submit("ncpus=2", array="1-4", user=user) for user in ("ana:lab", "ben:lab", "cyd")
    ]
    assert len(world.running()) == running
    reason = "as many tasks as it may" if "slot_limit" in setting else f"at the limit {setting}"
    assert reason in world.why(keys[1]).summary


def test_past_a_soft_limit_a_user_gets_only_what_no_one_else_wants():
    world = one_node(3)
    world.qmgr("set server user_max_jobs.ana = 1,9, user_priority.ana = 100")
    for user in ("ana", "ben"):
        world.submit(array="1-9", user=user)
    assert start_order(world, 3) == "aaabba"


def test_a_short_job_fills_the_gap_and_a_long_one_does_not():
    world = one_node(4)
    first = world.submit("ncpus=3,walltime=1:00:00")
    wide, long, short = (
        world.submit(each) for each in ("ncpus=4", "walltime=1:00:01", "walltime=1:00:00")
    )
    assert world.states(wide, long, short) == [QUEUED, QUEUED, RUNNING]
    assert world.why(wide).expected_start == world.now + HOUR
    world.finish(short)
    reason = world.why(long)
    assert reason.summary.startswith("it would delay job 2.head, which goes first")
    assert "walltime under 01:00:00" in reason.remedy
    world.finish(first)
    assert world.states(wide, long) == [RUNNING, QUEUED]


def test_a_long_job_may_have_what_the_promised_job_will_not_need():
    world = one_node(4)
    world.submit("ncpus=2,walltime=1:00:00")
    world.submit("ncpus=3")
    assert world.states(world.submit(), world.submit()) == [RUNNING, QUEUED]


def test_a_promise_covers_licences():
    world = one_node(8)
    world.qmgr("set server resources_available.lic = 2")
    world.submit("lic=1,walltime=60")
    world.submit("lic=2")
    assert world.states(world.submit("lic=1"), world.submit()) == [QUEUED, RUNNING]


@pytest.mark.parametrize("walltime", ["", ",walltime=600"])
def test_a_wide_job_does_not_starve_behind_streams_of_narrow_ones(walltime):
    world = one_node(4)
    for user in ("ana", "ben"):
        world.submit("ncpus=1" + walltime, array="1-1000", user=user)
    wide = world.submit("ncpus=4", user="cyd")
    start_order(world, 5, seconds=100)
    assert world.states(wide) == [RUNNING]


def ends_until_running(world, key, most):
    """Let the oldest job of the streams end, again and again. Return how often it took."""
    for ends in range(most):
        if world.states(key) == [RUNNING]:
            return ends
        world.pass_time(10)
        tasks = [each for each in world.running() if each.task >= 0]
        world.finish(min(tasks, key=lambda each: world.job(each).run.started_at))
    return most


@pytest.mark.parametrize("has_running_job", [False, True])
def test_nor_does_it_starve_because_its_owner_has_used_more(has_running_job):
    world = one_node(8)
    yesterday = world.submit("ncpus=8", user="ben")
    world.pass_time(24 * HOUR)
    world.finish(yesterday)
    if has_running_job:
        world.submit(user="ben")
    for user in "cdefghij"[: 4 if has_running_job else 8]:
        world.submit("walltime=100", array="1-1000", user=user)
    assert ends_until_running(world, world.submit("ncpus=4", user="ben"), 100) < 40


@pytest.mark.parametrize(
    "limit", ["queue batch max_slots = 8", "server group_max_slots.DEFAULT = 8"]
)
def test_nor_does_it_starve_under_a_limit_on_slots(limit):
    world = one_node(64)
    world.qmgr(f"set {limit}")
    narrow = world.submit("walltime=100", array="1-1000")
    wide = world.submit("procs=4", user="ben")
    assert ends_until_running(world, wide, 2) == 2
    assert "the rest is kept for job 2.head" in world.why(narrow).details
    assert ends_until_running(world, wide, 100) == 2


def test_room_under_a_limit_is_kept_for_a_job_in_another_queue():
    world = one_node(64)
    world.qmgr("set server user_max_slots.DEFAULT = 8")
    world.qmgr("create queue urgent Priority = 10, enabled = t, started = t")
    narrow = world.submit("walltime=100", array="1-1000")
    wide = world.submit("procs=4", queue="urgent")
    assert ends_until_running(world, wide, 2) == 2
    assert "the rest is kept for job 2.head" in world.why(narrow).details
    assert world.states(world.submit(user="ben")) == [RUNNING]
    assert ends_until_running(world, wide, 100) == 2


def test_no_room_is_kept_for_a_job_that_could_not_use_it():
    world = Simulation(ModelNode("a", 4), ModelNode("b", 4))
    world.qmgr("set server user_max_slots.DEFAULT = 4; set node b state = offline")
    world.qmgr("create queue stopped Priority = 10, enabled = t")
    world.submit()
    world.submit("ncpus=4", queue="stopped")
    world.submit("host=b,ncpus=4")
    world.submit("procs=5")
    assert world.states(world.submit()) == [RUNNING]


def test_a_job_promised_a_distant_start_does_not_use_up_a_limit_meanwhile():
    world = one_node(4)
    world.qmgr("set server max_user_run = 1")
    reserve(world, "upgrade", 24 * HOUR, HOUR)
    world.submit("walltime=48:00:00")
    assert world.states(world.submit("walltime=60")) == [RUNNING]


def test_a_promise_outlasts_the_backfilled_job_that_fills_its_owners_limit():
    world = one_node(4)
    world.qmgr("set server max_user_run = 1, priority_weight.queuetime = 1")
    world.submit("ncpus=2,walltime=600", user="cyd")
    world.submit("ncpus=4")
    short = world.submit("walltime=60")
    world.pass_time(1)
    assert world.states(short, world.submit(user="ben")) == [RUNNING, QUEUED]


def promised_job_over_its_owners_limit():
    """Its nodes have come free early, but a job that passed it has its limit for 600 seconds."""
    world = one_node(4)
    world.qmgr("set server user_max_slots.ana = 3, priority_weight.queuetime = 1")
    blocker = world.submit("ncpus=2,walltime=1000", user="cyd")
    wide = world.submit("ncpus=3,walltime=1000")
    world.pass_time(1)
    passer = world.submit("walltime=600")
    world.finish(blocker)
    assert world.states(wide, passer) == [QUEUED, RUNNING]
    return world, wide, passer


def test_a_promise_is_for_when_the_limit_has_room_too():
    world, wide, passer = promised_job_over_its_owners_limit()
    long, short = (world.submit(f"ncpus=3,walltime={each}", user="ben") for each in (601, 600))
    assert world.states(long, short) == [QUEUED, RUNNING]
    world.pass_time(600)
    world.finish(short)
    world.finish(passer)
    assert world.states(wide, long) == [RUNNING, QUEUED]


def test_a_promise_lapses_if_more_than_backfilled_jobs_fill_the_limit():
    world, _, _ = promised_job_over_its_owners_limit()
    world.qmgr("create queue urgent Priority = 1000, enabled = t, started = t")
    world.submit("walltime=5000", queue="urgent")
    assert world.states(world.submit("ncpus=2,walltime=9000", user="ben")) == [RUNNING]


def test_why_names_the_promise_that_is_really_in_the_way():
    world = Simulation(ModelNode("a", 2, properties=("x",)), ModelNode("b", 2, properties=("y",)))
    for queue, seconds in (("x", 100), ("y", 5000)):
        world.qmgr(f"c q {queue} resources_default.neednodes={queue}, enabled=t, started=t")
        world.submit(f"walltime={seconds}", queue=queue)
        world.submit("ncpus=2", queue=queue)
    reason = world.why(world.submit(queue="y"))
    assert reason.summary.startswith("it would delay job 4.head")
    assert "under 01:23:20" in reason.remedy


def test_why_offers_a_shorter_walltime_only_if_that_would_help():
    world = one_node(1)
    world.submit("walltime=100")
    reserve(world, "upgrade", 1000, 1000)
    assert world.why(world.submit()).remedy == ""


def test_a_gang_waits_while_any_members_queue_is_stopped():
    world = one_node(2)
    world.qmgr("create queue stopped enabled = true")
    leader = world.submit(depends=Depends(gang_size=1))
    world.submit(depends=Depends(gang_leader=leader), queue="stopped")
    assert (world.running(), "stopped queue" in world.why(leader).summary) == ([], True)


def test_a_reservation_is_its_holders_whoever_waits_for_its_end():
    world = one_node(2)
    reserve(world, "course", 0, HOUR, users=("cyd",))
    world.submit("ncpus=2")
    assert world.states(world.submit(user="cyd")) == [RUNNING]


def test_jobs_that_cannot_run_are_looked_at_once():
    world = Simulation(ModelNode("a", 1), ModelNode("b", 1))
    world.qmgr("set node a state = offline")
    for seconds in range(1, 300):
        world.submit(f"host=a,walltime={seconds}")
    work = world.core.scheduler.pool.work
    world.pass_time(1)
    assert world.core.scheduler.pool.work == work


def test_each_queue_has_its_own_promise():
    world = Simulation(ModelNode("a", 1, properties=("x",)), ModelNode("b", 2, properties=("y",)))
    world.qmgr("c q top Priority=9, resources_default.neednodes=x, enabled=t, started=t")
    world.submit(array="1-9", queue="top")
    world.submit("host=b")
    world.submit("host=b,ncpus=2")
    assert world.states(world.submit("host=b")) == [QUEUED]


def test_jobs_that_cannot_run_do_not_keep_back_those_that_can():
    world = Simulation(ModelNode("a", 4), ModelNode("b", 1))
    world.qmgr("set node a state = offline")
    stuck = world.submit("ncpus=4")
    assert world.states(stuck, world.submit()) == [QUEUED, RUNNING]
    reason = world.why(stuck)
    assert (reason.summary, reason.expected_start) == (
        "nodes that it needs are down or offline",
        None,
    )
    assert "a: offline" in reason.details


@pytest.mark.parametrize(("seconds", "state"), [(HOUR - 60, RUNNING), (HOUR - 59, QUEUED)])
def test_a_job_passes_only_if_its_notify_time_would_be_over_too(seconds, state):
    world = one_node(2)
    world.submit("walltime=1:00:00")
    world.submit("ncpus=2")
    assert world.states(world.submit(f"walltime={seconds}", notify=True)) == [state]


def test_a_start_is_foreseen_after_the_notify_time_of_the_job_in_its_way():
    world = one_node(1)
    first = world.submit("walltime=100", notify=True)
    second = world.submit()
    assert world.why(second).expected_start == world.now + 160
    world.qmgr("set queue batch notify = 5")
    world.finish(first)
    assert world.states(second) == [RUNNING]


def test_with_backfill_off_no_job_passes():
    world = one_node(2)
    world.qmgr("set server backfill = false")
    world.submit("walltime=1:00:00")
    world.submit("ncpus=2")
    assert world.states(world.submit("walltime=1")) == [QUEUED]


def test_the_expected_start_counts_the_jobs_ahead():
    world = one_node(2)
    keys = [world.submit("walltime=1:00:00") for _ in range(7)]
    assert [(world.why(key).expected_start - world.now) / HOUR for key in keys[2:]] == [
        1,
        1,
        2,
        2,
        3,
    ]


def test_maintenance_keeps_off_whatever_would_run_into_it():
    world = one_node(4)
    reserve(world, "upgrade", HOUR, HOUR)
    fits, overlaps, endless = (
        world.submit(each) for each in ("walltime=1:00:00", "walltime=1:00:01", "")
    )
    assert world.states(fits, overlaps, endless) == [RUNNING, QUEUED, QUEUED]
    reason = world.why(overlaps)
    assert reason.summary.startswith("it would run into the reservation upgrade")
    assert reason.expected_start == world.now + 2 * HOUR
    world.finish(fits)
    world.pass_time(2 * HOUR - 1)
    assert "the reservation upgrade has its nodes until" in world.why(endless).summary
    world.pass_time(1)
    assert (world.states(overlaps, endless), world.core.site.reservations) == (
        [RUNNING, RUNNING],
        {},
    )


def test_a_groups_reservation_is_for_that_group_alone():
    world = Simulation(ModelNode("a", 1), ModelNode("b", 1))
    reserve(world, "course", 0, HOUR, nodes=("a",), groups=("lab",))
    others = [world.submit(user="ben") for _ in range(2)]
    member = world.submit(user="ana:lab")
    assert [world.nodes_of(others[0]), world.states(others[1]), world.nodes_of(member)] == [
        ["b"],
        [QUEUED],
        ["a"],
    ]


def test_qorder_swaps_and_qrun_jumps_the_queue_but_not_the_nodes_size():
    world = one_node(2)
    world.qmgr("set server max_running = 1")
    first, second, third, wide = *(world.submit() for _ in range(3)), world.submit("ncpus=2")
    world.event(administration.swap, world.job(second), world.job(third), "root")
    world.finish(first)
    assert world.running() == [third]
    with pytest.raises(RefusedError, match="it needs 2 slots, with at most 1 free") as caught:
        world.event(administration.run_now, world.job(wide), None, "root")
    assert caught.value.fault is Fault.UNAVAILABLE
    world.event(administration.run_now, world.job(second), "n1", "root")
    assert world.running() == [second, third]


def test_a_burst_is_started_in_several_passes():
    world = one_node(1000)
    world.submit(array="1-2000")
    assert world.running() == [JobKey(1, index) for index in range(1, 1001)]


def test_jobs_that_wait_for_a_busy_node_cost_a_pass_no_look_for_each_walltime(monkeypatch):
    world, glance, looks = (
        Simulation(ModelNode("busy", 1), ModelNode("free", 1)),
        Promises.glance,
        [],
    )
    for seconds in range(HOUR, HOUR + 50):
        world.submit(f"nodes=busy,walltime={seconds}")
    monkeypatch.setattr(Promises, "glance", lambda *each: looks.append(each) or glance(*each))
    assert world.job(world.submit()).state is RUNNING
    assert len(looks) < 10
