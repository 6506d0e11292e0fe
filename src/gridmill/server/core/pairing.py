"""Arrays that wait for others task by task.

A task stands for the indices from its own up to the next task's, and waits for the tasks of the
other array that stand for any of those. Each task that waits, or is waited for, gets a record,
and from then on is an ordinary dependency. That is done a slice at a time; until then the task
is held by `Depends.paired`, so a restart takes the work up where it was.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter

from msgspec.structs import replace

from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.indices import IndexSet
from gridmill.model.job import Condition, Event, Job
from gridmill.server.core import lifecycle
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.table import implied_task
from gridmill.server.core.ties import check_count

_WORK_PER_SLICE = 400
"""A few milliseconds, in units of one record or one condition."""


def check(cluster: Cluster, job: Job, numbers: Sequence[int]) -> None:
    pairs = copies = 0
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
        copies += len(other.array.pending) * len(other.depends.conditions)
    limits.enforce(pairs, limits.TASKS_ALTERED_AT_ONCE, "tasks that wait for their counterparts")
    check_count(copies + pairs * len(job.depends.conditions))


def link(cluster: Cluster) -> bool:
    """Make some more tasks wait for their counterparts. Return whether any are left."""
    unpaired, work = cluster.watches.unpaired, 0
    while unpaired and work < _WORK_PER_SLICE:
        job = cluster.jobs[next(iter(unpaired))]
        others = [other for other in _listed(cluster, job.depends.paired) if not other.outcome]
        if other := next((each for each in others if each.array and each.array.pending), None):
            work += _record_some(cluster, other)
        elif job.array and job.array.pending and others:
            work += _link_some(cluster, job, others)
        else:
            work += len((linked := _linked(cluster, job, others)).depends.conditions) + 1
            lifecycle.wait(cluster, linked)
    return bool(unpaired)


def _record_some(cluster: Cluster, parent: Job) -> int:
    """The last come first: an array's pending tasks start before those that have records."""
    assert parent.array is not None
    spans = reversed(parent.array.pending.spans)
    indices = chain.from_iterable(range(last, first - 1, -step) for first, last, step in spans)
    count = 1 + _WORK_PER_SLICE // (1 + len(parent.depends.conditions))
    tasks = [implied_task(parent, index) for index in islice(indices, count)]
    lifecycle.give_records(cluster, tasks)
    return _WORK_PER_SLICE * len(tasks) // count + 1


def _link_some(cluster: Cluster, parent: Job, others: list[Job]) -> int:
    assert parent.array is not None
    tasks, work = [], 0
    for index in parent.array.pending:
        tasks.append(_linked(cluster, implied_task(parent, index), others))
        work += len(tasks[-1].depends.conditions) + 1
        if work >= _WORK_PER_SLICE:
            break
    lifecycle.give_records(cluster, tasks)
    for task in tasks:
        if not task.depends.conditions:
            lifecycle.wait(cluster, task)
    return work


def _linked(cluster: Cluster, job: Job, others: list[Job]) -> Job:
    """Return a task as it waits for its unfinished counterparts, all of which have records."""
    own = cluster.jobs.listed[job.key.number].array
    assert own is not None
    start = job.key.task
    end = start + own.indices.spans[0][2]  # Only Grid Engine's arrays wait so. They are one span.
    targets = [
        JobKey(other.key.number, index)
        for other in others
        if other.array and job.is_task
        for index in _standing_for(other.array.indices, start, end)
    ]
    added = [Condition(Event.ENDED, target) for target in targets if cluster.jobs.get(target)]
    conditions = (*job.depends.conditions, *added)
    return replace(job, depends=replace(job.depends, conditions=conditions, paired=()))


def _listed(cluster: Cluster, numbers: Sequence[int]) -> Iterator[Job]:
    return filter(None, map(cluster.jobs.listed.get, numbers))


def _standing_for(indices: IndexSet, start: int, end: int) -> Iterator[int]:
    spans, first_of = indices.spans, itemgetter(0)
    low, high = bisect_right(spans, start, key=first_of) - 1, bisect_left(spans, end, key=first_of)
    for first, last, step in spans[low:high]:
        span = range(first, last + 1, step)
        yield from span[max(bisect_right(span, start) - 1, 0) : bisect_left(span, end)]


def _last(indices: IndexSet) -> int:
    return indices.spans[-1][1]


def _end(indices: IndexSet) -> int:
    return _last(indices) + indices.spans[-1][2]
