"""Who goes first.

Parties are ordered by the priority of their best job. Where that ties, as it does with no
configuration, the user with the fewest running slots goes first, and then the one who has used
least of late: so a busy cluster is shared evenly, and an idle one is anyone's.
"""

from collections import Counter
from collections.abc import Iterator
from heapq import heapify, heappop, heappush, heapreplace
from itertools import islice, repeat
from typing import NamedTuple

from gridmill.model.ids import JobKey
from gridmill.model.job import Job
from gridmill.scheduler.backlog import Lines, Rank, Shape
from gridmill.scheduler.parties import EVERYONE, Party
from gridmill.scheduler.state import Scheduler

Standing = tuple[bool, float, bool, bool, int, float, int, JobKey]
"""Lowest first: past a soft limit, minus the priority, not protected, not overtaken, the
user's running slots, the user's usage, the turn, the job."""


class Priority(NamedTuple):
    credentials: float
    fairshare: float
    service: float
    resources: float


class Order:
    """Where parties stand at one moment. A pass asks this of every party, so it is kept lean."""

    def __init__(self, scheduler: Scheduler, now: float) -> None:
        self._scheduler = scheduler
        self._standings = scheduler.standings
        self._now = now
        total = scheduler.ledger.usage(EVERYONE, now)
        self._percent_per_usage = 100 / total if total > 0 else 0.0

    def priority(self, job: Job) -> Priority:
        profile = self._scheduler.profile(self._scheduler.ranked_party(job))
        growth = self._scheduler.weights.growth(job.request)
        service = (
            growth.at_first - growth.resources + growth.per_second * (self._now - job.eligible_at)
        )
        fairshare = profile.fairshare(self._now, self._percent_per_usage)
        return Priority(profile.credentials, fairshare, service, growth.resources)

    def standing(self, party: Party, shape: Shape, rank: Rank, more_slots: int = 0) -> Standing:
        """`more_slots` are counted as running for the party's user, to see further ahead."""
        now, profile, growth = self._now, self._scheduler.profile(party), shape.growth
        _, eligible_at, turn, key = rank
        priority = profile.credentials + growth.at_first + growth.per_second * (now - eligible_at)
        if profile.shares:
            priority += profile.fairshare(now, self._percent_per_usage)
        past_soft_limit = False
        for limit, tally in profile.soft_limits:
            wanted = tally.slots + shape.request.slots if limit.of_slots else tally.jobs + 1
            past_soft_limit = past_soft_limit or wanted > limit.soft
        return (
            past_soft_limit,
            -priority,
            self._standings.protected.get(party.queue) != key,
            self._standings.overtaken.get(party) != key,
            profile.user.slots + more_slots,
            profile.user.usage(now),
            turn,
            key,
        )


def in_order(scheduler: Scheduler, now: float, *, each_task: bool) -> Iterator[Job]:
    """Yield the backlog as it would start if nothing ended. The backlog must not change meanwhile.

    An array comes once or, with `each_task`, once for each of its pending tasks.
    """
    order, ahead = Order(scheduler, now), Counter[str]()
    heap = []
    for party, lines in scheduler.backlog.parties.items():
        entries = _entries(scheduler, lines, each_task=each_task)
        first = next(entries)
        heap.append((order.standing(party, *first), party, first, entries))
    heapify(heap)
    while heap:
        was, party, (shape, rank), entries = heap[0]
        following: tuple[Shape, Rank] | None = (shape, rank)
        if was == order.standing(party, shape, rank, ahead[party.user]):
            yield scheduler.jobs[rank[-1]]
            ahead[party.user] += shape.request.slots
            following = next(entries, None)
        if following:
            place = order.standing(party, *following, ahead[party.user])
            heapreplace(heap, (place, party, following, entries))
        else:
            heappop(heap)


def _entries(
    scheduler: Scheduler, lines: Lines, *, each_task: bool
) -> Iterator[tuple[Shape, Rank]]:
    """Merge a party's lines, opening each only when its first job's turn has come."""
    unopened = iter(lines.ordered)
    upcoming = next(unopened, None)
    heap: list[tuple[Rank, Rank, Shape, Iterator[Rank]]] = []
    ranks: Iterator[Rank]
    while heap or upcoming:
        if upcoming and (not heap or upcoming.front < heap[0][0]):
            rank, shape, ranks = upcoming.first, upcoming.shape, islice(upcoming.jobs, 1, None)
            upcoming = next(unopened, None)
        else:
            _, rank, shape, ranks = heappop(heap)
        array = scheduler.jobs[rank[-1]].array if each_task else None
        yield from repeat((shape, rank), len(array.pending) if array else 1)
        if following := next(ranks, None):
            heappush(heap, (lines.place_of(shape, following), following, shape, ranks))
