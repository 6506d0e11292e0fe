"""The broker's decisions, with sites that are only tables."""

import asyncio
import time
from collections import Counter
from contextlib import nullcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridmill import RefusedError
from gridmill.broker import intake
from gridmill.model.attempt import Ending, Refusal, Verdict
from gridmill.model.errors import Fault
from harness.grid_simulation import TRUE, SimulatedGrid, terms


def burst(jobs, more=""):
    return f'{TRUE} JobType = "parametric"; Parameters = {jobs}; {more}'


@pytest.mark.parametrize("rank", ["", "Rank = 1", "Rank = other.GlueCEStateFreeCPUs"])
def test_burst_spreads_in_proportion_to_slots_however_many_queues_share_them(rank):
    grid = SimulatedGrid(small=terms("small", 10, queues="qrstu"), large=terms("large", 30))
    grid.submit(burst(1000, rank))
    counts = grid.send_all()
    assert counts["small"] + counts["large"] == 1000
    assert 235 <= counts["small"] <= 265


def test_what_was_just_sent_counts_against_requirements_and_job_limits():
    grid = SimulatedGrid(a=terms("a", 3), b=terms("b", 100, max_jobs=5))
    job = grid.submit(burst(20, "Requirements = other.GlueCEStateFreeCPUs > 0"))[0]
    assert grid.send_all() == {"a": 3, "b": 5}
    assert Counter(node.state for node in grid.nodes(job)) == {"Scheduled": 8, "Waiting": 12}
    grid.describe("a")
    grid.match(later_seconds=1)
    assert grid.send_all() == {"a": 6, "b": 5}


def test_fixed_rank_is_obeyed_and_a_fuzzy_one_only_favours():
    rank = "Rank = other.GlueCEInfoTotalCPUs;"
    for more, least, most in (("", 0, 0), ("FuzzyRank = true", 20, 150)):
        grid = SimulatedGrid(a=terms("a", 1), b=terms("b", 3))
        grid.submit(burst(300, rank + more))
        assert least <= grid.send_all()["a"] <= most


def test_users_are_served_in_turn():
    grid = SimulatedGrid(a=terms("a", 1))
    grid.submit(burst(3000), uid=1)
    grid.match(most=100)
    (other,) = grid.submit(TRUE, uid=2)
    grid.match(most=2)
    grid.send("a")
    assert grid.job(other).state == "Scheduled"


def test_outage_holds_only_the_jobs_that_were_on_the_wire():
    grid = SimulatedGrid(a=terms("a", 1), b=terms("b", 1))
    job = grid.submit(burst(1200))[0]
    grid.match()
    grid.send("a", is_answered=False)
    grid.restart()
    grid.match()
    grid.dispatcher.withdraw("a", "down")
    for _ in range(4):
        grid.match()
        grid.send("b")
    states = Counter((node.site, node.state) for node in grid.nodes(job))
    assert states == {("a", "Ready"): 250, ("b", "Scheduled"): 950}


def test_site_gets_only_those_it_maps_and_a_refusal_costs_no_retry():
    grid = SimulatedGrid(a=terms("a", 9), b=terms("b", 1), c=terms("c", 99, users=frozenset()))
    (job,) = grid.submit(TRUE)
    grid.match()
    grid.send("a", refusal=Refusal(Fault.UNAUTHORIZED, "not you"))
    assert grid.send_all() == {"a": 0, "b": 1, "c": 0}
    assert grid.job(job).state == "Scheduled"


def test_sites_with_the_same_ce_ids_are_both_used():
    grid = SimulatedGrid(a=terms("same", 1), b=terms("same", 1))
    grid.submit(burst(2))
    assert grid.send_all() == {"a": 1, "b": 1}


