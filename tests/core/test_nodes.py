"""Nodes that fall silent, forget, or give runs back."""

import pytest
from msgspec.structs import replace

from gridmill.link.node import Ended
from gridmill.model.job import State
from gridmill.model.outcome import Cause, Outcome
from gridmill.server.core import clock, loss, runs
from gridmill.server.core.cluster import run_id
from harness.simulation import ModelNode, Simulation


@pytest.fixture
def world():
    return Simulation(ModelNode("a", 1), ModelNode("b", 1))


def decline_all(world, node, cause, user=None):
    """Have a node give back whatever it is sent, or is sent of one user's, until that stops."""
    world.settle()
    while found := [run for run, job in node.running.items() if user in (None, job.owner.name)]:
        world.end_run(node, found[0], cause=cause)
        world.settle()


def test_a_node_that_joins_with_no_slots_has_none():
    assert Simulation(ModelNode("login", 0)).core.site.nodes["login"].slots == 0


@pytest.mark.parametrize(("rerunnable", "state"), [(True, State.QUEUED), (False, State.FINISHED)])
def test_a_job_that_spans_nodes_goes_as_a_whole_when_any_is_lost(world, rerunnable, state):
    job = world.submit("nodes=2", rerunnable=rerunnable)
    world.settle()
    first, second = (world.nodes[share.node] for share in world.job(job).run.shares)
    world.disconnect(second)
    world.event(loss.give_up_node, second.name, "lost")
    world.deliver_order(first)
    world.end_run(first, *first.halted)
    world.deliver_report(first)
    assert world.job(job).state is state
    assert rerunnable or world.job(job).outcome.cause is Cause.LOST


def test_the_servers_own_outage_does_not_count_against_a_node(world):
    world.qmgr("set server node_lost_time = 100")
    job = world.submit(rerunnable=False)
    world.settle()
    world.now += 10_000
    world.restart_server()
    for seconds, state in [(0, State.RUNNING), (99, State.RUNNING), (1, State.FINISHED)]:
        world.now += seconds
        world.commit()
        assert world.job(job).state is state


def set_clock(world, seconds):
    world.now += seconds
    world.event(clock.on_step, seconds)


def test_a_clock_that_is_set_forwards_has_no_node_given_up_sooner(world):
    world.qmgr("set server node_lost_time = 100")
    job = world.submit(rerunnable=False)
    world.settle()
    world.disconnect(world.nodes[world.job(job).run.shares[0].node])
    set_clock(world, 10_000)
    for seconds, state in [(99, State.RUNNING), (1, State.FINISHED)]:
        world.now += seconds
        world.commit()
        assert world.job(job).state is state


def test_a_clock_that_is_set_back_prolongs_only_the_waits_that_people_have_chosen(world):
    chosen, put_off = world.submit(start_after=world.now + 50), world.submit()
    for cause in (Cause.NOT_STARTED, Cause.POSTPONED):
        decline_all(world, world.nodes[world.job(put_off).run.shares[0].node], cause)
    assert (world.job(put_off).state, len(world.core.conditions.resting)) == (State.DEFERRED, 1)
    set_clock(world, -900)
    world.now += 60
    world.commit()
    assert [world.job(job).state for job in (chosen, put_off)] == [State.DEFERRED, State.RUNNING]
    assert not world.core.conditions.resting


def test_a_node_that_has_lost_its_journal_in_a_reboot_is_not_sent_the_start_again(world):
    job = world.submit(rerunnable=False)
    (name,) = world.nodes_of(job)
    world.disconnect(world.nodes[name])
    world.nodes[name] = ModelNode(name, 1, boot_id="second")
    world.settle()
    assert (world.job(job).outcome.cause, sum(world.starts.values())) == (Cause.REBOOT, 1)


def test_a_node_cannot_end_another_nodes_job_nor_date_an_end_by_its_own_clock(world):
    job = world.submit()
    (name,) = world.nodes_of(job)
    (other,) = world.nodes.keys() - {name}
    report = Ended(run_id(world.job(job)), Outcome(Cause.EXITED, 1e12, 0, "\x1b[2J"))
    world.event(runs.on_ended, other, report)
    assert world.job(job).state is State.RUNNING
    world.event(runs.on_ended, name, report)
    assert world.job(job).outcome == replace(report.outcome, ended_at=world.now, detail=r"\x1b[2J")


def test_a_node_that_gives_runs_back_rests_longer_each_time_and_fails_no_job():
    world = Simulation(broken := ModelNode("a", 4))
    array, tries = world.submit(array="1-100"), []
    for _ in range(600):
        decline_all(world, broken, Cause.NOT_STARTED)
        tries.append(len(world.starts))
        world.pass_time(1)
    assert len(set(tries)) == 9  # After 0, 2, 6, 14, 30, 62, 126, 254 and 510 s.
    assert world.job(array).array.failed == 0


def test_users_whom_no_node_knows_take_no_node_out_of_service(world):
    jobs = [world.submit(user=user) for _ in range(10) for user in ("new", "newer")]
    for _ in range(60):
        for node in world.nodes.values():
            decline_all(world, node, Cause.NO_ACCOUNT)
        world.pass_time(1)
    assert {world.job(job).outcome.cause for job in jobs} == {Cause.LAUNCH_FAILED}
    assert world.states(world.submit(), world.submit()) == [State.RUNNING] * 2


def test_a_job_that_one_node_cannot_start_neither_fails_nor_keeps_others_off_it(world):
    world.finish(world.submit("host=a"))
    job, node, waits = world.submit("host=b"), world.nodes["b"], []
    for _ in range(20):
        other, waited = world.submit("host=b", user="ben"), 0
        while world.states(other) != [State.RUNNING]:
            decline_all(world, node, Cause.NO_ACCOUNT, "ana")
            world.pass_time(1)
            waited += 1
        waits.append(waited)
        world.now += 60
        world.finish(other)
    assert world.job(job).outcome is None
    assert max(waits) <= 15
