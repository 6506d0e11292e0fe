"""Checking new jobs, and taking them in."""

from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.indices import IndexSet
from gridmill.model.job import NO_DEPENDS, Array, Condition, Depends, Job, Owner, Spec
from gridmill.model.record import Happening
from gridmill.model.site import Site
from gridmill.scheduler.placement import place
from gridmill.scheduler.views import Now
from gridmill.server.core import lifecycle, pairing, policy, routing
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.policy import Arrivals
from gridmill.server.core.ties import Ties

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
    jobs, ties = checked(cluster, submissions)
    cluster.next_number += len(jobs)
    for position, new in enumerate(jobs):
        lifecycle.wait(cluster, new)
        job = jobs[position] = cluster.jobs[new.key]
        cluster.record(Happening.QUEUED, job)
    ties.link()
    return jobs


def checked(cluster: Cluster, submissions: Iterable[Submission]) -> tuple[list[Job], Ties]:
    """Return the jobs that `submit` would make and their ties, or refuse as it would."""
    templates: dict[int, tuple[Job, Submission]] = {}
    admitted: dict[Hashable, Job] = {}
    arrivals, ties, jobs = Arrivals(), Ties(cluster), []
    for number, submission in enumerate(submissions, cluster.next_number):
        if id(submission) not in templates:
            if len(templates) == _MOST_ADMITTED:
                templates.clear()
            # While a submission is kept here, no other can have its id.
            templates[id(submission)] = _new_job(cluster, submission, admitted), submission
        job = replace(templates[id(submission)][0], key=JobKey(number))
        queue, size = cluster.site.queues[job.spec.queue], policy.size_of(job)
        policy.check_room(cluster, job, queue, arrivals, is_new=True)
        for scope in ((queue.name, None), (queue.name, job.owner.uid), (None, job.owner.uid)):
            arrivals[scope] += size
        depends = ties.add(job, submission.depends, submission.precedes)
        if submission.paired_arrays and job.array:
            depends = replace(depends, paired=submission.paired_arrays)
        jobs.append(job if depends is NO_DEPENDS else replace(job, depends=depends))
        if submission.paired_arrays:
            pairing.check(cluster, jobs[-1], submission.paired_arrays)
    ties.check()
    return jobs, ties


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
