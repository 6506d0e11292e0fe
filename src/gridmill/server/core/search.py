"""Which jobs a search finds."""

from collections.abc import Iterable

from gridmill.link.api import Search
from gridmill.model.errors import RefusedError
from gridmill.model.ids import JobKey, parse_id
from gridmill.model.job import Job, State
from gridmill.scheduler.parties import EVERYONE
from gridmill.server.core.cluster import Cluster


def candidates(cluster: Cluster, search: Search) -> list[Job]:
    """Return the newest first, and no more than need be looked at."""
    if search.node:
        jobs = cluster.runs_on(cluster.site.node(search.node).name)
        return sorted(jobs, key=lambda job: job.key, reverse=True)
    listed = cluster.jobs.listed
    if search.state is State.RUNNING:
        numbers = {key.number for key in _running(cluster)}
        return [listed[number] for number in sorted(numbers, reverse=True)]
    if search.state is State.FINISHED and not search.failed:
        numbers = {number for ends in cluster.finished.values() for _, number in ends}
        return [listed[number] for number in sorted(numbers, reverse=True)]
    return list(reversed(listed.values()))


def _running(cluster: Cluster) -> Iterable[JobKey]:
    yield from cluster.scheduler.ledger.tallies[EVERYONE].runs
    for keys in cluster.conditions.delivering.values():
        yield from keys


def named(cluster: Cluster, search: Search) -> Job | None:
    """Return the job whose id the text is, listed or not."""
    try:
        return cluster.jobs.find(parse_id(search.text, cluster.site.name))
    except RefusedError:
        return None


def is_selective(search: Search) -> bool:
    return bool(search.text or search.state or search.failed or search.owner or search.queue)


def meeting_conditions(jobs: list[Job], search: Search) -> list[Job]:
    """Apply all of a search but its text."""
    if owner := search.owner:
        jobs = [job for job in jobs if job.owner.name == owner]
    if queue := search.queue:
        jobs = [job for job in jobs if job.spec.queue == queue]
    if state := search.state:
        jobs = [job for job in jobs if (job.shown_state if job.array else job.state) is state]
    if search.failed:
        jobs = [job for job in jobs if _has_failed(job)]
    return jobs


def containing(jobs: list[Job], text: str) -> list[Job]:
    for word in set(text.casefold().split()):
        jobs = [
            job
            for job in jobs
            if word in f"{job.key[0]} {job.spec.name} {job.owner.name} {job.spec.queue}".casefold()
        ]
    return jobs


def _has_failed(job: Job) -> bool:
    if job.array:
        return job.array.failed > 0
    return job.outcome is not None and not job.outcome.succeeded
