"""Arrays that wait for others task by task, which are paired a slice at a time."""

import random

import pytest

from gridmill import RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.indices import IndexSet
from gridmill.model.job import Condition, Depends, Event, Spec, State
from gridmill.server.core import admission, control, dispatch, pairing
from gridmill.server.core.admission import Submission
from harness.simulation import Simulation, owner


def submit_array(world, tasks, *paired):
    """Submit it, but leave the pairing to the next commit."""
    indices = IndexSet.of([tasks])
    submission = Submission(
        owner("ana"), Spec("job"), b"", indices=indices, paired_arrays=tuple(paired)
    )
    return admission.submit(world.core, [submission])[0].key.number


def awaited(world, number):
    return {
        task.key.task: [each.target for each in task.depends.conditions]
        for task in world.core.jobs.tasks_of(number)
    }


@pytest.mark.parametrize("seed", range(12))
def test_each_task_waits_for_those_that_share_its_indices_whatever_comes_between(seed, monkeypatch):
    monkeypatch.setattr(pairing, "_WORK_PER_SLICE", 5)
    chance, world = random.Random(seed), Simulation()
    steps = chance.choices([1, 2, 3, 6], k=3)
    first = submit_array(world, range(1, 37, steps[0]))
    control.cancel(world.core, world.job(JobKey(first, 1)), None, "ana")
    second = submit_array(world, range(1, 37, steps[1]), first)
    third = submit_array(world, range(1, 37, steps[2]), second)
    for _ in range(chance.randrange(20)):
        pairing.link(world.core)
    control.set_holds(world.core, world.job(JobKey(third, 31)), None, "ana", add="u")
    with monkeypatch.context() as stalled:
        stalled.setattr(dispatch, "advance", lambda _: False)
        world.commit()
    world.restart_server()
    world.commit()
    for number, own_step, step in ((second, steps[1], steps[0]), (third, steps[2], steps[1])):
        assert awaited(world, number) == {
            own: [
                JobKey(number - 1, other)
                for other in range(1, 37, step)
                if other < own + own_step and own < other + step and (number, other) != (second, 1)
            ]
            for own in range(1, 37, own_step)
        }
        for task in world.core.jobs.tasks_of(number):
            assert (task.state is State.HELD) == bool(task.depends.conditions or task.holds)


def test_large_arrays_are_paired_in_small_commits():
    world = Simulation()
    submit_array(world, range(1, 2001), submit_array(world, range(1, 2001)))
    sizes, is_unfinished = [], True
    while is_unfinished:
        is_unfinished = dispatch.advance(world.core)
        sizes.append(len(world.core.take_changes().jobs))
    assert sum(sizes) > 4000
    assert max(sizes) < 1000


def test_an_array_cannot_be_made_to_wait_for_one_that_is_yet_to_be_paired_with_it():
    world = Simulation()
    first = world.job(JobKey(submit_array(world, range(1, 9))))
    second = submit_array(world, range(1, 9), first.key.number)
    depends = Depends((Condition(Event.ENDED, JobKey(second)),))
    wanted = Submission(first.owner, first.spec, b"", depends=depends)
    with pytest.raises(RefusedError, match="would wait for itself"):
        control.alter(world.core, first, None, "ana", lambda _: wanted)
