"""One pass: start what can start, best first, without delaying the best job that cannot.

The first job of each queue that has to wait is promised the earliest time at which it is sure
to fit, and the nodes for it. A later job starts only if it will have ended by then, or if it
leaves the promised job what it needs. This is EASY backfilling, once for each queue.
"""

from collections.abc import Hashable, Iterator
from heapq import heapify, heappop, heapreplace
from math import inf
from typing import NamedTuple, Self

from gridmill.model.job import Job
from gridmill.scheduler.backlog import Line, Lines, Shape
from gridmill.scheduler.forecast import earliest
from gridmill.scheduler.order import Order
from gridmill.scheduler.parties import Party
from gridmill.scheduler.placement import place
from gridmill.scheduler.state import Breach, Scheduler
from gridmill.scheduler.views import Allotment, Later, Now, Spare, View, Within

_WORK_PER_PASS = 30_000
"""About 8 ms, in units of looking at one node. A pass that has done this makes way for clients."""
_WORK_OF_START, _WORK_OF_SHARE = 400, 200

Start = list[tuple[Job, Allotment]]


class Promise(NamedTuple):
    gang: list[Job]
    time: float
    spare: Spare
    """What will be left of its nodes then, for jobs that start before and end after."""


class Pass:
    def __init__(self, scheduler: Scheduler, now: float) -> None:
        self.promises: dict[str, Promise] = {}
        self.cut_short = False
        """Another pass should follow at once."""
        self._scheduler = scheduler
        self._pool = scheduler.pool
        self._now = now
        self._present = Now(scheduler.pool)
        self._promised_jobs: list[Job] = []
        self._ruled_out: dict[Hashable, set[Shape]] = {}
        """The shapes that do not fit, for each set of reservations that can be in the way."""
        self._work_limit: float = scheduler.pool.work + _WORK_PER_PASS

    def starts(self) -> Iterator[Start]:
        """Yield jobs with their places. The caller starts each before it asks for the next."""
        if not self._pool.open:
            return
        for start in self._walk():
            yield start
            if not self._pool.open:
                return
            shares = sum(len(allotment) for _, allotment in start)
            self._pool.work += _WORK_OF_START + shares * _WORK_OF_SHARE

    @classmethod
    def with_promises(cls, scheduler: Scheduler, now: float) -> Self:
        """Return a pass that has made its promises and started nothing, to explain a wait by."""
        dry_run = cls(scheduler, now)
        dry_run._work_limit = inf
        next(dry_run._walk(), None)
        return dry_run

    def breach(self, gang: list[Job]) -> Breach | None:
        """Promised jobs count as running, or others would use up the limits that they need."""
        also = [job for job in self._promised_jobs if job.key != gang[0].key]
        for job in gang:
            if found := self._scheduler.breach(
                self._scheduler.party_of(job), job.request.slots, also
            ):
                return found
            also.append(job)
        return None

    def promises_in_the_way(self, gang: list[Job]) -> list[Promise]:
        """Return the promises to others that the gang would still be running at."""
        end = self._now + max(job.request.walltime_seconds or inf for job in gang)
        backfill = self._scheduler.site.settings.backfill
        return [
            promise
            for promise in self.promises.values()
            if (end > promise.time or not backfill) and promise.gang[0].key != gang[0].key
        ]

    def _walk(self) -> Iterator[Start]:
        scheduler, standing = self._scheduler, Order(self._scheduler, self._now).standing
        scheduler.backlog.refresh(self._now)
        queues = {
            name
            for name, queue in scheduler.site.queues.items()
            if queue.started and scheduler.locks.of_queue(name) & self._pool.in_service
        }
        heap = [
            (standing(party, lines.ordered[0].shape, lines.ordered[0].first), party)
            for party, lines in scheduler.backlog.parties.items()
            if party.queue in queues
        ]
        heapify(heap)
        while heap and not self._must_make_way():
            party = heap[0][1]
            found = self._best_line(party)
            if found is None:
                heappop(heap)
                continue
            line, gang, allotments = found
            if len(heap) > 1:
                heapreplace(heap, (standing(party, line.shape, line.first), party))
                if heap[0][1] is not party:
                    continue
            if allotments:
                self._use_spare(gang, allotments)
                yield list(zip(gang, allotments, strict=True))
            else:
                self._promise(gang)
                self._ruled_out_for(gang[0]).add(line.shape)

    def _best_line(self, party: Party) -> tuple[Line, list[Job], list[Allotment] | None] | None:
        """Return the party's first line that can start, or that may be owed a promise."""
        scheduler = self._scheduler
        lines: Lines | None = scheduler.backlog.parties.get(party)
        if lines is None or scheduler.breach(party, 1, self._promised_jobs):
            return None
        ruled_out = self._ruled_out_for(scheduler.jobs[lines.ordered[0].first[-1]])
        if len(ruled_out) >= len(scheduler.backlog.shapes) and ruled_out.issuperset(
            scheduler.backlog.shapes.values()
        ):
            return None
        has_limits = bool(scheduler.profile(party).limits)
        for line in lines.ordered:
            if line.shape in ruled_out:
                continue
            job = scheduler.jobs[line.first[-1]]
            gang = scheduler.jobs.gang_of(job)
            if scheduler.is_throttled(job) or ((has_limits or gang[1:]) and self.breach(gang)):
                continue
            allotments = self._fit(gang)
            if allotments or party.queue not in self.promises:
                return line, gang, allotments
            ruled_out.add(line.shape)
            if self._must_make_way():
                break
        return None

    def _fit(self, gang: list[Job]) -> list[Allotment] | None:
        demands = [self._scheduler.claim(job).starting_at(self._now) for job in gang]
        allotments = place(self._pool, self._present, demands)
        if not allotments or not self.promises:
            return allotments
        in_the_way = self.promises_in_the_way(gang)
        view: View = self._present
        for promise in in_the_way:
            view = Within(view, promise.spare)
        if in_the_way and not (allotments := place(self._pool, view, demands)):
            for promise in in_the_way:
                self._scheduler.protected[promise.gang[0].spec.queue] = promise.gang[0].key
        return allotments

    def _promise(self, gang: list[Job]) -> None:
        """Promise nodes that no better job has been promised, if there are such."""
        unpromised = ~sum(promise.spare.mask for promise in self.promises.values())
        claims = [self._scheduler.claim(job, unpromised) for job in gang]
        if forecast := earliest(self._pool, claims, self._now):
            spare, then = Spare(), Later(self._pool, forecast.time)
            for job, allotment in zip(gang, forecast.allotments, strict=True):
                spare.set_aside(then, allotment, job.request.countables)
            self.promises[gang[0].spec.queue] = Promise(gang, forecast.time, spare)
            self._promised_jobs += gang

    def _use_spare(self, gang: list[Job], allotments: list[Allotment]) -> None:
        for promise in self.promises_in_the_way(gang) if self.promises else ():
            for job, allotment in zip(gang, allotments, strict=True):
                promise.spare.use(allotment, job.request.countables)

    def _ruled_out_for(self, job: Job) -> set[Shape]:
        closures = tuple(each.reservation.name for each in self._scheduler.locks.closed_to(job))
        return self._ruled_out.setdefault(closures, set())

    def _must_make_way(self) -> bool:
        self.cut_short = self._pool.work > self._work_limit
        return self.cut_short
