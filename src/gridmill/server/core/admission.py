"""Checking a new job, or a change to one, and taking it in."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import JobKey, format_id
from gridmill.model.indices import IndexSet
from gridmill.model.job import (
    NO_DEPENDS,
    WAITING,
    Array,
    Condition,
    Depends,
    Job,
    Owner,
    Spec,
    State,
)
from gridmill.model.resources import request_of
from gridmill.scheduler.nodes import NodeLoad
from gridmill.scheduler.placement import Obstacle, place
from gridmill.server.core import lifecycle
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.dependencies import Verdict, verdict


class Submission(NamedTuple):
    owner: Owner
    spec: Spec
    details: bytes
    holds: str = ""
    indices: IndexSet | None = None
    running_limit: int = 0
    depends: Depends = NO_DEPENDS
    precedes: tuple[Condition, ...] = ()
    """Each target is to wait for the condition's event in this job (`before`)."""


def submit(cluster: Cluster, submissions: Sequence[Submission]) -> list[Job]:
    """Take in all of the jobs, or refuse them all."""
    checked: dict[tuple[str, object], str] = {}
    joining: list[JobKey] = []
    accepted = []
    for submission in submissions:
        spec = submission.spec
        likeness = (spec.queue, spec.resources)
        if likeness not in checked:
            checked[likeness] = _queue_for(cluster, spec)
            check_resources(cluster, [spec])
        depends = checked_depends(cluster, submission, None, joining)
        accepted.append((submission, replace(spec, queue=checked[likeness]), depends))
    return [_enter(cluster, *entry) for entry in accepted]


def _queue_for(cluster: Cluster, spec: Spec) -> str:
    name = spec.queue or cluster.site.settings.default_queue
    if not name:
        raise RefusedError(Fault.NO_DEFAULT_QUEUE, "there is no default queue; name one with -q")
    if not cluster.site.queue(name).enabled:
        raise RefusedError(Fault.QUEUE_DISABLED, f"queue {name} does not accept jobs now")
    return name


def check_resources(cluster: Cluster, gang: Iterable[Spec]) -> None:
    """Refuse jobs that could not run at once even if every node were up and empty."""
    empty = {name: NodeLoad(node) for name, node in cluster.site.nodes.items()}
    for position, spec in enumerate(gang):
        shares = place(request_of(spec.resources), empty.values())
        if not empty:
            return  # No node has reported yet, so there is nothing to judge by.
        if isinstance(shares, Obstacle):
            raise RefusedError(Fault.UNSATISFIABLE, f"cannot locate feasible nodes ({shares})")
        for share in shares:
            empty[share.node].take(JobKey(position), share)


def checked_depends(
    cluster: Cluster, submission: Submission, key: JobKey | None, joining: list[JobKey]
) -> Depends:
    """Return what a job must still wait for. `key` is the job's own, if it has one yet.

    `joining` lists the gangs that the request's earlier jobs join, and gains this one's.
    """
    depends = submission.depends
    if depends is NO_DEPENDS and not submission.precedes:
        return depends
    unmet = []
    for condition in depends.conditions:
        target = _target(cluster, condition.target, key)
        result = verdict(condition, target)
        if result is Verdict.IMPOSSIBLE:
            _refuse(cluster, target, _why_impossible(target))
        if result is Verdict.OPEN:
            unmet.append(condition)
    for condition in submission.precedes:
        target = _own_waiting_target(cluster, condition.target, key, submission.owner)
        if not target.depends.awaited:
            _refuse(cluster, target, "was not submitted with depend=on:COUNT")
    if depends.gang_size or depends.gang_leader:
        _check_gang(cluster, submission, key, joining)
    waits_for = [condition.target for condition in unmet]
    _check_no_cycle(
        cluster, key, waits_for, {condition.target for condition in submission.precedes}
    )
    return replace(depends, conditions=tuple(unmet))


