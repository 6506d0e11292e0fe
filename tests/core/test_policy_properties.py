"""Seeded random sites and workloads, judged by rules that are written out again here."""

import random
from collections import Counter
from contextlib import suppress
from itertools import permutations, product
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gridmill import RefusedError
from gridmill.dialects.torque.values import parse_resources
from gridmill.model.indices import IndexSet
from gridmill.model.job import WAITING, State
from gridmill.model.record import Happening
from gridmill.model.resources import merged
from gridmill.model.site import Reservation
from gridmill.scheduler.amounts import Amount
from gridmill.scheduler.limits import Limits
from gridmill.scheduler.order import Order
from gridmill.scheduler.parties import party_of, scopes_of
from gridmill.scheduler.passes import Pass
from gridmill.scheduler.prospects import is_held_back, is_hopeless
from gridmill.scheduler.views import Empty, Spare
from gridmill.server.core import administration, control
from gridmill.server.core.admission import Submission
from gridmill.server.core.explain import Explainer
from harness.simulation import GB, ModelNode, Simulation

SITE = """
delete queue batch
create queue open resources_default.neednodes = general, max_user_run = 4
create queue lab acl_hosts = n3+n4, acl_users = ana, acl_user_enable = true
create queue big resources_default.neednodes = general, acl_hosts = n[1-3], max_running = 2
set queue big resources_max.ncpus = 4
create queue feed queue_type = route, route_destinations = lab+big
set queue @default enabled = true, started = true
set server resources_available.lic = 3
"""
NODES_OF = {"open": {"n0", "n1", "n2"}, "lab": {"n3", "n4"}, "big": {"n1", "n2"}}
QUEUES = [*NODES_OF, "feed"]
REQUESTS = [
    *[
        "",
        "",
        "ncpus=2",
        "ncpus=4",
        "nodes=2:ppn=2",
        "nodes=2:ppn=4",
        "nodes=3",
        "procs=6",
        "mem=5gb",
    ],
    *["lic=2", "naccesspolicy=singlejob", "nodes=n1:ppn=3+1"],
    *["host=n4", "nodes=1:vision", "neednodes=vision", "feature=general", "nodes=n0+n3"],
    *["select=3:ncpus=3", "select=2:mem=3gb+1:ncpus=3", "select=2:ncpus=2,place=pack:excl"],
    *["select=2,place=excl", "select=1:host=n1+1:vision=true", "procs=5,place=scatter"],
]


def new_world():
    world = Simulation(
        *(
            ModelNode(f"n{n}", 4, 8 * GB, properties=("general" if n < 3 else "vision",))
            for n in range(5)
        )
    )
    world.qmgr(SITE)
    return world


def submit_some(world, chance, queues=QUEUES):
    with suppress(RefusedError):
        world.submit(
            f"{chance.choice(REQUESTS)},walltime={chance.choice([10, 50, 200, 1000])}",
            user=chance.choice(["ana", "ben", "cyd"]),
            queue=chance.choice(queues),
            array=chance.choice([None, None, None, "1-4"]),
            holds="u" * (len(queues) > 1 and chance.random() < 0.2),
        )


def running_jobs(world):
    return [world.job(key) for key in world.running()]


def end_of(job):
    return job.run.started_at + job.request.walltime_seconds


def let_a_job_end(world, chance):
    """No job outlives its walltime, and many end early."""
    if running := running_jobs(world):
        due = min(running, key=end_of)
        early = chance.random() < 0.5
        world.now += (end_of(due) - world.now) // (chance.choice([2, 4, 1000]) if early else 1)
        world.finish((chance.choice(running) if early else due).key)