def test_job_waits_a_day_unless_it_says_otherwise():
    grid = SimulatedGrid(a=terms("a", 1))
    never = TRUE + "Requirements = false;"
    usual, patient = grid.submit(never, never + "ExpiryTime = time() + 200000")
    for seconds, states in ((86_000, ["Waiting"] * 2), (87_000, ["Aborted", "Waiting"])):
        grid.match(later_seconds=seconds)
        assert [grid.job(each).state for each in (usual, patient)] == states


def test_cancelling_a_compound_job_is_completed_after_a_crash():
    grid = SimulatedGrid(a=terms("a", 1))
    (job,) = grid.submit(burst(4, "max_running_nodes = 2"))
    assert grid.send_all() == {"a": 2}
    grid.cancel(grid.job(job))
    grid.restart()
    grid.send_all()
    assert {each.state for each in (grid.job(job), *grid.nodes(job))} == {"Cancelled"}


def test_large_request_that_is_cut_short_leaves_nothing(monkeypatch):
    grid = SimulatedGrid(a=terms("a", 1))
    monkeypatch.setattr(intake, "_JOBS_PER_TURN", 2)
    with pytest.raises(RefusedError, match="has not been uploaded"):
        grid.submit(burst(5), f'{TRUE} InputSandbox = "{__file__}"')
    assert not grid.engine.store.jobs(range(100))
    for commits in (1, 2, 3):
        with grid.killed(commits, is_last_written=False):
            grid.submit(burst(5))
        assert not grid.engine.store.jobs(range(100))
    with grid.killed(3, is_last_written=True):
        grid.submit(burst(5))
    assert grid.send_all() == {"a": 5}


def test_old_jobs_are_forgotten_and_never_seen_half_gone():
    grid = SimulatedGrid(a=terms("a", 1))
    (old,), (live,) = grid.submit(burst(600, "ExpiryTime = 1")), grid.submit(TRUE)
    grid.match()
    with grid.killed(1, is_last_written=True):
        asyncio.run(grid.engine.forget(time.time()))
    assert grid.engine.find(old) is None
    asyncio.run(grid.engine.forget(time.time()))
    assert grid.engine.store.jobs(range(1000)) == [grid.job(live)]
    assert not grid.engine.store.closed_before(time.time())


def dag(nodes, pairs, more=""):
    listed = "".join(f"n{n} = [ {TRUE} ];" for n in range(nodes))
    order = ", ".join(f"{{n{before}, n{after}}}" for before, after in pairs)
    return f'Type = "dag"; {more} Nodes = [{listed}]; Dependencies = {{{order}}}'


def test_starting_a_large_job_holds_up_no_one_and_is_completed_after_a_crash():
    grid = SimulatedGrid(a=terms("a", 1))
    (job,) = grid.submit(burst(300), register_only=True)
    grid.match()
    grid.start(job)
    (other,) = grid.submit(dag(2, [], "max_running_nodes = 1;"), uid=2)
    grid.match(most=6)
    grid.send("a")
    assert grid.nodes(other)[0].state == "Scheduled"
    assert sum(node.state == "Submitted" for node in grid.nodes(job)) > 290
    grid.restart()
    assert grid.send_all() == {"a": 301}


@pytest.mark.parametrize(("exit_code", "state"), [(0, "Scheduled"), (1, "Aborted")])
def test_end_of_a_node_reaches_many_successors_a_few_at_a_time(exit_code, state):
    grid = SimulatedGrid(a=terms("a", 1))
    (job,) = grid.submit(dag(300, [(0, n) for n in range(1, 300)]))
    grid.send_all()
    grid.held["a"] = dict.fromkeys(grid.held["a"], Ending(Verdict.DONE, 0, exit_code))
    grid.hear()
    grid.match(most=5)
    assert sum(node.state == "Submitted" for node in grid.nodes(job)) > 290
    grid.restart()
    grid.send_all()
    assert {node.state for node in grid.nodes(job)[1:]} == {state}


