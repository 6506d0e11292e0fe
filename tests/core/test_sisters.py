"""A run that spans nodes starts on its first node last, and is over when all have said so."""

import pytest

from gridmill import RefusedError
from gridmill.link.node import Measured
from gridmill.model.job import State
from gridmill.model.outcome import Cause, Usage
from gridmill.server.core import control, loss, runs, sisters
from gridmill.server.core.cluster import run_id
from harness.meter import calls_made
from harness.simulation import ModelNode, Simulation


@pytest.fixture
def world():
    return Simulation(ModelNode("a", 1), ModelNode("b", 1))


def spanning(world, resources="", **spec):
    job = world.submit(f"nodes=a+b{resources}", **spec)
    return job, run_id(world.job(job)), *world.nodes.values()


def exchange(world, node):
    world.connect(node)
    while node.orders or node.reports:
        world.deliver_order(node) if node.orders else world.deliver_report(node)


def test_a_sister_that_declines_costs_no_run_even_of_a_job_that_cannot_be_rerun(world):
    job, run, _, sister = spanning(world, rerunnable=False)
    world.deliver_order(sister)
    sister.reports.clear()
    world.end_run(sister, run, cause=Cause.NOT_STARTED)
    assert (world.states(job), world.job(job).run_count, world.starts) == ([State.QUEUED], 0, {})
    assert [name for name, load in world.core.loads.items() if load.trouble] == ["b"]


def test_slots_stay_taken_through_a_restart_until_the_sisters_processes_are_gone(world):
    job, run, first, sister = spanning(world)
    following = world.submit("host=b")
    world.settle()
    world.end_run(first, run, 3)
    for _ in range(2):
        for node in (first, sister):
            exchange(world, node)
        assert run in sister.halted
        assert [world.job(key).state for key in (job, following)] == [State.RUNNING, State.QUEUED]
        world.restart_server()
    assert world.states(job, following) == [State.FINISHED, State.RUNNING]
    assert (world.job(job).outcome.exit_status, world.starts[run]) == (3, 1)


@pytest.mark.parametrize("limits", [",cput=10", ",cput=10,h_cpu=7"])
def test_live_usage_is_the_sum_over_the_nodes_and_so_is_what_cput_limits(world, limits):
    job, run, *_ = spanning(world, limits)
    world.settle()
    reports = [("a", 4, 100), ("b", 3, 50), ("b", 5, 20), ("a", 6, 100)]
    is_over = [
        world.event(runs.on_measured, node, Measured(run, Usage(1, *used)))
        for node, *used in reports
    ]
    assert (is_over, world.job(job).run.usage) == ([False, False, False, True], Usage(1, 11, 150))
    world.event(sisters.stop_for_cpu_time, world.job(job))
    assert world.states(job) == [State.FINISHED]
    assert world.job(job).outcome.cause is Cause.CPU_TIME


@pytest.mark.parametrize(("status", "run_count"), [(0, 1), (1, 2)])
def test_a_rebooted_sister_reruns_a_job_unless_its_script_has_succeeded(world, status, run_count):
    job, run, first, sister = spanning(world)
    world.settle()
    world.disconnect(sister)
    world.end_run(first, run, status)
    exchange(world, first)
    world.nodes["b"] = ModelNode("b", 1, boot_id="second")
    world.settle()
    assert world.job(job).run_count == run_count


def test_a_node_that_has_been_given_up_is_not_waited_for_after_a_restart(world):
    job, run, first, sister = spanning(world, rerunnable=False)
    world.settle()
    world.disconnect(first)
    world.event(loss.give_up_node, "a", "lost")
    world.restart_server()
    exchange(world, sister)
    world.end_run(sister, run)
    exchange(world, sister)
    assert world.job(job).outcome.cause is Cause.LOST


def test_purging_stops_the_wait_for_a_sister_that_is_down(world):
    job, run, first, sister = spanning(world)
    world.settle()
    world.disconnect(sister)
    world.event(control.cancel, world.job(job), None, "root")
    world.event(loss.purge, world.job(job), "root", running_too=True)
    exchange(world, first)
    assert world.job(job).state is State.RUNNING
    world.end_run(first, run)
    exchange(world, first)
    assert world.job(job).outcome.cause is Cause.CANCELLED


def test_a_signal_goes_to_all_of_a_jobs_nodes_or_is_refused(world):
    job, _, _, sister = spanning(world)
    with pytest.raises(RefusedError, match="not running yet"):
        world.event(control.signal, world.job(job), 10)
    world.settle()
    world.disconnect(sister)
    with pytest.raises(RefusedError, match="its node b is down"):
        world.event(control.signal, world.job(job), 10)


def test_an_interactive_job_that_loses_a_sister_before_it_has_begun_waits_again(world):
    job, _, _, sister = spanning(world, interactive=True, rerunnable=False)
    world.disconnect(sister)
    world.event(loss.give_up_node, "b", "lost")
    assert (world.job(job).outcome, world.job(job).run_count) == (None, 0)


def test_a_wide_jobs_reports_cost_in_proportion_to_its_nodes():
    def cost(count):
        world = Simulation(*(ModelNode(f"n{number}", 1) for number in range(count)))
        job = world.submit(f"nodes={count}")

        def report():
            for node in world.nodes:
                runs.on_measured(world.core, node, Measured(run_id(world.job(job)), Usage(1, 2)))

        calls = calls_made(report)
        assert world.job(job).run.usage == Usage(1, 2 * count)
        return calls + calls_made(world.finish, job)

    assert cost(160) < 10 * cost(20)