@pytest.mark.parametrize("seed", range(25))
def test_no_job_is_ever_placed_against_its_queues_rules(seed):
    chance, world = random.Random(seed), new_world()
    closed = Reservation("course", world.now + 300, world.now + 900, ("n0", "n3"), users=("cyd",))
    world.event(administration.configure, replace(world.core.site, reservations={"course": closed}))
    by_hand = set()

    def change(job):
        spec = replace(
            job.spec,
            resources=merged(job.spec.resources, parse_resources(chance.choice(REQUESTS), ["lic"])),
        )
        return Submission(job.owner, spec, job.details, job.holds)

    for _ in range(150):
        waiting = [job for job in world.core.jobs if job.state in WAITING]
        job, step = waiting and chance.choice(waiting), chance.randrange(10)
        with suppress(RefusedError):
            if step < 4 or not job:
                submit_some(world, chance)
            elif step == 4:
                world.event(administration.move, job, chance.choice(QUEUES), "root")
            elif step == 5:
                tasks = job.array and chance.choice([None, IndexSet.of([range(2, 4)])])
                world.event(control.alter, job, tasks, "ana", change)
                world.event(control.set_holds, world.job(job.key), None, "ana", remove="u")
            elif step == 6 and chance.random() < 0.3:
                world.event(administration.run_now, job, chance.choice([None, "n0", "n4"]), "root")
                by_hand.add(job.key.number)
            elif step == 6:
                world.restart_server()
            else:
                let_a_job_end(world, chance)
        jobs = running_jobs(world)
        scheduled = [job for job in jobs if job.key.number not in by_hand]
        assert sum(dict(job.request.countables).get("lic", 0) for job in jobs) <= 3
        assert sum(job.spec.queue == "big" for job in scheduled) <= 2
        assert (
            max(
                Counter(job.owner for job in scheduled if job.spec.queue == "open").values(),
                default=0,
            )
            <= 4
        )

    starts = [record.job for record in world.records if record.happening is Happening.STARTED]
    assert len(starts) > 10
    for job in starts:
        nodes = {share.node for share in job.run.shares}
        assert nodes <= NODES_OF[job.spec.queue]
        assert job.spec.queue != "big" or job.request.slots <= 4
        assert job.spec.queue != "lab" or job.owner.name == "ana"
        overlaps = job.run.started_at < closed.end and end_of(job) > closed.start
        if overlaps and nodes & set(closed.nodes):
            assert job.owner.name == "cyd" or job.key.number in by_hand


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.extended
def test_backfill_never_delays_the_first_waiting_job(seed):
    """The latest time by which it is sure to start, worked out by brute force, never grows."""
    chance, world = random.Random(seed), new_world()
    world.qmgr("set server priority_weight.queuetime = 1; unset queue open max_user_run")
    deadlines, backfilled = {}, 0
    for _ in range(200):
        if chance.random() < 0.6 and all(
            end_of(job) > world.now + 1 for job in running_jobs(world)
        ):
            world.now += 1  # So that no two jobs have waited equally long.
            submit_some(world, chance, ["open"])
        else:
            let_a_job_end(world, chance)
        world.settle()
        waiting = [
            job
            for job in world.core.jobs
            if job.state is State.QUEUED and (not job.array or job.array.pending)
        ]
        if first := min(waiting, key=lambda job: job.key, default=None):
            task = (first.key.number, first.array.pending.first if first.array else -1)
            bound = start_if_nothing_else_starts(world, first)
            assert bound <= deadlines.setdefault(task, bound), "a later job has put its start off"
            deadlines[task] = bound
            assert (
                Pass.with_promises(world.core.scheduler, world.now).promises.of_queue["open"].time
                == bound
            )
            backfilled += any(job.key.number > first.key.number for job in running_jobs(world))
    assert backfilled
    for record in world.records:
        if record.happening is Happening.STARTED and record.job.key in deadlines:
            assert record.at <= deadlines[record.job.key]


SETTINGS = [
    "set queue open max_slots = 8",
    "set server user_max_slots.DEFAULT = 6,8",
    "set server group_max_jobs.DEFAULT = 5",
    "set server max_user_run = 1",
    "set server priority_weight.queuetime = 1, priority_weight.xfactor = 5",
    "set server priority_weight.fsuser = 9, user_fairshare_target.DEFAULT = 30",
    "set queue lab Priority = 5",
    "set server backfill = false",
    "set node n1 state = offline",
]


@pytest.mark.parametrize("seed", range(25))
def test_every_wait_has_a_reason_and_an_end(seed):
    chance, world = random.Random(seed), new_world()
    for step in range(120):
        if step % 20 == 0:
            world.qmgr(chance.choice(SETTINGS))
        if step == 30:
            course = Reservation("course", world.now + 100, world.now + 700, ("n0", "n3"), ("cyd",))
            world.event(
                administration.configure, replace(world.core.site, reservations={"course": course})
            )
        submit_some(world, chance) if chance.random() < 0.6 else let_a_job_end(world, chance)
        world.pass_time(0)
        explainer = Explainer(world.core, lambda _: True)
        for job in chance.sample(jobs := list(world.core.jobs), min(len(jobs), 6)):
            assert "about to" not in explainer.explain(job).summary, job
    world.qmgr("set node n1 state = free")
    world.pass_time(1000)
    while world.running():
        let_a_job_end(world, chance)
    for job in world.core.jobs:
        assert job.outcome or job.holds or "can never run" in world.why(job.key).remedy, job


