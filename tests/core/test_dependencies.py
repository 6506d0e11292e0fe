import pytest

from gridmill import RefusedError
from gridmill.dialects.torque.depend import add_dependency, format_depends
from gridmill.model import limits
from gridmill.model.details import Details
from gridmill.model.ids import JobKey
from gridmill.model.indices import IndexSet
from gridmill.model.job import Spec, State
from gridmill.model.outcome import Cause
from gridmill.server.core import admission, control
from gridmill.server.core.admission import Submission
from gridmill.server.draft import Draft
from harness.meter import calls_made
from harness.simulation import ModelNode, Simulation, owner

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


def submission_with(text):
    draft = Draft(Spec("job", "batch"), Details())
    add_dependency(draft, text, "head")
    return Submission(owner("ana"), draft.spec, b"", depends=draft.depends, precedes=draft.precedes)


def altered_to_depend(world, key, text, tasks=None):
    wanted, indices = submission_with(text), tasks and IndexSet.of([tasks])
    world.event(control.alter, world.job(key), indices, "ana", lambda _: wanted)


def tasks_of(array, count):
    return ":".join(f"{array.number}[{index}]" for index in range(1, count + 1))


def test_a_job_that_is_altered_to_wait_for_more_of_another_is_explained(world):
    array = world.submit("ncpus=8", array="1-40", holds="u")
    waiter = depending(world, f"after:{tasks_of(array, 40)}")
    world.event(control.set_holds, world.job(JobKey(1, 1)), None, "ana", remove="u")
    assert world.running() == [JobKey(1, 1)]
    altered_to_depend(world, waiter, "afterok:1[1]")
    assert world.why(waiter).summary == "it waits for job 1[1].head to succeed"


def test_a_cycle_through_a_condition_that_the_altered_job_keeps_is_refused(world):
    depending(world, "on:1")
    second = depending(world, "afterok:1")
    with pytest.raises(RefusedError, match="wait for itself"):
        altered_to_depend(world, second, "beforeok:1")


def test_an_array_that_is_altered_to_precede_a_job_counts_once(world):
    waiter, array = depending(world, "on:2"), world.submit(array="1-3", holds="u")
    depending(world, "afterok:2[1]")
    altered_to_depend(world, array, "beforeok:1")
    for key in world.running():
        world.finish(key)
    assert (world.job(array).state, world.job(waiter).state) == (FINISHED, HELD)


@pytest.mark.parametrize("text", ["afterany:1", "afterokarray:1[]"])
def test_the_end_of_a_task_costs_the_same_however_many_jobs_wait_for_its_array(world, text):
    world.submit(array="1-100")
    alone = calls_made(world.finish, world.running()[0])
    world.event(admission.submit, [submission_with(text)] * 500)
    assert calls_made(world.finish, world.running()[0]) < 2 * alone


def test_many_jobs_can_precede_one_at_a_cost_in_proportion(world):
    def precede(count):
        waiter = depending(world, f"on:{count}")
        submission = submission_with(f"beforeok:{waiter.number}")._replace(holds="u")
        world.event(admission.submit, [submission] * count)
        assert len(world.job(waiter).depends.conditions) == count

    assert calls_made(precede, 800) < 10 * calls_made(precede, 100)


def test_many_tasks_can_be_made_to_wait_for_many_at_a_cost_in_proportion(world):
    def alter(count):
        first, second = (world.submit(array=f"1-{count}", holds="u") for _ in range(2))
        depending(world, f"afterok:{tasks_of(first, count)}")
        altered_to_depend(world, second, f"afterok:{first.number}", range(1, count + 1))

    assert calls_made(alter, 800) < 10 * calls_made(alter, 100)


def test_no_request_can_multiply_dependencies_past_the_limit(world, monkeypatch):
    text = f"afterok:{tasks_of(world.submit(array='1-10', holds='u'), 10)}"
    array, plain = depending(world, text, array="1-11"), world.submit(array="1-11", holds="u")
    tasks, before = range(1, 12), world.stored_jobs()
    paired = Submission(
        owner("ana"), Spec("job"), b"", indices=IndexSet.of([tasks]), paired_arrays=(array.number,)
    )
    monkeypatch.setattr(limits, "DEPENDENCIES_PER_REQUEST", 100)
    for request in (
        lambda: world.event(admission.submit, [submission_with(text)] * 11),
        lambda: world.event(admission.submit, [paired]),
        lambda: depending(world, f"afterok:{tasks_of(array, 11)}"),
        lambda: altered_to_depend(world, plain, text, tasks),
        lambda: world.event(control.set_holds, world.job(array), paired.indices, "ana", add="u"),
    ):
        with pytest.raises(RefusedError, match="limit of 100 dependencies"):
            request()
    assert world.stored_jobs() == before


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
