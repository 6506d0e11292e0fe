"""The broker's decisions, with sites that are only tables."""

import asyncio
import time
from collections import Counter

import pytest
from msgspec.structs import replace

from gridmill import RefusedError
from gridmill.broker import api, intake
from gridmill.broker.circles import find_circle
from gridmill.broker.jdl.reader import Choices, Reader
from gridmill.broker.requests import Requests
from gridmill.model.attempt import Ending, Refusal, Verdict
from gridmill.model.errors import Fault
from gridmill.server.store import StoreError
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


def test_job_that_is_registered_and_never_started_expires_and_is_forgotten():
    def states_after(days):
        grid.match(later_seconds=days * 86_400)
        return [grid.job(each).state for each in jobs]

    grid, brief = SimulatedGrid(a=terms("a", 1)), "ExpiryTime = time() + 200000"
    texts = (TRUE + brief, burst(3, brief), TRUE, dag(3, [(0, 1)]), dag(2, [(0, 1)]))
    jobs = grid.submit(*texts, register_only=True)
    assert states_after(2) == ["Submitted"] * 5
    grid.start(jobs[4])
    assert grid.send_all() == {"a": 1}
    assert states_after(3)[:4] == ["Aborted", "Done", "Submitted", "Submitted"]
    grid.restart()
    assert states_after(29)[2:4] == ["Submitted"] * 2
    assert states_after(31)[2:4] == ["Aborted", "Done"]
    assert {node.reason for node in grid.nodes(jobs[1])} == {"request expired"}
    assert {node.state for node in grid.nodes(jobs[3])} == {"Aborted"}
    assert [node.state for node in grid.nodes(jobs[4])] == ["Scheduled", "Submitted"]

    grid.held["a"] = dict.fromkeys(grid.held["a"], Ending(Verdict.DONE, 0, 1))
    grid.hear()
    grid.match()
    asyncio.run(grid.engine.forget(time.time() + 1))
    assert not grid.engine.store.jobs(range(100))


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


@pytest.mark.parametrize("successors", [{0: (0,)}, {0: (1,), 1: (2,), 2: (3, 1)}])
def test_dag_that_goes_in_a_circle_is_refused_whichever_client_made_it(successors):
    grid, reader = SimulatedGrid(a=terms("a", 1)), Reader(Choices())
    reader.add(dag(4, []))
    circular = replace(reader.descriptions[0], successors=successors)
    with pytest.raises(RefusedError, match="go in a circle"):
        grid.take(api.Submit([circular], list(reader.demands)))
    assert not grid.engine.store.jobs(range(100))


def test_long_dag_whose_paths_part_and_meet_again_is_no_circle():
    successors = {n: (n + 1, n + 2) for n in range(5000)}
    assert find_circle(successors) == []
    assert find_circle(successors | {5001: (4998,)}) == [4998, 4999, 5001, 4998]


def test_request_cannot_store_more_demands_than_it_has_jobs():
    grid, reader = SimulatedGrid(a=terms("a", 1)), Reader(Choices())
    reader.add(TRUE)
    with pytest.raises(RefusedError, match="malformed"):
        grid.take(api.Submit(reader.descriptions, list(reader.demands) * 2))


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


def test_wait_lasts_until_the_end_is_stored():
    grid = SimulatedGrid(a=terms("a", 1))
    job = grid.job(*grid.submit(TRUE))
    with grid.disk_full(), pytest.raises(StoreError):
        grid.cancel(job)

    async def wait():
        waiting = asyncio.create_task(grid.engine.until_ended([job.number]))
        await asyncio.sleep(0)
        assert not waiting.done()
        grid.engine.commit()
        await waiting

    asyncio.run(wait())


def test_cancelling_on_a_full_disk_says_so_and_later_reaches_every_node():
    grid = SimulatedGrid(a=terms("a", 1))
    (job,) = grid.submit(burst(600))
    with grid.disk_full(), pytest.raises(RefusedError, match="takes effect once it can"):
        asyncio.run(Requests(grid.engine, None)._cancel([grid.job(job).number]))
    assert grid.send_all() == {"a": 0}
    assert grid.job(job).state == "Cancelled"
