"""`select=` and `place=`: where chunks go, and how a queue's rules bear on them."""

from collections import Counter
from contextlib import suppress
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridmill import RefusedError
from gridmill.dialects.gridengine.demands import geometry
from gridmill.dialects.torque.values import parse_resources
from gridmill.model.chunks import parse_place, parse_select
from gridmill.model.job import State
from gridmill.model.resources import merged, request_of
from gridmill.model.site import ParallelEnvironment
from gridmill.scheduler.passes import Pass
from harness.simulation import GB, ModelNode, Simulation


@pytest.fixture
def world():
    return Simulation(
        ModelNode("a", 4, 8 * GB, properties=("fast",)),
        ModelNode("b", 4, 8 * GB, properties=("fast",)),
        ModelNode("c", 8, 64 * GB, gpus=2),
    )


def slots_of(world, key):
    return {share.node: len(share.slots) for share in world.job(key).run.shares}


@pytest.mark.parametrize(
    ("select", "nodes"),
    [
        ("select=1:ncpus=4:mem=1gb", "nodes=1:ppn=4:mem=1gb"),
        ("select=2:ncpus=4:ngpus=1+host=a,place=scatter", "nodes=2:ppn=4:gpus=1+a"),
        (
            "select=2:ncpus=2:fast=True,place=pack:excl",
            "nodes=1:ppn=4:fast,naccesspolicy=singlejob",
        ),
    ],
)
def test_select_and_nodes_come_to_the_same_request(select, nodes):
    assert request_of(merged(parse_resources(select))) == request_of(merged(parse_resources(nodes)))


@pytest.mark.parametrize(
    ("resources", "slots"),
    [
        ("select=4:ncpus=1", {"a": 4}),
        ("select=3:ncpus=3", {"a": 3, "b": 3, "c": 3}),
        ("select=3:mem=5gb:fast=true+1,place=pack", None),
        ("select=4:mem=5gb", {"a": 1, "b": 1, "c": 2}),
        ("select=2:ngpus=1", {"c": 2}),
        ("select=5:ncpus=3", None),
        ("select=2,place=scatter", {"a": 1, "b": 1}),
        ("select=3:ncpus=2,place=pack", {"c": 6}),
        ("procs=2,place=scatter", {"a": 1, "b": 1}),
        ("procs=7,place=scatter", {"a": 2, "b": 2, "c": 3}),
        ("procs=15,place=scatter", {"a": 4, "b": 4, "c": 7}),
        ("procs=6,pmem=5gb,place=scatter", {"a": 1, "b": 1, "c": 4}),
        ("procs=17,place=scatter", None),
    ],
)
def test_chunks_and_spread_slots_are_placed_as_they_ask(world, resources, slots):
    if slots is None:
        with pytest.raises(RefusedError, match="feasible"):
            world.submit(resources)
    else:
        assert slots_of(world, world.submit(resources)) == slots


def test_round_robin_environment_deals_slots_out_a_node_at_a_time(world):
    asked = geometry(ParallelEnvironment(name="rr", allocation_rule="$round_robin"), 6)
    key = world.submit(",".join(map("=".join, asked.items())))
    assert slots_of(world, key) == {"a": 2, "b": 2, "c": 2}


def test_defaults_fill_in_only_what_select_leaves_unsaid(world):
    world.qmgr("set queue batch resources_default.mem = 4gb, resources_default.nodes = 2")
    requests = [world.job(world.submit(f"select=2{each}")).request for each in ("", ":mem=1gb")]
    assert [(each.slots, each.memory_bytes) for each in requests] == [(2, 4 * GB), (2, 2 * GB)]


@pytest.mark.parametrize("bound", ["ncpus = 5", "mem = 5gb", "nodect = 2"])
def test_bounds_count_all_the_chunks(world, bound):
    world.qmgr(f"set queue batch resources_max.{bound}")
    world.submit("select=2:ncpus=2:mem=2gb")
    with pytest.raises(RefusedError, match="queue max"):
        world.submit("select=3:ncpus=2:mem=2gb")


def test_chunks_that_wait_are_explained_and_not_delayed_by_backfill(world):
    world.submit("nodes=c:ppn=8,walltime=100")
    wide = world.submit("select=3:ncpus=4+2:ncpus=2,walltime=100")
    long, short = world.submit("walltime=1000"), world.submit("walltime=50")
    assert [world.job(key).state for key in (long, short)] == [State.QUEUED, State.RUNNING]
    assert "its 5 chunks do not all fit on a, b" in str(world.why(wide))


def test_bound_on_virtual_memory_counts_the_chunks_own(world):
    world.qmgr("set queue batch resources_max.vmem = 8gb")
    world.submit("select=2:mem=1gb:vmem=4gb")
    with pytest.raises(RefusedError, match="queue max vmem"):
        world.submit("select=2:mem=1gb:vmem=5gb")


def alike_nodes(count, slots):
    return Simulation(*(ModelNode(f"n{n}", slots, 64 * GB) for n in range(count)))


