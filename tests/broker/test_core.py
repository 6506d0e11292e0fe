"""The broker's decisions, with sites that are only tables."""

from collections import Counter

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
    with grid.engine.changing():
        grid.dispatcher.cancel(grid.ledger.jobs[grid.job(job).number])
    grid.restart()
    grid.send_all()
    assert {each.state for each in (grid.job(job), *grid.nodes(job))} == {"Cancelled"}


def test_large_request_that_is_cut_short_leaves_nothing(monkeypatch):
    grid = SimulatedGrid(a=terms("a", 1))
    monkeypatch.setattr(intake, "_JOBS_PER_TURN", 2)
    with pytest.raises(RefusedError, match="has not been uploaded"):
        grid.submit(burst(5), f'{TRUE} InputSandbox = "{__file__}"')
    assert not grid.engine.store.jobs(range(100))
    with monkeypatch.context() as killed:
        killed.setattr(grid.engine.store, "drop", lambda _: None)
        with pytest.raises(RefusedError):
            grid.submit(burst(5), f'{TRUE} InputSandbox = "{__file__}"')
    grid.restart()
    assert not grid.engine.store.jobs(range(100))
    assert grid.send_all() == {"a": 0}


NODES = 6
SITE, NODE = st.sampled_from("ab"), st.integers(0, NODES - 1)
ENDINGS = [Ending(Verdict.DONE, 0, code) for code in (0, 0, 0, 1)]
ENDINGS += (Ending(verdict, 0) for verdict in (Verdict.SHALLOW, Verdict.DEEP) * 2)
STEPS = st.one_of(
    st.tuples(
        st.just("send"), SITE, st.sampled_from(["ok", "ok", "lost", "unanswered", "refused"])
    ),
    st.tuples(st.just("end"), SITE, st.sampled_from(ENDINGS)),
    st.tuples(st.just("hear"), SITE, st.booleans()),
    st.tuples(st.sampled_from(["match", "match", "restart", "outage", "cancel"]), SITE, NODE),
)


@settings(max_examples=120)
@given(st.sets(st.tuples(NODE, NODE), max_size=5), st.integers(0, 3), st.lists(STEPS, min_size=30))
def test_through_any_faults_a_node_runs_in_order_at_one_site_and_all_ends(pairs, most, steps):
    pairs = {pair for pair in pairs if pair[0] < pair[1]}
    nodes = "".join(f"n{n} = [ {TRUE} ];" for n in range(NODES))
    order = ", ".join(f"{{n{before}, n{after}}}" for before, after in pairs)
    grid = SimulatedGrid(a=terms("a", 1), b=terms("b", 1))
    (dag,) = grid.submit(f"""Type = "dag"; RetryCount = 1; ShallowRetryCount = 1;
        max_running_nodes = {most}; Nodes = [{nodes}]; Dependencies = {{{order}}}""")

    def check():
        unended = [key for held in grid.held.values() for key, end in held.items() if not end]
        assert len({key.partition(".")[0] for key in unended}) == len(unended) <= (most or NODES)
        assert len({key for _, key in grid.arrivals}) == len(grid.arrivals)
        found = grid.nodes(dag)
        assert all(found[before].exit_code == 0 for before, after in pairs if found[after].attempt)
        return found

    for kind, site, how in steps:
        if kind == "send":
            refusal = Refusal(Fault.QUEUE_FULL, "full") if how == "refused" else None
            grid.send(site, arrives=how != "lost", is_answered=how != "unanswered", refusal=refusal)
        elif kind == "end":
            grid.held[site] = {key: end or how for key, end in grid.held[site].items()}
        elif kind == "hear":
            grid.hear(site, is_released=how)
        elif kind == "restart":
            grid.restart()
        elif kind == "outage":
            grid.dispatcher.withdraw(site, "down")
        elif kind == "cancel":
            with grid.engine.changing():
                if job := grid.ledger.jobs.get(grid.nodes(dag)[how].number):
                    grid.dispatcher.cancel(job)
        grid.match()
        check()

    grid.restart()
    for _ in range(NODES + 2):
        grid.send_all()
        for site, held in grid.held.items():
            grid.held[site] = {key: end or ENDINGS[0] for key, end in held.items()}
        grid.hear()
    assert all(node.has_ended and node.failures <= 1 for node in check())
    assert grid.job(dag).has_ended
    assert not any([grid.ledger.jobs, *grid.held.values(), *grid.engine.store.unended()])
