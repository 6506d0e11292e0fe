"""What a newcomer would meet: how many slots are free, and how long it would wait.

`estimate` follows one job through the head of the backlog. This is asked for every queue at once,
behind a backlog of any length, so it takes the waiting jobs in bulk: all of them go first, and
they fill the slots round after round. Nothing is decided by it.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from math import ceil
from operator import itemgetter, or_

from gridmill.model.offer import Wait
from gridmill.scheduler.amounts import FORESEEABLE, UNLIMITED_SECONDS
from gridmill.scheduler.forecast import Claim, earliest
from gridmill.scheduler.parties import Party, scopes_of, terms_for
from gridmill.scheduler.state import Scheduler

ASSUMED_SECONDS = 4 * 3600
"""How much longer a job that has no walltime is expected to run."""
NEVER = Wait(None, None)


@dataclass(slots=True)
class _Work:
    """Some waiting jobs, added up."""

    slots: int = 0
    slot_seconds: float = 0.0
    longest_seconds: float = 0.0

    def add(self, slots: int, seconds: float) -> None:
        self.slots += slots
        self.slot_seconds += slots * _expected(seconds)
        self.longest_seconds = max(self.longest_seconds, seconds)


class Outlook:
    """It holds for one moment."""

    def __init__(self, scheduler: Scheduler, now: float) -> None:
        self._scheduler = scheduler
        self._now = now
        self._work = _waiting_work(scheduler)
        self._releases: dict[int, tuple[list[float], list[int]]] = {}

    def free_slots(self, claim: Claim) -> int:
        nodes = claim.starting_at(self._now).allowed
        return sum(max(load.free.slots, 0) for load in self._scheduler.pool.loads_in(nodes))

    def headroom(self, party: Party) -> int | None:
        """Return how many more jobs of one slot the limits allow. A blank name has no limits."""
        tallies, room = self._scheduler.ledger.tallies, []
        for limit in terms_for(self._scheduler.site, party).limits:
            if limit.scope in scopes_of(party):
                tally = tallies.get(limit.scope)
                in_use = (tally.slots if limit.of_slots else tally.jobs) if tally else 0
                room.append(max(limit.hard - in_use, 0))
        return min(room, default=None)

    def wait(self, claim: Claim) -> Wait:
        """Return the wait for the claim's nodes, with the mean walltime and with the longest."""
        wanted = reduce(or_, self._work, 0)
        choices = {claim.allowed, claim.allowed & ~wanted} - {0}
        return shortest(self._wait_on(claim._replace(allowed=nodes)) for nodes in choices)

    def _wait_on(self, claim: Claim) -> Wait:
        forecast = earliest(self._scheduler.pool, [claim], self._now)
        if forecast is None:
            return NEVER
        slots = slot_seconds = longest = 0.0
        for nodes, work in self._work.items():
            # Jobs that may use other nodes too are taken to spread evenly over all of theirs.
            if shared := (nodes & claim.allowed).bit_count():
                slots += work.slots * shared / nodes.bit_count()
                slot_seconds += work.slot_seconds * shared / nodes.bit_count()
                longest = max(longest, work.longest_seconds)
        mean = slot_seconds / slots if slots else 0
        times, totals = self._releases_on(claim.allowed)
        rounds, place = divmod(ceil(slots), totals[-1])
        turn = max(times[bisect_right(totals, place)] - self._now, 0)
        fits = max(forecast.time - self._now, 0)
        return _wait(
            max(_expected(fits), _expected(turn) + rounds * mean),
            max(fits, turn + rounds * longest),
        )

    def _releases_on(self, nodes: int) -> tuple[list[float], list[int]]:
        """Return the times at which slots come free, and how many have by each."""
        if nodes not in self._releases:
            releases = [
                release
                for load in self._scheduler.pool.loads_in(nodes)
                for release in load.releases()
            ]
            releases.sort(key=itemgetter(0))
            totals = accumulate(slots for _, slots in releases)
            self._releases[nodes] = [time for time, _ in releases], list(totals)
        return self._releases[nodes]


def behind_limit(wait: Wait, claim: Claim, running: int, waiting: int) -> Wait:
    """Return the wait where a limit lets one job start only as another ends."""
    if wait.expected_seconds is None:
        return wait
    rounds = 1 + waiting // max(running, 1)
    worst = UNLIMITED_SECONDS if wait.worst_seconds is None else wait.worst_seconds
    return _wait(
        max(wait.expected_seconds, rounds * _expected(claim.seconds)),
        max(worst, rounds * claim.seconds),
    )


def shortest(waits: Iterable[Wait]) -> Wait:
    bounded = (wait for wait in waits if wait.expected_seconds is not None)
    return min(bounded, key=lambda wait: wait.expected_seconds or 0, default=NEVER)


def _waiting_work(scheduler: Scheduler) -> dict[int, _Work]:
    """Add up the jobs that wait for nothing but slots, by their queues' nodes."""
    work: defaultdict[int, _Work] = defaultdict(_Work)
    for party, lines in scheduler.backlog.parties.items():
        if not scheduler.site.queues[party.queue].started or scheduler.breach(party, 1):
            continue
        queued = work[scheduler.locks.of_queue(party.queue) & scheduler.pool.in_service]
        for line in lines.ordered:
            first, request = scheduler.jobs[line.first[-1]], line.shape.request
            if not scheduler.is_throttled(first):
                jobs = len(line.jobs) + (len(first.array.pending) - 1 if first.array else 0)
                seconds = request.walltime_seconds or UNLIMITED_SECONDS
                queued.add(jobs * request.slots, seconds)
    return work


def _expected(seconds: float) -> float:
    return seconds if seconds < FORESEEABLE else ASSUMED_SECONDS


def _wait(expected: float, worst: float) -> Wait:
    return Wait(ceil(expected), ceil(worst) if worst < FORESEEABLE else None)