@pytest.mark.parametrize(
    ("slots", "select"),
    [
        (8, "40:ncpus=2:mem=1gb+30:ncpus=1:mem=30gb"),
        (7, "20:ncpus=3+40:ncpus=2"),
        (7, "+".join(["1:ncpus=2+1:ncpus=3+1:ncpus=2"] * 20)),
    ],
    ids=["memory", "slots", "one by one"],
)
def test_chunks_that_fit_only_if_each_node_has_some_of_each_size_run(slots, select):
    world = alike_nodes(20, slots)
    shares = world.job(world.submit(f"select={select}")).run.shares
    assert all(len(share.slots) <= slots and share.memory_bytes <= 64 * GB for share in shares)
    placed = Counter(part for share in shares for part in share.chunks)
    assert placed == {number: part.chunk.nodes for number, part in enumerate(parse_select(select))}


def test_chunks_that_wait_do_not_keep_a_pass_from_the_jobs_behind_them():
    world = alike_nodes(60, 8)
    world.submit("nodes=60,walltime=1000")
    world.qmgr("set server scheduling = false")
    for extra in range(1, 21):
        world.submit(f"select=40:ncpus=4+21:ncpus=4:mem={extra}gb,walltime=100")
    small = world.submit("walltime=10")
    assert next(Pass(world.core.scheduler, world.now).starts())[0][0].key == small


def test_sizes_of_chunks_are_bounded_but_not_their_hosts():
    assert parse_select("+".join(f"1:host=n{n}" for n in range(2000)))
    with pytest.raises(RefusedError, match="16 sizes"):
        parse_select("+".join(f"1:mem={n + 1}gb" for n in range(17)))


shapes = st.tuples(st.integers(1, 6), st.integers(1, 6), st.frozensets(st.sampled_from("p")))
small_shapes = st.tuples(st.integers(1, 3), st.integers(1, 3), st.frozensets(st.sampled_from("p")))


@settings(max_examples=300)
@given(
    st.lists(shapes, min_size=2, max_size=4),
    st.lists(st.tuples(st.integers(1, 2), small_shapes), min_size=2, max_size=3),
)
def test_loose_chunks_are_each_whole_on_a_node_whenever_that_is_possible(nodes, parts):
    def fits(placed):
        slots, memory = Counter(), Counter()
        for part, node in placed:
            slots[node] += parts[part][1][0]
            memory[node] += parts[part][1][1]
        return all(
            slots[node] <= nodes[node][0]
            and memory[node] <= nodes[node][1]
            and parts[part][1][2] <= nodes[node][2]
            for part, node in placed
        )

    world = Simulation(
        *(
            ModelNode(f"n{n}", slots, memory * GB, properties=tuple(has))
            for n, (slots, memory, has) in enumerate(nodes)
        )
    )
    text = "select=" + "+".join(
        ":".join([f"{count}:ncpus={slots}:mem={memory}gb", *has])
        for count, (slots, memory, has) in parts
    )
    chunks = [part for part, (count, _) in enumerate(parts) for _ in range(count)]
    choices = product(range(len(nodes)), repeat=len(chunks))
    if not any(fits(list(zip(chunks, choice, strict=True))) for choice in choices):
        with pytest.raises(RefusedError, match="feasible"):
            world.submit(text)
        return
    shares = world.job(world.submit(text)).run.shares
    placed = [(part, int(share.node[1:])) for share in shares for part in share.chunks]
    assert fits(placed)
    assert sorted(part for part, _ in placed) == chunks
    assert 0 in shares[0].chunks


words = st.sampled_from(
    [
        *"0129:+=, \0é²",
        "ncpus=",
        "mem=",
        "gb",
        "mpiprocs=",
        "host=",
        "true",
        "pack",
        "excl",
        "9" * 30,
    ]
)


@settings(max_examples=500)
@given(st.lists(words, max_size=8).map("".join))
def test_any_text_is_either_read_or_refused(text):
    with suppress(RefusedError):
        assert all(part.chunk.nodes and part.chunk.slots for part in parse_select(text))
    with suppress(RefusedError):
        parse_place(text)


@pytest.fixture
def large():
    """Its nodes come free one a minute, and a job of two chunk sizes waits for the first three."""
    world = Simulation(*(ModelNode(f"n{index}", 4) for index in range(64)))
    running = [world.submit(f"ncpus=3,walltime={60 * minutes}") for minutes in range(1, 65)]
    world.submit("select=1:ncpus=4+2:ncpus=3")
    return world, running


def promised(world):
    world.settle()
    (promise,) = Pass.with_promises(world.core.scheduler, world.now).promises.of_queue.values()
    return promise.time - 1000, sorted(load.node.name for load in promise.spare.nodes)


def test_a_costly_forecast_stands_for_some_seconds(large):
    world, running = large
    assert promised(world) == (180, ["n0", "n1", "n2"])
    world.finish(running[40])
    assert promised(world) == (180, ["n0", "n1", "n2"])
    world.pass_time(10)
    assert promised(world) == (120, ["n0", "n1", "n40"])


def test_a_kept_forecast_goes_when_one_of_its_nodes_does(large):
    world, _ = large
    world.settle()
    world.core.scheduler.pool.set_condition("n1", connected=True, trouble="disk")
    assert promised(world) == (240, ["n0", "n2", "n3"])
