"""Checking a new job, or a change to one, and taking it in."""

from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import WHOLE, JobKey, format_id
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
from gridmill.model.record import Happening
from gridmill.model.site import Site
from gridmill.scheduler.placement import place
from gridmill.scheduler.views import Now
from gridmill.server.core import lifecycle, pairing, policy, routing
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.delegated import check_may_gang
from gridmill.server.core.dependencies import Verdict, verdict
from gridmill.server.core.policy import Arrivals, Entry

_MOST_ADMITTED = 1024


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
    paired_arrays: tuple[int, ...] = ()


def submit(cluster: Cluster, submissions: Iterable[Submission]) -> list[Job]:
    """Take in all of the jobs, or refuse them all."""
    jobs, precedes = checked(cluster, submissions)
    cluster.next_number += len(jobs)
    for position, new in enumerate(jobs):
        lifecycle.wait(cluster, new)
        job = jobs[position] = cluster.jobs[new.key]
        cluster.record(Happening.QUEUED, job)
        link(cluster, job.key, precedes[position])
    return jobs


def checked(
    cluster: Cluster, submissions: Iterable[Submission]
) -> tuple[list[Job], list[tuple[Condition, ...]]]:
    """Return the jobs that `submit` would make and what each precedes, or refuse as it would."""
    templates: dict[int, tuple[Job, Submission]] = {}
    admitted: dict[Hashable, Job] = {}
    arrivals, joining = Arrivals(), list[JobKey]()
    jobs, precedes = [], []
    for number, submission in enumerate(submissions, cluster.next_number):
        if id(submission) not in templates:
            if len(templates) == _MOST_ADMITTED:
                templates.clear()
            # While a submission is kept here, no other can have its id.
            templates[id(submission)] = _new_job(cluster, submission, admitted), submission
        job = replace(templates[id(submission)][0], key=JobKey(number))
        precedes.append(submission.precedes)
        queue, size = cluster.site.queues[job.spec.queue], policy.size_of(job)
        policy.check_room(cluster, job, queue, arrivals, is_new=True)
        for scope in ((queue.name, None), (queue.name, job.owner.uid), (None, job.owner.uid)):
            arrivals[scope] += size
        depends = checked_depends(cluster, job, submission, joining)
        if submission.paired_arrays and job.array:
            depends = replace(depends, paired=submission.paired_arrays)
        jobs.append(job if depends is NO_DEPENDS else replace(job, depends=depends))
        if submission.paired_arrays:
            pairing.check(cluster, jobs[-1], submission.paired_arrays)
    return jobs, precedes


def examined(cluster: Cluster, submission: Submission) -> Job:
    """Return the job that would be made, or refuse it. Nothing is changed."""
    job = _new_job(cluster, submission, {})
    policy.check_room(cluster, job, cluster.site.queues[job.spec.queue], Arrivals(), is_new=True)
    return job


def has_room_now(cluster: Cluster, job: Job) -> bool:
    """Tell whether the nodes could take a job at once, if no other were ahead of it."""
    scheduler, queue = cluster.scheduler, cluster.site.queues[job.spec.queue]
    if queue.is_delegated:
        return queue.started and cluster.delegated.free_slots(queue) >= job.request.slots
    demands = [scheduler.claim(job).starting_at(cluster.now)]
    return queue.started and place(scheduler.pool, Now(scheduler.pool), demands) is not None


def _new_job(cluster: Cluster, submission: Submission, admitted: dict[Hashable, Job]) -> Job:
    """Return a job that its queue admits. It shares what it can with those that are like it."""
    spec, now = submission.spec, cluster.now
    name = spec.queue or cluster.site.settings.default_queue
    if not name:
        raise RefusedError(Fault.NO_DEFAULT_QUEUE, "there is no default queue; name one with -q")
    array = _new_array(cluster.site, submission) if submission.indices else None
    queue, owner = cluster.site.queue(name), submission.owner
    if not (queue.routes or queue.is_delegated):  # Then only the site bears on the verdict.
        admitted = cluster.admitted
    size = array and len(array.indices)
    likeness = (name, policy.likeness(spec), spec.interactive, spec.submit_host, owner, size)
    if (like := admitted.get(likeness)) is None:
        key = JobKey(cluster.next_number)
        job = Job(key, owner, replace(spec, queue=name), submission.details, now, now, array=array)
        like = replace(job, resources=policy.admit(cluster, job, queue, routed=False).resources)
        if queue.routes:
            routing.destination(cluster, job, queue, now=False)
        if len(admitted) == _MOST_ADMITTED:
            admitted.clear()
        admitted[likeness] = like
    spec = replace(spec, queue=like.spec.queue, resources=like.spec.resources)
    return Job(
        JobKey(cluster.next_number),
        like.owner,
        *_shared(spec, submission.details),
        now,
        now,
        like.resources,
        holds=submission.holds,
        array=array,
    )


def _new_array(site: Site, submission: Submission) -> Array:
    indices, most = submission.indices, site.settings.max_job_array_size
    assert indices is not None
    if submission.spec.interactive:
        raise RefusedError(Fault.BAD_ARRAY, "an interactive job cannot be an array")
    if most is not None and len(indices) > most:
        raise RefusedError(Fault.BAD_ARRAY, f"this site's max_job_array_size is {most}")
    return Array(indices, indices, running_limit(site, submission.running_limit))


