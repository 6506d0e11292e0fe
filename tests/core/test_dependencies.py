import pytest

from gridmill import RefusedError
from gridmill.dialects.torque.depend import add_dependency, format_depends
from gridmill.model.details import Details
from gridmill.model.ids import JobKey
from gridmill.model.job import Spec, State
from gridmill.model.outcome import Cause
from gridmill.server.core import control
from gridmill.server.core.admission import Submission
from gridmill.server.draft import Draft
from harness.simulation import ModelNode, Simulation

HELD, QUEUED, RUNNING, FINISHED = State.HELD, State.QUEUED, State.RUNNING, State.FINISHED


@pytest.fixture
def world():
    return Simulation(ModelNode("n1", 8))


def depending(world, text, resources="", **options):
    draft = Draft(Spec("job"), Details())
    for item in text.split(","):
        add_dependency(draft, item, "head")
    return world.submit(resources, depends=draft.depends, precedes=draft.precedes, **options)


@pytest.mark.parametrize(
    ("kind", "returncode", "state"),
    [
        ("afterok", 0, RUNNING),
        ("afterok", 1, FINISHED),
        ("afternotok", 0, FINISHED),
        ("afternotok", -9, RUNNING),
        ("afterany", 0, RUNNING),
        ("afterany", 1, RUNNING),
    ],
)
@pytest.mark.parametrize("reverse", [False, True])
def test_a_job_runs_or_is_deleted_by_how_the_other_ended(world, kind, returncode, state, reverse):
    if reverse:
        later = depending(world, "on:1")
        earlier = depending(world, f"{kind.replace('after', 'before')}:{later.number}")
    else:
        earlier = world.submit()
        later = depending(world, f"{kind}:{earlier.number}")
    assert world.states(later) == [HELD]
    world.restart_server()
    world.finish(earlier, returncode)
    assert world.states(later) == [state]
    if state is FINISHED:
        outcome = world.job(later).outcome
        assert (outcome.cause, outcome.exit_status) == (Cause.DEPENDENCY, 271)
        assert outcome.detail.endswith(f"dependency on job {earlier.number}.head")


def test_after_waits_only_for_the_start(world):
    first = world.submit(holds="u")
    second = depending(world, "after:1")
    assert world.states(second) == [HELD]
    world.event(control.set_holds, world.job(first), None, "ana", remove="u")
    assert world.states(first, second) == [RUNNING, RUNNING]


@pytest.mark.parametrize(
    ("text", "states"),
    [
        ("afterokarray:1[]", [HELD, FINISHED, FINISHED]),
        ("afterok:1[]", [HELD, HELD, FINISHED]),
        ("afterokarray:1[][2]", [HELD, HELD, RUNNING]),
        ("afterokarray:1[][1].head", [RUNNING, RUNNING, RUNNING]),
        ("afternotokarray:1[][1]", [HELD, RUNNING, RUNNING]),
        ("afternotokarray:1[]", [FINISHED, FINISHED, FINISHED]),
        ("afternotok:1[]", [HELD, HELD, RUNNING]),
        ("afteranyarray:1[]", [HELD, HELD, RUNNING]),
        ("afterstartarray:1[]", [HELD, RUNNING, RUNNING]),
        ("afterok:1[3]", [HELD, HELD, RUNNING]),
    ],
)
def test_conditions_on_an_array_whose_second_task_fails(world, text, states):
    world.submit(array="1-3%1")
    waiter = depending(world, text)
    seen = []
    for index in (1, 2, 3):
        world.finish(JobKey(1, index), returncode=int(index == 2))
        seen += world.states(waiter)
    assert seen == states


def test_an_array_can_precede_a_job(world):
    later = depending(world, "on:1")
    depending(world, "beforeokarray:1", array="1-2")
    world.finish(JobKey(2, 1))
    assert world.states(later) == [HELD]
    world.finish(JobKey(2, 2))
    assert world.states(later) == [RUNNING]


def test_on_counts_the_conditions_that_are_met(world):
    later = depending(world, "on:2")
    first, second, third = (depending(world, "beforeok:1") for _ in range(3))
    world.finish(first)
    world.finish(second, returncode=1)
    assert world.states(later) == [HELD]
    world.finish(third)
    assert world.states(later) == [RUNNING]


def test_a_gang_starts_together_or_not_at_all(world):
    blocker = world.submit("ncpus=3")
    leader = depending(world, "synccount:1", "ncpus=3")
    assert world.states(leader) == [HELD]
    member = depending(world, "syncwith:2", "ncpus=3")
    assert world.states(leader, member) == [QUEUED, HELD]
    world.finish(blocker)
    assert world.states(leader, member) == [RUNNING, RUNNING]


def test_a_failure_ends_a_chain_of_any_length(world):
    head = world.submit()
    chain = [depending(world, f"afterok:{number}") for number in range(1, 3000)]
    world.finish(head, returncode=1)
    assert set(world.states(*chain)) == {FINISHED}


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("afterok:99", {}, "no job 99.head"),
        ("afterok:1.elsewhere", {}, "another server"),
        ("beforeok:2", {}, "not submitted with depend=on"),
        ("beforeok:1", {"user": "ben"}, "another user"),
        ("afterok:2,beforeok:1", {}, "wait for itself"),
        ("syncwith:1", {}, "no synccount"),
        ("syncwith:3", {"resources": "ncpus=5"}, "feasible"),
        ("afterok:", {}, "needs a job id"),
        ("afterokk:1", {}, "did you mean afterok"),
    ],
)
def test_what_can_never_be_met_is_refused(world, text, options, words):
    depending(world, "on:1")
    depending(world, "afterany:1")
    depending(world, "synccount:1", "ncpus=4")
    with pytest.raises(RefusedError, match=words):
        depending(world, text, **options)


def test_a_job_waits_for_the_last_of_hundreds_through_a_restart(world):
    world.submit(array="1-300")
    waiter = depending(world, "afterok:" + ":".join(f"1[{index}]" for index in range(1, 301)))
    for index in range(1, 300):
        world.finish(JobKey(1, index))
        if index % 70 == 0:
            world.restart_server()
    assert (world.why(waiter).summary, world.why(waiter).details) == (
        "it waits for job 1[300].head to succeed",
        [],
    )
    world.finish(JobKey(1, 300))
    assert world.states(waiter) == [RUNNING]


def altered_to_depend(world, key, text):
    def change(job):
        draft = Draft(job.spec, Details())
        add_dependency(draft, text, "head")
        return Submission(job.owner, job.spec, job.details, job.holds, depends=draft.depends)

    world.event(control.alter, world.job(key), None, "ana", change)


def test_a_cycle_through_a_pending_task_is_refused(world):
    first = world.submit(holds="u")
    depending(world, "afterok:1", array="1-3")
    with pytest.raises(RefusedError, match="wait for itself"):
        altered_to_depend(world, first, "afterok:2[1]")


def test_a_gangs_leader_cannot_drop_the_gang_and_take_a_held_member_along(world):
    leader = depending(world, "synccount:1")
    depending(world, "syncwith:1", holds="s")
    with pytest.raises(RefusedError, match="waiting to start with it"):
        altered_to_depend(world, leader, "on:0")
    assert world.running() == []


def test_only_what_is_still_awaited_is_shown(world):
    first, _, _ = world.submit(), world.submit(), world.submit(array="1-3")
    waiter = depending(world, "afterok:1:2,afteranyarray:3[][2]")
    world.finish(first)
    shown = format_depends(world.job(waiter).depends, "head")
    assert shown == "afterok:2.head,afteranyarray:3[][2].head"
