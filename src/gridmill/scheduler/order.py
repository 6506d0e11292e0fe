"""Who goes first.

Parties are ordered by the priority of their best job. Where that ties, as it does with no
configuration, the user with the fewest running slots goes first, and then the one who has used
least of late: so a busy cluster is shared evenly, and an idle one is anyone's.
"""

from collections import Counter
from collections.abc import Iterator
from heapq import heapify, heappop, heapreplace, merge
from itertools import repeat
from typing import NamedTuple

from gridmill.model.ids import JobKey
from gridmill.model.job import Job
from gridmill.scheduler.backlog import Line, Lines, Rank
from gridmill.scheduler.parties import Party
from gridmill.scheduler.state import Scheduler

Standing = tuple[bool, float, bool, int, float, int, JobKey]
"""Lowest first: past a soft limit, minus the priority, not protected, the user's running slots,
the user's usage, the turn, the job."""


class Priority(NamedTuple):
    credentials: float
    fairshare: float
    service: float
    resources: float


def priority_of(scheduler: Scheduler, job: Job, now: float) -> Priority:
    weights, terms = scheduler.weights, scheduler.terms(scheduler.party_of(job))
    relative = scheduler.site.settings.fairshare_relative
    return Priority(
        weights.credentials(terms),
        weights.fairshare(terms, scheduler.ledger, now, relative=relative),
        weights.service(job.request, now - job.eligible_at),
        weights.resources(job.request),
    )


def standing(
    scheduler: Scheduler, party: Party, job: Job, now: float, more_slots: int = 0
) -> Standing:
    """`more_slots` are counted as running for the job's owner, to see further ahead."""
    ledger, user = scheduler.ledger, ("user", party.user)
    terms, weights = scheduler.terms(party), scheduler.weights
    priority = weights.credentials(terms)
    if terms.targets:
        relative = scheduler.site.settings.fairshare_relative
        priority += weights.fairshare(terms, ledger, now, relative=relative)
    if weights.uses_time or weights.uses_size:
        priority += weights.of_job(job.request, now - job.eligible_at)
    past_soft_limit = False
    for limit in terms.limits:
        tally = ledger.of(limit.scope)
        wanted = tally.slots + job.request.slots if limit.of_slots else tally.jobs + 1
        past_soft_limit = past_soft_limit or limit.soft < min(wanted, limit.hard)
    return (
        past_soft_limit,
        -priority,
        scheduler.protected.get(party.queue) != job.key,
        ledger.of(user).slots + more_slots,
        ledger.usage(user, now),
        job.turn or job.key.number,
        job.key,
    )


def in_order(scheduler: Scheduler, now: float, *, each_task: bool) -> Iterator[Job]:
    """Yield the backlog as it would start if nothing ended. The backlog must not change meanwhile.

    An array comes once or, with `each_task`, once for each of its pending tasks.
    """
    ahead: Counter[str] = Counter()
    heap = []
    for party, lines in scheduler.backlog.parties.items():
        jobs = _jobs_of(scheduler, lines, each_task=each_task)
        first = next(jobs)
        heap.append((standing(scheduler, party, first, now), party, first, jobs))
    heapify(heap)
    while heap:
        was, party, job, jobs = heap[0]
        following: Job | None = job
        if was == standing(scheduler, party, job, now, ahead[party.user]):
            yield job
            ahead[party.user] += job.request.slots
            following = next(jobs, None)
        if following:
            place = standing(scheduler, party, following, now, ahead[party.user])
            heapreplace(heap, (place, party, following, jobs))
        else:
            heappop(heap)


def _jobs_of(scheduler: Scheduler, lines: Lines, *, each_task: bool) -> Iterator[Job]:
    def ranks(line: Line) -> Iterator[Rank]:
        return (scheduler.backlog.rank_in_party(lines, line, rank) for rank in line.jobs)

    # A party's first job is known without opening each of its lines, and is often all it takes.
    def keys() -> Iterator[JobKey]:
        yield lines.ordered[0].front[-1]
        rest = merge(*map(ranks, lines.ordered))
        next(rest)
        yield from (rank[-1] for rank in rest)

    for job in map(scheduler.jobs.__getitem__, keys()):
        yield from repeat(job, len(job.array.pending) if job.array and each_task else 1)
