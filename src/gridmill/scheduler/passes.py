"""One pass: start what can start, best first, without delaying the best job that cannot.

The first job of each queue that has to wait is promised the earliest time at which it is sure
to fit, and the nodes for it. A later job starts only if it will have ended by then, or if it
leaves the promised job what it needs. This is EASY backfilling, once for each queue.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from heapq import heapify, heappop, heapreplace
from math import inf
from typing import NamedTuple, Self

from gridmill.model.ids import JobKey
from gridmill.model.job import Job
from gridmill.scheduler.backlog import Line, Lines, Shape
from gridmill.scheduler.forecast import earliest
from gridmill.scheduler.order import Order
from gridmill.scheduler.parties import Party
from gridmill.scheduler.placement import may_fit_now, place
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
        self._promised: dict[JobKey, tuple[Party, int]] = {}
        self._ruled_out: defaultdict[Hashable, set[Shape]] = defaultdict(set)
        self._exhausted: set[Hashable] = set()
        """The shapes that do not fit on each ground, and the grounds on which none does."""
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
        also = dict(self._promised)
        for job in gang:
            also.pop(job.key, None)
        for job in gang:
            party, slots = self._scheduler.party_of(job), job.request.slots
            if found := self._scheduler.breach(party, slots, also.values()):
                return found
            also[job.key] = (party, slots)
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
            if len(self._exhausted) == len(queues) and not scheduler.site.reservations:
                return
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
                self._ruled_out[self._ground_of(gang[0])].add(line.shape)

    def _best_line(self, party: Party) -> tuple[Line, list[Job], list[Allotment] | None] | None:
        """Return the party's first line that can start, or that may be owed a promise."""
        scheduler = self._scheduler
        lines: Lines | None = scheduler.backlog.parties.get(party)
        if lines is None:
            return None
        ground = self._ground_of(scheduler.jobs[lines.ordered[0].first[-1]])
        if ground in self._exhausted or scheduler.breach(party, 1, self._promised.values()):
            return None
        ruled_out, is_promised = self._ruled_out[ground], party.queue in self.promises
        for line in lines.ordered:
            if line.shape in ruled_out:
                continue
            job = scheduler.jobs[line.first[-1]]
            if scheduler.is_throttled(job):
                continue
            gang = scheduler.jobs.gang_of(job)
            allotments = self._fit(gang)
            if not allotments and is_promised:
                ruled_out.add(line.shape)
            elif not self.breach(gang):
                return line, gang, allotments
            if self._must_make_way():
                return None
        shapes = scheduler.backlog.shapes[party.queue]
        if len(ruled_out) >= len(shapes) and ruled_out.issuperset(shapes.values()):
            self._exhausted.add(ground)
        return None

    def _fit(self, gang: list[Job]) -> list[Allotment] | None:
        if not may_fit_now(self._pool, gang[0].request):
            return None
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
                self._promised[job.key] = (self._scheduler.party_of(job), job.request.slots)
            self.promises[gang[0].spec.queue] = Promise(gang, forecast.time, spare)

    def _use_spare(self, gang: list[Job], allotments: list[Allotment]) -> None:
        for promise in self.promises_in_the_way(gang) if self.promises else ():
            for job, allotment in zip(gang, allotments, strict=True):
                promise.spare.use(allotment, job.request.countables)

    def _ground_of(self, job: Job) -> Hashable:
        """Jobs on the same ground may use the same nodes: by their queue and by reservations."""
        closures = self._scheduler.locks.closed_to(job)
        return (
            (job.spec.queue, *(each.reservation.name for each in closures))
            if closures
            else job.spec.queue
        )

    def _must_make_way(self) -> bool:
        self.cut_short = self._pool.work > self._work_limit
        return self.cut_short