def link(cluster: Cluster, key: JobKey, precedes: Iterable[Condition]) -> None:
    """Tie a job that has just been put to those that it waits for and those that it precedes."""
    for condition in cluster.jobs[key].depends.conditions:
        target = cluster.jobs.find(condition.target)
        assert target is not None
        if target.state is not State.FINISHED:
            lifecycle.with_own_record(cluster, target)
    for condition in precedes:
        target = cluster.jobs.find(condition.target)
        assert target is not None
        lifecycle.with_own_record(cluster, target)
        reversed_condition = Condition(condition.event, key, condition.tasks, counted=True)
        for job in [target, *(cluster.jobs.tasks_of(target.key.number) if target.array else ())]:
            if job.state in WAITING and job.depends.awaited:
                conditions = (*job.depends.conditions, reversed_condition)
                lifecycle.wait(
                    cluster, replace(job, depends=replace(job.depends, conditions=conditions))
                )
        cluster.noticed[key] = None


def _enter(cluster: Cluster, submission: Submission, spec: Spec, depends: Depends) -> Job:
    key = JobKey(cluster.next_number)
    cluster.next_number += 1
    indices = submission.indices
    job = Job(
        key,
        submission.owner,
        spec,
        submission.details,
        submitted_at=cluster.now,
        changed_at=cluster.now,
        holds=submission.holds,
        depends=depends,
        array=Array(indices, indices, submission.running_limit) if indices else None,
    )
    lifecycle.wait(cluster, job)
    link(cluster, key, submission.precedes)
    return cluster.jobs[key]


def _check_gang(
    cluster: Cluster, submission: Submission, key: JobKey | None, joining: list[JobKey]
) -> None:
    depends = submission.depends
    if submission.indices or (key and key.task >= 0):
        raise RefusedError(Fault.BAD_DEPENDENCY, "an array cannot start together with other jobs")
    if depends.gang_leader is None:
        return
    if depends.gang_size:
        raise RefusedError(Fault.BAD_DEPENDENCY, "a job takes synccount or syncwith, not both")
    if submission.spec.start_after > cluster.now:
        raise RefusedError(Fault.BAD_DEPENDENCY, "give the start time to the job with synccount")
    leader = _own_waiting_target(cluster, depends.gang_leader, key, submission.owner)
    others = [cluster.jobs[member] for member in cluster.gangs.get(leader.key, set()) - {key}]
    if len(others) + joining.count(leader.key) >= leader.depends.gang_size:
        _refuse(cluster, leader, "has no synccount, or has all the jobs that it asked for")
    check_resources(cluster, [leader.spec, *(member.spec for member in others), submission.spec])
    joining.append(leader.key)


def _check_no_cycle(
    cluster: Cluster, key: JobKey | None, waits_for: list[JobKey], precedes: set[JobKey]
) -> None:
    """A new job can close a cycle only through `before`; an altered one, through itself too."""
    downstream = precedes | {key} if key else precedes
    seen = set()
    while downstream and waits_for:
        current = waits_for.pop()
        if current in downstream:
            name = format_id(current, cluster.site.name)
            raise RefusedError(Fault.BAD_DEPENDENCY, f"job {name} would wait for itself")
        if current not in seen and (job := cluster.jobs.get(current)):
            seen.add(current)
            waits_for += [condition.target for condition in job.depends.conditions]


def _target(cluster: Cluster, target: JobKey, own: JobKey | None) -> Job:
    job = cluster.jobs.find(target)
    if job is None:
        name = format_id(target, cluster.site.name)
        raise RefusedError(Fault.BAD_DEPENDENCY, f"there is no job {name}")
    if own and own.number == target.number and (own == target or min(own.task, target.task) < 0):
        _refuse(cluster, job, "would wait for itself")
    return job


def _own_waiting_target(cluster: Cluster, target: JobKey, own: JobKey | None, owner: Owner) -> Job:
    job = _target(cluster, target, own)
    if job.owner.uid != owner.uid:
        _refuse(cluster, job, "belongs to another user")
    if job.state not in WAITING:
        _refuse(cluster, job, "no longer waits")
    return job


def _why_impossible(target: Job) -> str:
    if target.array:
        array = target.array
        return (
            f"has {len(array.indices)} tasks, of which {array.succeeded} succeeded and "
            f"{array.failed} failed, so the condition can never be met"
        )
    assert target.outcome is not None
    status = target.outcome.exit_status
    return f"has ended with exit status {status}, so the condition can never be met"


def _refuse(cluster: Cluster, target: Job, reason: str) -> NoReturn:
    raise RefusedError(Fault.BAD_DEPENDENCY, f"job {target.id(cluster.site.name)} {reason}")