@pytest.mark.parametrize("seed", range(10))
def test_a_glance_tells_what_a_search_for_nodes_would(seed):
    chance, world, answers = random.Random(seed), new_world(), set()
    for step in range(100):
        if step % 25 == 0:
            world.qmgr(chance.choice(SETTINGS))
        submit_some(world, chance) if chance.random() < 0.7 else let_a_job_end(world, chance)
        scheduler = world.core.scheduler
        promises = Pass.with_promises(scheduler, world.now).promises
        promised = [promise.gang[0] for promise in promises.of_queue.values()]
        if chance.random() < 0.5:
            scheduler.standings.protected.clear()
        for job in world.core.jobs:
            if job.spec.queue in NODES_OF and job not in promised:
                protected = dict(scheduler.standings.protected)
                answer = promises.glance(job.spec.queue, scheduler.backlog.entry_of(job)[0])
                fits = promises.fit([job]) is not None
                assert answer is None or (fits, scheduler.standings.protected) == (
                    answer,
                    protected,
                )
                answers.add(answer)
    assert answers == {True, False, None}


@pytest.mark.parametrize("seed", range(5))
def test_what_the_pool_remembers_is_what_its_nodes_say(seed, monkeypatch):
    """Needs are asked about at odd times, some so seldom that the log of changes has moved on."""
    monkeypatch.setattr("gridmill.scheduler.pool._SHORTEST_LOG", 8)
    chance, world = random.Random(seed), new_world()
    pool = world.core.scheduler.pool
    needs = [Amount(slots, 0, size * GB, slots == 3) for slots in range(1, 5) for size in (0, 5)]
    for _ in range(150):
        submit_some(world, chance) if chance.random() < 0.6 else let_a_job_end(world, chance)
        for need in chance.choices(needs, k=3):
            covering = [load for load in pool.by_position if load.free.covers(need)]
            assert list(pool.loads_in(pool.covering(need))) == covering
            assert pool.ready_times(need) == [load.ready_at(need) for load in pool.by_position]


@pytest.mark.parametrize("seed", range(5))
def test_what_is_spare_lacks_what_its_nodes_lack(seed):
    chance, pool, spare = random.Random(seed), new_world().core.scheduler.pool, Spare()
    needs = [Amount(slots, 0, size * GB, False) for slots in (1, 2, 3) for size in (0, 3)]
    for _ in range(12):
        spare.set_aside(Empty(pool), {chance.choice(pool.by_position): chance.choice(needs)}, ())
        for need in needs:
            short = {load for load, left in spare.nodes.items() if not left.covers(need)}
            assert set(pool.loads_in(spare.lacking(need))) == short


def worlds_under_limits(seed):
    """Yield a busy cluster with several limits on slots, after each of many events."""
    chance, world = random.Random(seed), new_world()
    world.qmgr("set queue open max_slots = 6; set server user_max_slots.DEFAULT = 3,4")
    for step in range(80):
        if step in (40, 55, 70):
            world.qmgr(chance.choice(SETTINGS))
        submit_some(world, chance) if chance.random() < 0.75 else let_a_job_end(world, chance)
        yield world


def running_under(world, limit, time=-inf):
    jobs = [job for job in running_jobs(world) if end_of(job) > time]
    jobs = [job for job in jobs if limit.scope in scopes_of(party_of(job))]
    return sum(job.request.slots for job in jobs) if limit.of_slots else len(jobs)


def gatherers(world):
    """Look at every line for those that are the first of their party to be too wide for a limit."""
    scheduler, found = world.core.scheduler, []
    for party, lines in scheduler.backlog.parties.items():
        limits = [limit for limit, _ in scheduler.profile(party).limits]
        if any(not each.of_slots and running_under(world, each) >= each.hard for each in limits):
            continue
        limits = [limit for limit in limits if limit.of_slots]
        for limit in limits:
            left, most = limit.hard - running_under(world, limit), min(each.hard for each in limits)
            found += [
                (limit, party, line)
                for line in lines.ordered
                if left < line.shape.request.slots <= most
                and not (is_held_back(scheduler, line) or is_hopeless(scheduler, line))
            ][:1]
    return found


@pytest.mark.parametrize("seed", range(10))
def test_room_is_kept_from_just_the_jobs_behind_one_that_is_too_wide(seed):
    answers = set()
    for world in worlds_under_limits(seed):
        scheduler, wide = world.core.scheduler, gatherers(world)
        order = Order(scheduler, world.now)
        limits = Limits(scheduler, order)
        for party, lines in scheduler.backlog.parties.items():
            profile = scheduler.profile(party)
            is_stalled = limits.stall(profile, lines.ordered[0])
            for line in lines.ordered:
                standing = order.standing(party, line.shape, line.first)
                is_behind = any(
                    first.front < line.front
                    if other == party
                    else order.standing(other, first.shape, first.first) < standing
                    for limit, other, first in wide
                    if limit in dict(profile.limits)
                )
                assert bool(limits.kept_from([world.job(line.first[-1])])) == is_behind
                is_over = scheduler.breach(party, line.shape.request.slots)
                assert is_behind or is_over or not is_stalled
                answers.add(is_behind)
        sharing = scheduler.backlog.sharing
        assert all(sharing.values())
        assert {(scope, party) for scope in sharing for party in sharing[scope]} == {
            (scope, party) for party in scheduler.backlog.parties for scope in scopes_of(party)
        }
    assert answers == {True, False}


