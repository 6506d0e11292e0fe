"""Jobs that wait for other jobs."""

from collections import defaultdict
from enum import Enum, auto

from msgspec.structs import replace

from gridmill.model.ids import JobKey
from gridmill.model.indices import IndexSet
from gridmill.model.job import WAITING, Array, Condition, Event, Job, State
from gridmill.model.outcome import Cause, Outcome
from gridmill.server.core import lifecycle
from gridmill.server.core.cluster import Cluster


class Verdict(Enum):
    MET = auto()
    OPEN = auto()
    IMPOSSIBLE = auto()


def verdict(condition: Condition, target: Job) -> Verdict:
    if target.array and condition.tasks is not None:
        return _verdict_on_tasks(condition.event, condition.tasks, target.array)
    if condition.event is Event.STARTED:
        met = bool(target.array.started if target.array else target.run_count)
    elif target.outcome is None:
        met = False
    else:
        unwanted = Event.FAILED if target.outcome.succeeded else Event.SUCCEEDED
        met = condition.event is not unwanted
    if met:
        return Verdict.MET
    return Verdict.IMPOSSIBLE if target.state is State.FINISHED else Verdict.OPEN


def _verdict_on_tasks(event: Event, tasks: int, array: Array) -> Verdict:
    size = len(array.indices)
    have = {
        Event.STARTED: array.started,
        Event.SUCCEEDED: array.succeeded,
        Event.FAILED: array.failed,
        Event.ENDED: array.ended,
    }[event]
    wanted = tasks or size
    if have >= wanted:
        return Verdict.MET
    return Verdict.OPEN if have + size - array.ended >= wanted else Verdict.IMPOSSIBLE


def settle(cluster: Cluster) -> None:
    """Release or end the jobs that wait for those which have changed, and so on down the chain."""
    while cluster.noticed:
        news: defaultdict[JobKey, dict[JobKey, Job]] = defaultdict(dict)
        noticed, cluster.noticed = cluster.noticed, {}
        for key in noticed:
            target = cluster.jobs.find(key)
            assert target is not None
            for watcher in cluster.watchers.get(key, ()):
                news[watcher][key] = target
            if target.state is State.FINISHED:
                cluster.watchers.pop(key, None)
        for watcher in sorted(news):
            job = cluster.jobs.get(watcher)
            if job and job.state in WAITING:
                _review(cluster, job, news[watcher])


def _review(cluster: Cluster, job: Job, targets: dict[JobKey, Job]) -> None:
    depends = job.depends
    leader = targets.get(depends.gang_leader) if depends.gang_leader else None
    if leader and leader.state is State.FINISHED:
        _doom(cluster, job, leader)
        return
    remaining, awaited, let_down_by = [], depends.awaited, None
    for condition in depends.conditions:
        target = targets.get(condition.target)
        result = verdict(condition, target) if target else Verdict.OPEN
        if result is Verdict.OPEN:
            remaining.append(condition)
        elif result is Verdict.MET:
            awaited -= condition.counted
        elif condition.counted:
            let_down_by = target
        else:
            assert target is not None
            _doom(cluster, job, target)
            return
    if let_down_by and sum(condition.counted for condition in remaining) < awaited:
        _doom(cluster, job, let_down_by)
    elif len(remaining) < len(depends.conditions):
        kept = tuple(condition for condition in remaining if awaited > 0 or not condition.counted)
        depends = replace(depends, conditions=kept, awaited=max(awaited, 0))
        lifecycle.wait(cluster, replace(job, depends=depends))
    elif depends.gang_size:
        lifecycle.wait(cluster, job)


def _doom(cluster: Cluster, job: Job, target: Job) -> None:
    detail = f"Job deleted as result of dependency on job {target.id(cluster.site.name)}"
    outcome = Outcome(Cause.DEPENDENCY, cluster.now, detail=detail)
    if job.array:
        lifecycle.abandon_pending(cluster, job, IndexSet(), outcome)
    else:
        lifecycle.finish(cluster, job, outcome)
