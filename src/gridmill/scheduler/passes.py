"""One pass: start what can start, best first, without delaying the best job that cannot.

The first job of each queue that has to wait is promised the earliest time at which it is sure
to fit, and the nodes for it. A later job starts only if it will have ended by then, or if it
leaves the promised job what it needs. This is EASY backfilling, once for each queue.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from heapq import heapify, heappop, heapreplace
from math import inf
from typing import NamedTuple, Self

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


class _Candidate(NamedTuple):
    line: Line
    gang: list[Job]
    allotments: list[Allotment] | None
    """None if it cannot start, but may have something kept for it."""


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
        self._ruled_out: defaultdict[Hashable, set[Shape]] = defaultdict(set)
        self._exhausted: set[Hashable] = set()
        """The shapes that do not fit on each ground, and the grounds on which none does."""
        self._fits: dict[tuple[Hashable, Shape], list[Allotment]] = {}
        """Where shapes fit on each ground, until the next start or promise."""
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
            line, gang, allotments = found
            if len(heap) > 1:
                heapreplace(heap, (standing(party, line.shape, line.first), party))
                if heap[0][1] is not party:
                    continue
            if allotments:
                self._fits.clear()
                self.promises.admit(gang, allotments)
                yield list(zip(gang, allotments, strict=True))
            else:
                self._dealt_with.add(line)
                self._keep_room_for(gang)

    def _candidate(self, party: Party) -> _Candidate | None:
        """Return the party's first job that can start, or that may have something kept for it."""
        scheduler, promises = self._scheduler, self.promises
        lines: Lines | None = scheduler.backlog.parties.get(party)
        if lines is None:
            return None
        ground = self._ground_of(scheduler.jobs[lines.ordered[0].first[-1]])
        room, owed = promises.room(party), promises.owed_to(party)
        if ground in self._exhausted or not (room.slots or owed):
            return None
        ruled_out, generation = self._ruled_out[ground], self._pool.generation
        may_promise = (
            party.queue not in promises.of_queue and self._attempts[party.queue] < _PROMISE_ATTEMPTS
        )
        for line in lines.ordered:
            shape = line.shape
            if shape in ruled_out or shape.hopeless_in == generation or line in self._dealt_with:
                continue
            key = line.first[-1]
            is_over_limit = shape.request.slots > room.slots
            if is_over_limit and shape.request.slots > room.keepable_slots and key != owed:
                continue
            job = scheduler.jobs[key]
            gang = scheduler.jobs.gang_of(job)
            if scheduler.is_throttled(job) or (gang[1:] and not scheduler.are_started(gang)):
                continue
            if allotments := self._fits.get((ground, shape)) or promises.fit(gang):
                self._fits[ground, shape] = allotments
            if allotments and not is_over_limit:
                if not promises.breach(gang):
                    return _Candidate(line, gang, allotments)
            elif not (allotments or may_promise):
                ruled_out.add(shape)
            elif not self._is_hopeless(shape, gang):
                return _Candidate(line, gang, None)
            if self._must_make_way():
                return None
        shapes = scheduler.backlog.shapes[party.queue]
        if len(ruled_out) >= len(shapes) and ruled_out.issuperset(shapes.values()):
            self._exhausted.add(ground)
        return None

    def _keep_room_for(self, gang: list[Job]) -> None:
        queue = gang[0].spec.queue
        breach = self.promises.breach(gang)
        if breach and gang[0].key != self.promises.owed_to(self._scheduler.ranked_party(gang[0])):
            self.promises.keep_limit(gang[0], breach)
        elif queue not in self.promises.of_queue:
            self._attempts[queue] += 1
            self._fits.clear()
            self.promises.make(gang)

    def _is_hopeless(self, shape: Shape, gang: list[Job]) -> bool:
        """Tell whether it would not fit the nodes in service even if they were empty."""
        if shape.hopeful_in != self._pool.generation or gang[1:]:
            demands = [
                self._scheduler.claim(job)._replace(closures=()).starting_at(0) for job in gang
            ]
            if place(self._pool, Empty(self._pool), demands) is None:
                if not gang[1:]:  # A gang's members can be altered without its shape changing.
                    self._pool.work += _WORK_OF_CHECK
                    shape.hopeless_in = self._pool.generation
                return True
            shape.hopeful_in = self._pool.generation
        return False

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
                gang = scheduler.jobs.gang_of(scheduler.jobs[key])
                if not self.promises.fit(gang):
                    standings.overtaken[party] = key

    def _ground_of(self, job: Job) -> Hashable:
        """Jobs on the same ground may use the same nodes: by their queue and by reservations."""
        closures = self._scheduler.locks.closed_to(job)
        names = tuple(each.reservation.name for each in closures)
        return (job.spec.queue, names) if names else job.spec.queue

    def _must_make_way(self) -> bool:
        self.cut_short = self._pool.work > self._work_limit
        return self.cut_short
