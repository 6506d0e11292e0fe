"""Seeded random sites and workloads, judged by rules that are written out again here."""

import random
from collections import Counter
from contextlib import suppress
from itertools import permutations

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
from gridmill.scheduler.passes import Pass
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
                answer = promises.glance(job.spec.queue, job.request)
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