@pytest.mark.parametrize("rank", ['"high"', "true", "other.Nothing"])
def test_ce_whose_rank_is_no_number_gets_nothing(rank):
    grid = SimulatedGrid(a=terms("a", 1), b=terms("b", 3))
    grid.submit(burst(3, f"FuzzyRank = true; Rank = other.GlueCEInfoTotalCPUs > 1 ? {rank} : -9"))
    grid.submit(f"{TRUE} Rank = {rank}")
    assert grid.send_all() == {"a": 3, "b": 0}


NODES = 6
SITE, NODE = st.sampled_from("ab"), st.integers(0, NODES - 1)
ENDINGS = [Ending(Verdict.DONE, 0, code) for code in (0, 0, 0, 0, 1)]
ENDINGS += (Ending(verdict, 0) for verdict in (Verdict.SHALLOW, Verdict.DEEP) * 2)
ACTIONS = st.one_of(
    st.tuples(st.just("send"), st.sampled_from(["ok", "ok", "lost", "unanswered", "refused"])),
    st.tuples(st.just("end"), st.sampled_from(ENDINGS)),
    st.tuples(st.just("hear"), st.booleans()),
    st.tuples(st.sampled_from(["start", "start", "outage", "cancel"]), NODE),
)
KILLS = st.one_of(st.none(), st.tuples(st.integers(1, 3), st.booleans()))
STEPS = st.tuples(ACTIONS, SITE, st.sampled_from([1, 3, 100]), KILLS)


def act(grid, job, site, kind, how):
    if kind == "send":
        refusal = Refusal(Fault.QUEUE_FULL, "full") if how == "refused" else None
        grid.send(site, arrives=how != "lost", is_answered=how != "unanswered", refusal=refusal)
    elif kind == "end":
        grid.held[site] = {key: end or how for key, end in grid.held[site].items()}
    elif kind == "hear":
        grid.hear(site, is_released=how)
    elif kind == "start":
        grid.start(job)
    elif kind == "outage":
        grid.dispatcher.withdraw(site, "down")
    else:
        grid.cancel(grid.nodes(job)[how])


@settings(max_examples=60)
@given(
    st.sets(st.tuples(NODE, NODE), max_size=10),
    st.integers(0, 3),
    st.booleans(),
    st.lists(STEPS, min_size=25),
)
def test_killed_at_any_commit_a_node_runs_in_order_at_one_site_and_all_ends(
    pairs, most, is_held, steps
):
    pairs = {(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]}
    grid = SimulatedGrid(a=terms("a", 1), b=terms("b", 1))
    more = f"RetryCount = 1; ShallowRetryCount = 1; max_running_nodes = {most};"
    (job,) = grid.submit(dag(NODES, pairs, more), register_only=is_held)

    def check():
        unended = [key for held in grid.held.values() for key, end in held.items() if not end]
        assert len({key.partition(".")[0] for key in unended}) == len(unended) <= (most or NODES)
        assert len({key for _, key in grid.arrivals}) == len(grid.arrivals)
        nodes = grid.nodes(job)
        assert all(nodes[before].exit_code == 0 for before, after in pairs if nodes[after].attempt)
        doomed = {b for a, b in pairs if nodes[a].has_ended and nodes[a].exit_code != 0}
        assert doomed >= {n for n, node in enumerate(nodes) if "depends" in node.reason}
        assert grid.job(job).ended_nodes == sum(node.has_ended for node in nodes)
        return nodes

    for action, site, turns, kill in steps:
        with grid.killed(kill[0], is_last_written=kill[1]) if kill else nullcontext():
            grid.match(most=turns)
            act(grid, job, site, *action)
            grid.match(most=turns)
        check()

    grid.restart()
    grid.start(job)
    for _ in range(NODES + 2):
        grid.send_all()
        for site in grid.held:
            act(grid, job, site, "end", ENDINGS[0])
        grid.hear()
    assert all(node.has_ended and node.failures <= 1 for node in check())
    assert grid.job(job).has_ended
    assert not any([grid.ledger.jobs, *grid.held.values(), *grid.engine.store.unended()])