@lru_cache(maxsize=64)
def _shared(spec: Spec, details: bytes) -> tuple[Spec, bytes]:
    """Jobs that a loop submits one by one are mostly alike, and need these only once in memory."""
    return spec, details


def running_limit(site: Site, asked: int) -> int:
    return min(filter(None, (asked, site.settings.max_slot_limit)), default=0)


def checked_depends(
    cluster: Cluster, job: Job, submission: Submission, joining: list[JobKey]
) -> Depends:
    """Return what a new or altered job must still wait for.

    `joining` lists the gangs that the request's earlier jobs join, and gains this one's.
    """
    depends = submission.depends
    if depends is NO_DEPENDS and not submission.precedes:
        return depends
    unmet = []
    for condition in depends.conditions:
        target = _target(cluster, condition.target, job)
        result = verdict(condition, target)
        if result is Verdict.IMPOSSIBLE:
            _refuse(cluster, target, _why_impossible(target))
        if result is Verdict.OPEN:
            unmet.append(condition)
    for condition in submission.precedes:
        target = _own_waiting_target(cluster, condition.target, job)
        if not target.depends.awaited:
            _refuse(cluster, target, "was not submitted with depend=on:COUNT")
    if depends.gang_size or depends.gang_leader:
        _check_gang(cluster, job, depends, joining)
    downstream = [condition.target for condition in submission.precedes]
    if job.key.number < cluster.next_number:
        downstream.append(job.key)
    _check_no_cycle(cluster, [condition.target for condition in unmet], downstream)
    return replace(depends, conditions=tuple(unmet))


def link(cluster: Cluster, key: JobKey, precedes: Sequence[Condition]) -> None:
    """Tie a job that has just been put to those that it waits for and those that it precedes."""
    conditions = (*cluster.jobs[key].depends.conditions, *precedes)
    if not conditions:
        return
    targets = filter(None, (cluster.jobs.find(each.target) for each in conditions))
    lifecycle.give_records(cluster, [each for each in targets if each.state is not State.FINISHED])
    for condition in precedes:
        reversed_condition = Condition(condition.event, key, condition.tasks, counted=True)
        for job in lifecycle.waiting_family(cluster, cluster.jobs[condition.target]):
            if job.depends.awaited:
                depends = replace(
                    job.depends, conditions=(*job.depends.conditions, reversed_condition)
                )
                lifecycle.wait(cluster, replace(job, depends=depends))
    cluster.watches.notice(key)


def check_gang_fits(cluster: Cluster, job: Job, leader: JobKey) -> None:
    """Refuse a job that could never start together with the rest of a gang."""
    others = [each for each in cluster.jobs.gang_of(cluster.jobs[leader]) if each.key != job.key]
    gang = sorted([job, *others], key=lambda each: (each.key != leader, each.key))
    policy.check_feasible(cluster, [Entry(each.spec.queue, each.resources) for each in gang])


def _check_gang(cluster: Cluster, job: Job, depends: Depends, joining: list[JobKey]) -> None:
    if job.array or job.is_task:
        raise RefusedError(Fault.BAD_DEPENDENCY, "an array cannot start together with other jobs")
    check_may_gang(cluster.site.queues[job.spec.queue])
    if depends.gang_leader is None:
        return
    if depends.gang_size:
        raise RefusedError(Fault.BAD_DEPENDENCY, "a job takes synccount or syncwith, not both")
    if job.spec.start_after > cluster.now:
        raise RefusedError(Fault.BAD_DEPENDENCY, "give the start time to the job with synccount")
    leader = _own_waiting_target(cluster, depends.gang_leader, job)
    others = cluster.jobs.gangs.get(leader.key, set()) - {job.key}
    if len(others) + joining.count(leader.key) >= leader.depends.gang_size:
        _refuse(cluster, leader, "has no synccount, or has all the jobs that it asked for")
    check_gang_fits(cluster, job, leader.key)
    joining.append(leader.key)


def _check_no_cycle(cluster: Cluster, waits_for: list[JobKey], downstream: list[JobKey]) -> None:
    """A new job can close a cycle only through `before`; an altered one, through itself too."""
    # Waiting for an array is waiting for each task, and a task waits for what its array does.
    closing = {*downstream, *(JobKey(key.number) for key in downstream)}
    whole = {key.number for key in downstream if key.task == WHOLE}
    seen = set()
    while downstream and waits_for:
        current = waits_for.pop()
        if current in closing or current.number in whole:
            name = format_id(current, cluster.site.name)
            raise RefusedError(Fault.BAD_DEPENDENCY, f"job {name} would wait for itself")
        if current not in seen and (job := cluster.jobs.find(current)):
            seen.add(current)
            for member in lifecycle.waiting_family(cluster, job):
                waits_for += [condition.target for condition in member.depends.conditions]
                waits_for += map(JobKey, member.depends.paired)


def _target(cluster: Cluster, target: JobKey, waiter: Job) -> Job:
    job = cluster.jobs.find(target)
    if job is None:
        name = format_id(target, cluster.site.name)
        raise RefusedError(Fault.BAD_DEPENDENCY, f"there is no job {name}")
    own = waiter.key
    if own.number == target.number and (own == target or WHOLE in (own.task, target.task)):
        _refuse(cluster, job, "would wait for itself")
    return job


def _own_waiting_target(cluster: Cluster, target: JobKey, waiter: Job) -> Job:
    job = _target(cluster, target, waiter)
    if job.owner.uid != waiter.owner.uid:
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
