"""Jobs that wait for other jobs."""

from collections import defaultdict
from enum import Enum, auto
from math import inf

from msgspec.structs import replace

from gridmill.model.ids import JobKey
from gridmill.model.indices import IndexSet
from gridmill.model.job import WAITING, Array, Condition, Event, Job, State
from gridmill.model.outcome import Cause, Outcome
from gridmill.server.core import lifecycle
from gridmill.server.core.cluster import Cluster

_SHORT_LIST = 32


class Verdict(Enum):
    MET = auto()
    OPEN = auto()
    IMPOSSIBLE = auto()


def verdict(condition: Condition, target: Job | None) -> Verdict:
    if target is None:
        return Verdict.MET  # It has left the history. Had it failed us, that was acted on at once.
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
    watches = cluster.watches
    while watches.noticed:
        news: defaultdict[JobKey, dict[JobKey, Job | None]] = defaultdict(dict)
        noticed, watches.noticed = watches.noticed, {}
        for key in noticed:
            target = cluster.jobs.find(key)
            for condition, watchers in watches.watchers.get(key, {}).items():
                if condition is None or verdict(condition, target) is not Verdict.OPEN:
                    for watcher in watchers:
                        news[watcher][key] = target
            if target is None or target.state is State.FINISHED:
                watches.watchers.pop(key, None)
        for watcher in sorted(news):
            job = cluster.jobs.get(watcher)
            if job and job.state in WAITING and _calls_for_review(cluster, job, news[watcher]):
                _review(cluster, job)


def unmet(cluster: Cluster, job: Job) -> list[Condition]:
    watch = cluster.watches.of.get(job.key)
    return [each for each in job.depends.conditions if not (watch and each.target in watch.met)]


def _calls_for_review(cluster: Cluster, job: Job, news: dict[JobKey, Job | None]) -> bool:
    """A long list of conditions is rewritten only when it has halved, so its cost stays linear."""
    watch = cluster.watches.of.get(job.key)
    if watch is None or job.depends.gang_size or job.depends.gang_leader:
        return True
    for key in news.keys() & watch.conditions.keys():
        verdicts = {verdict(each, news[key]) for each in watch.conditions[key]}
        if Verdict.IMPOSSIBLE in verdicts:
            return True
        if verdicts == {Verdict.MET}:
            watch.met.add(key)
    enough = min(len(watch.conditions) / 2, job.depends.awaited or inf)
    return len(watch.met) >= (enough if len(watch.conditions) > _SHORT_LIST else 1)


def _review(cluster: Cluster, job: Job) -> None:
    depends = job.depends
    leader = cluster.jobs.find(depends.gang_leader) if depends.gang_leader else None
    if leader and leader.state is State.FINISHED:
        _doom(cluster, job, leader)
        return
    if watch := cluster.watches.of.get(job.key):
        watch.met.clear()  # Those that remain are open: a start can be taken back.
    remaining, awaited, let_down_by = [], depends.awaited, None
    for condition in depends.conditions:
        target = cluster.jobs.find(condition.target)
        result = verdict(condition, target)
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
    elif depends.gang_size and lifecycle.waiting_state(cluster, job) is not job.state:
        lifecycle.wait(cluster, job)


def _doom(cluster: Cluster, job: Job, target: Job) -> None:
    detail = f"Job deleted as result of dependency on job {target.id(cluster.site.name)}"
    outcome = Outcome(Cause.DEPENDENCY, cluster.now, detail=detail)
    if job.array:
        lifecycle.abandon_pending(cluster, job, IndexSet(), outcome)
    else:
        lifecycle.finish(cluster, job, outcome)
