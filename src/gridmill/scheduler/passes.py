"""One pass: start what can start, best first, without delaying the best job that cannot.

The first job of each queue that has to wait is promised the earliest time at which it is sure
to fit, and the nodes for it. A later job starts only if it will have ended by then, or if it
leaves the promised job what it needs. This is EASY backfilling, once for each queue.

Most of the jobs that a pass looks at do not start. So it asks only whether a shape fits, which
can mostly be told without fetching a job, and leaves choosing nodes until one does start.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from heapq import heapify, heappop, heapreplace
from math import inf
from typing import Self

from msgspec import Struct, field

from gridmill.model.job import Job
from gridmill.scheduler.backlog import Line, Lines, Shape
from gridmill.scheduler.order import Order
from gridmill.scheduler.parties import Party
from gridmill.scheduler.placement import place
from gridmill.scheduler.promises import Promises
from gridmill.scheduler.state import Scheduler
from gridmill.scheduler.views import Allotment, Empty

_WORK_PER_PASS = 30_000
"""About 8 ms, in units of looking at one node. A pass that has done this makes way for clients."""
_WORK_OF_START, _WORK_OF_SHARE, _WORK_OF_CHECK = 400, 200, 100
_PROMISE_ATTEMPTS = 8
"""For how many of a queue's jobs a promise is sought, where others' promises are in the way."""

Start = list[tuple[Job, Allotment]]


class _Ground(Struct):
    """What has been found out for the jobs of one queue to which the same reservations are open."""

    fits: dict[Shape, bool] = field(default_factory=dict)
    """Whether shapes fit. This holds until the next start or promise."""
    ruled_out: set[Shape] = field(default_factory=set)
    """Those that can neither start nor be promised anything for the rest of the pass."""


class Pass:
    def __init__(self, scheduler: Scheduler, now: float) -> None:
        self.promises = Promises(scheduler, now)
        self.cut_short = False
        """Another pass should follow at once."""
        self._scheduler = scheduler
        self._pool = scheduler.pool
        self._now = now
        self._attempts: Counter[str] = Counter()
        self._dealt_with: set[Line] = set()
        self._grounds: defaultdict[Hashable, _Ground] = defaultdict(_Ground)
        self._exhausted: set[Hashable] = set()
        """The grounds on which every shape is ruled out."""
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

    def _walk(self) -> Iterator[Start]:
        scheduler, standing = self._scheduler, Order(self._scheduler, self._now).standing
        scheduler.backlog.refresh(self._now)
        self._note_overtaken()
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
            found = self._candidate(party)
            if found is None:
                heappop(heap)
                continue
            line, can_start = found
            if len(heap) > 1:
                heapreplace(heap, (standing(party, line.shape, line.first), party))
                if heap[0][1] is not party:
                    continue
            gang = self._gang_of(line)
            if can_start:
                allotments = self.promises.fit(gang)
                assert allotments is not None
                self._forget_fits()
                self.promises.admit(gang, allotments)
                yield list(zip(gang, allotments, strict=True))
            else:
                self._dealt_with.add(line)
                self._keep_room_for(party, gang)

    def _candidate(self, party: Party) -> tuple[Line, bool] | None:
        """Return the party's first line that is to be acted on, and whether its job can start.

        If it cannot, it may have nodes or room in a limit kept for it.
        """
        scheduler, promises = self._scheduler, self.promises
        lines: Lines | None = scheduler.backlog.parties.get(party)
        if lines is None or (name := self._ground_of(party, lines)) in self._exhausted:
            return None
        room, owed = promises.room(party), promises.owed_to(party)
        if not (room.slots or owed):
            return None
        ground, queue, generation = self._grounds[name], party.queue, self._pool.generation
        ruled_out = ground.ruled_out
        may_promise = queue not in promises.of_queue and self._attempts[queue] < _PROMISE_ATTEMPTS
        for line in lines.ordered:
            shape = line.shape
            if shape in ruled_out or shape.hopeless_in == generation or line in self._dealt_with:
                continue
            slots = shape.request.slots
            is_over_limit = slots > room.slots
            if is_over_limit and slots > room.keepable_slots and line.first[-1] != owed:
                continue
            if (line.of_array or shape.of_gang) and self._is_held_back(line):
                continue
            fits = ground.fits.get(shape)
            if fits is None:
                fits = ground.fits[shape] = self._fits(queue, line)
            if fits and not is_over_limit:
                if not promises.breach(self._gang_of(line)):
                    return line, True
            elif not (fits or may_promise):
                ruled_out.add(shape)
            elif not self._is_hopeless(line):
                return line, False
            if self._must_make_way():
                return None
        shapes = scheduler.backlog.shapes[queue]
        if len(ruled_out) >= len(shapes) and ruled_out.issuperset(shapes.values()):
            self._exhausted.add(name)
        return None

    def _fits(self, queue: str, line: Line) -> bool:
        shape = line.shape
        fits = None if shape.of_gang else self.promises.glance(queue, shape.request)
        return bool(self.promises.fit(self._gang_of(line))) if fits is None else fits

    def _forget_fits(self) -> None:
        for ground in self._grounds.values():
            ground.fits.clear()

    def _keep_room_for(self, party: Party, gang: list[Job]) -> None:
        breach = self.promises.breach(gang)
        not_before = self.promises.owed_from(gang, breach) if breach else self._now
        if not_before is None:
            assert breach is not None
            self.promises.keep_limit(gang[0], breach)
        elif party.queue not in self.promises.of_queue:
            self._attempts[party.queue] += 1
            self._forget_fits()
            self.promises.make(gang, not_before)

    def _is_held_back(self, line: Line) -> bool:
        """Tell whether its array is at its own limit, or its gang is partly in a stopped queue."""
        gang, scheduler = self._gang_of(line), self._scheduler
        return scheduler.is_throttled(gang[0]) or (
            line.shape.of_gang and not scheduler.are_started(gang)
        )

    def _is_hopeless(self, line: Line) -> bool:
        """Tell whether it would not fit the nodes in service even if they were empty."""
        shape = line.shape
        if shape.hopeful_in == self._pool.generation and not shape.of_gang:
            return False
        gang = self._gang_of(line)
        demands = [self._scheduler.claim(job)._replace(closures=()).starting_at(0) for job in gang]
        if place(self._pool, Empty(self._pool), demands):
            shape.hopeful_in = self._pool.generation
            return False
        if not gang[1:]:  # A gang's members can be altered without its shape changing.
            self._pool.work += _WORK_OF_CHECK
            shape.hopeless_in = self._pool.generation
        return True

    def _note_overtaken(self) -> None:
        """Find wide jobs that narrow ones keep getting ahead of, each taking the slot just freed.

        A party is looked at once the others have started as many slots as there are. Its first
        job then moves up among its equals if it does not fit, and its user has no more than an
        even share.
        """
        scheduler, standings = self._scheduler, self._scheduler.standings
        parties, total_slots = scheduler.backlog.parties, self._pool.total_slots
        if standings.slots_started - standings.reviewed_at < total_slots:
            return
        standings.reviewed_at = standings.slots_started
        even_share = total_slots / len({party.user for party in parties} or [""])
        standings.overtaken = {}
        for party, lines in parties.items():
            key = lines.ordered[0].first[-1]
            has_waited, lines.first_at_review = lines.first_at_review == key, key
            if has_waited and scheduler.profile(party).user.slots <= even_share:
                gang = self._gang_of(lines.ordered[0])
                if not self.promises.fit(gang):
                    standings.overtaken[party] = key

    def _gang_of(self, line: Line) -> list[Job]:
        jobs = self._scheduler.jobs
        job = jobs[line.first[-1]]
        return jobs.gang_of(job) if line.shape.of_gang else [job]

    def _ground_of(self, party: Party, lines: Lines) -> Hashable:
        """Jobs on the same ground may use the same nodes: by their queue and by reservations."""
        if not self._scheduler.site.reservations:
            return party.queue
        closures = self._scheduler.locks.closed_to(self._gang_of(lines.ordered[0])[0])
        return party.queue, tuple(each.reservation.name for each in closures)

    def _must_make_way(self) -> bool:
        self.cut_short = self._pool.work > self._work_limit
        return self.cut_short