@pytest.mark.parametrize("seed", range(5))
def test_a_shape_crowds_promised_jobs_out_of_a_limit_when_its_jobs_would(seed):
    for world in worlds_under_limits(seed):
        scheduler = world.core.scheduler
        promises = Pass.with_promises(scheduler, world.now).promises
        promised = [promise.gang[0] for promise in promises.of_queue.values()]
        for party, lines in scheduler.backlog.parties.items():
            for line in lines.ordered:
                if (job := world.job(line.first[-1])) not in promised:
                    assert promises.would_crowd(party, line.shape) == bool(promises.excess([job]))


@pytest.mark.parametrize("seed", range(5))
def test_limits_have_room_when_enough_of_their_jobs_must_have_ended(seed):
    for world in worlds_under_limits(seed):
        scheduler, times = world.core.scheduler, [-inf, *map(end_of, running_jobs(world))]
        for party, lines in scheduler.backlog.parties.items():
            job = world.job(lines.ordered[0].first[-1])
            with_room = [
                time
                for time in times
                if all(
                    running_under(world, limit, time) + (job.request.slots if limit.of_slots else 1)
                    <= limit.hard
                    for limit, _ in scheduler.profile(party).limits
                )
            ]
            assert scheduler.room_at([job]) == min(with_room, default=inf)


def start_if_nothing_else_starts(world, job):
    running = running_jobs(world)
    for time in sorted({world.now, *map(end_of, running)}):
        if fits_by_brute_force(
            world, job.request, [each for each in running if end_of(each) > time]
        ):
            return max(time, world.now)
    raise AssertionError("it could never run")


def fits_by_brute_force(world, request, running):
    held = sum(dict(job.request.countables).get("lic", 0) for job in running)
    if held + dict(request.countables).get("lic", 0) > 3:
        return False
    free = {}
    for name in NODES_OF["open"]:
        shares = [share for job in running for share in job.run.shares if share.node == name]
        if not (shares and (request.exclusive or shares[0].exclusive)):
            free[name] = (
                4 - sum(len(each.slots) for each in shares),
                8 * GB - sum(each.memory_bytes for each in shares),
            )
    free = {name: room for name, room in free.items() if request.labels <= {name, "general"}}
    if request.loose_slots:
        return sum(slots for slots, _ in free.values()) >= request.loose_slots
    if loose := [chunk for chunk in request.loose_chunks for _ in range(chunk.nodes)]:
        return any(
            all(
                part.labels <= {name, "general"}
                and sum(each.slots for each, at in placed if at == name) <= free[name][0]
                and sum(each.memory_bytes for each, at in placed if at == name) <= free[name][1]
                for part, name in placed
            )
            for names in product(free, repeat=len(loose))
            for placed in [list(zip(loose, names, strict=True))]
        )
    parts = [chunk for chunk in request.chunks for _ in range(chunk.nodes)]
    return any(
        all(
            part.labels <= {name, "general"}
            and part.slots <= free[name][0]
            and part.memory_bytes <= free[name][1]
            for part, name in zip(parts, names, strict=True)
        )
        for names in permutations(free, len(parts))
    )


properties = st.frozensets(st.sampled_from("pqr"))


@given(st.lists(properties, min_size=1, max_size=5), st.lists(properties, min_size=1, max_size=5))
def test_a_request_of_several_parts_is_placed_whenever_that_is_possible(nodes, parts):
    world = Simulation(
        *(ModelNode(f"n{n}", 1, properties=tuple(has)) for n, has in enumerate(nodes))
    )
    text = "nodes=" + "+".join(":".join(["1", *sorted(part)]) for part in parts)
    if any(all(map(frozenset.issubset, parts, order)) for order in permutations(nodes, len(parts))):
        given_nodes = [
            nodes[int(share.node[1:])] for share in world.job(world.submit(text)).run.shares
        ]
        assert len(given_nodes) == len(parts)
        assert all(map(frozenset.issubset, parts, given_nodes))
    else:
        with pytest.raises(RefusedError, match="feasible"):
            world.submit(text)
