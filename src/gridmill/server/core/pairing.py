"""Arrays that wait for others task by task.

A task stands for the indices from its own up to the next task's, and waits for the tasks of the
other array that stand for any of those. Each task that waits, or is waited for, gets a record,
and from then on is an ordinary dependency.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.indices import IndexSet
from gridmill.model.job import Condition, Event, Job, State
from gridmill.server.core import lifecycle
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.table import implied_task


def check(cluster: Cluster, job: Job, numbers: Sequence[int]) -> None:
    pairs = 0
    for other in _listed(cluster, numbers):
        if not (job.array and other.array):
            raise RefusedError(Fault.BAD_DEPENDENCY, "only arrays can be paired task by task")
        own, others = job.array.indices, other.array.indices
        if own.first != others.first or _last(own) >= _end(others) or _last(others) >= _end(own):
            raise RefusedError(
                Fault.BAD_DEPENDENCY,
                f"the tasks {own} do not cover the same range as those of job "
                f"{other.key.number}, which are {others}",
            )
        pairs += max(len(own), len(others))
    limits.enforce(pairs, limits.TASKS_ALTERED_AT_ONCE, "tasks that wait for their counterparts")
    # The conditions of the array as a whole are copied to each of its tasks.
    copies = pairs * len(job.depends.conditions)
    limits.enforce(copies, limits.ARRAY_TASKS, "dependencies among the tasks of one array")


def link(cluster: Cluster, key: JobKey, numbers: Sequence[int]) -> None:
    """Make the tasks of an array that has just been put wait for their counterparts."""
    parent = cluster.jobs[key]
    if not (numbers and parent.array):
        return
    awaited: defaultdict[int, list[Condition]] = defaultdict(list)
    targets: dict[JobKey, Job] = {}
    for other in _listed(cluster, numbers):
        assert other.array is not None
        for index, counterpart in _pairs(parent.array.indices, other.array.indices):
            target = JobKey(other.key.number, counterpart)
            if counterpart in other.array.pending:
                targets[target] = implied_task(other, counterpart)
            if target in targets or cluster.jobs.get(target):
                awaited[index].append(Condition(Event.ENDED, target))
    # Each is put once, and held already: as a queued one it would pass through the scheduler.
    held, common = replace(parent, state=State.HELD), parent.depends
    tasks = (
        replace(
            implied_task(held, index),
            depends=replace(common, conditions=(*common.conditions, *own)),
        )
        for index, own in awaited.items()
    )
    lifecycle.give_records(cluster, [*targets.values(), *tasks])


def _listed(cluster: Cluster, numbers: Sequence[int]) -> Iterator[Job]:
    return filter(None, map(cluster.jobs.listed.get, numbers))


def _pairs(own: IndexSet, others: IndexSet) -> Iterator[tuple[int, int]]:
    indices, counterparts = list(own), list(others)
    for index, end in zip(indices, [*indices[1:], _end(own)], strict=True):
        first, beyond = bisect_right(counterparts, index) - 1, bisect_left(counterparts, end)
        yield from ((index, counterpart) for counterpart in counterparts[first:beyond])


def _last(indices: IndexSet) -> int:
    return indices.spans[-1][1]


def _end(indices: IndexSet) -> int:
    return _last(indices) + indices.spans[-1][2]
