"""One pass: start what can start, best first, without delaying the best job that cannot.

The first job of each queue that has to wait is promised the earliest time at which it is sure
to fit, and the nodes for it. A later job starts only if it will have ended by then, or if it
leaves the promised job what it needs. This is EASY backfilling, once for each queue.

Most of the jobs that a pass looks at do not start. So it asks only whether a shape fits, which
can mostly be told without fetching a job, and leaves choosing nodes until one does start. It
leaves out the parties that wait for room under a limit, and drops a queue's parties all at once
when the queue has its promise and none of its shapes fits.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from heapq import heapify, heappop, heapreplace
from math import inf
from typing import Self

from msgspec import Struct, field

from gridmill.model.job import Job
from gridmill.scheduler.backlog import Line, Lines, Shape
from gridmill.scheduler.limits import Limits
from gridmill.scheduler.order import Order, Standing
from gridmill.scheduler.parties import Party
from gridmill.scheduler.placement import Least
from gridmill.scheduler.promises import Promises
from gridmill.scheduler.prospects import gang_of, is_held_back, is_hopeless
from gridmill.scheduler.state import Breach, Scheduler
from gridmill.scheduler.views import Allotment

_WORK_PER_PASS = 30_000
"""About 8 ms, in units of looking at one node. A pass that has done this makes way for clients."""
_WORK_OF_START, _WORK_OF_SHARE = 400, 200
_PROMISE_ATTEMPTS = 8
"""For how many of a queue's jobs a promise is sought, where others' promises are in the way."""

Start = list[tuple[Job, Allotment]]


class _Ground(Struct):
    """What has been found out for the jobs of one queue to which the same reservations are open."""

    fits: dict[Shape, bool] = field(default_factory=dict)
    """Whether shapes fit. This holds until the next start or promise."""
    ruled_out: set[Shape] = field(default_factory=set)
    """Those that can neither start nor be promised anything for the rest of the pass."""
    unmet: set[Least] = field(default_factory=set)
    """Each rules out all the shapes that have it, such as those that differ only in walltime."""
    hope: Shape | None = None
    """One that a glance did not rule out. This holds as long as `fits` does."""

    def rules_out(self, shape: Shape) -> bool:
        return shape.least in self.unmet or shape in self.ruled_out


class Pass:
    def __init__(self, scheduler: Scheduler, now: float) -> None:
        self._order = Order(scheduler, now)
        self._limits = Limits(scheduler, self._order)
        self.promises = Promises(scheduler, self._limits, now)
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
        scheduler, standing = self._scheduler, self._order.standing
        scheduler.backlog.refresh(self._now)
        self._note_overtaken()
        heap = self._ranked()
        while heap and not self._must_make_way():
            party = heap[0][1]
            found = self._candidate(party)
            if found is None:
                heappop(heap)
                if party.queue in self._exhausted:
                    heap = [each for each in heap if each[1].queue != party.queue]
                    heapify(heap)
                continue
            line, can_start = found
            if len(heap) > 1:
                heapreplace(heap, (standing(party, line.shape, line.first), party))
                if heap[0][1] is not party:
                    continue
            gang = gang_of(scheduler, line)
            kept = self._limits.kept_from(gang)
            if can_start and not kept:
                allotments = self.promises.fit(gang)
                assert allotments is not None
                self._forget_fits()
                self.promises.admit(gang, allotments)
                yield list(zip(gang, allotments, strict=True))
            else:
                self._dealt_with.add(line)
                self._keep_room_for(gang, kept)

    def _ranked(self) -> list[tuple[Standing, Party]]:
        """Return a heap of the parties that may start or be promised a job, each by its first."""
        scheduler, limits, standing = self._scheduler, self._limits, self._order.standing
        queues = {
            name
            for name, queue in scheduler.site.queues.items()
            if queue.started and scheduler.locks.of_queue(name) & self._pool.in_service
        }
        heap, owed = [], scheduler.standings.owed
        for party, lines in scheduler.backlog.parties.items():
            if party.queue in queues:
                profile, line = scheduler.profile(party), lines.ordered[0]
                if not (profile.limits and limits.stall(profile, line)) or party in owed:
                    heap.append((standing(party, line.shape, line.first), party))
        heapify(heap)
        return heap

    def _candidate(self, party: Party) -> tuple[Line, bool] | None:
        """Return the party's first line that is to be acted on, and whether its job can start.

        If it cannot, it may be promised nodes. Whether another party's job has the first call on
        the room in a limit is left for when this one's turn has come.
        """
        scheduler, promises = self._scheduler, self.promises
        lines: Lines | None = scheduler.backlog.parties.get(party)
        if lines is None or (name := self._ground_of(party, lines)) in self._exhausted:
            return None
        queue, generation = party.queue, self._pool.generation
        may_promise = queue not in promises.of_queue and self._attempts[queue] < _PROMISE_ATTEMPTS
        if not (may_promise or self._pool.open & scheduler.locks.of_queue(queue)):
            self._exhausted.add(name)
            return None
        room, owed = self._limits.room(party), may_promise and promises.owed_to(party)
        if not (room.slots or owed):
            return None
        ground = self._grounds[name]
        ruled_out, unmet = ground.ruled_out, () if may_promise else ground.unmet
        for line in lines.ordered:
            shape = line.shape
            is_over_limit = shape.request.slots > room.slots
            if is_over_limit and (line.first[-1] != owed or line in self._dealt_with):
                if self._limits.may_gather(line, room):
                    return None  # The room is kept from all the lines behind it.
                continue
            if shape.least in unmet or shape in ruled_out or shape.hopeless_in == generation:
                continue
            if line in self._dealt_with or is_held_back(scheduler, line):
                continue
            fits = ground.fits.get(shape)
            if fits is None:
                fits = ground.fits[shape] = self._fits(queue, line)
            if fits and not is_over_limit:
                if not self._is_in_excess(party, line):
                    return line, True
            elif not may_promise:
                self._rule_out(queue, ground, shape)
            elif not is_hopeless(scheduler, line):
                return line, False
            if self._must_make_way():
                return None
        if not may_promise and self._rule_out_rest(queue, ground):
            self._exhausted.add(name)
        return None

    def _rule_out_rest(self, queue: str, ground: _Ground) -> bool:
        """Glance at the shapes that no party has brought up yet. Tell whether none is left."""
        if ground.hope and not ground.rules_out(ground.hope):
            return False
        for shape in self._scheduler.backlog.shapes[queue].values():
            if not ground.rules_out(shape):
                if shape.of_gang or self.promises.glance(queue, shape) is not False:
                    ground.hope = shape
                    return False
                self._rule_out(queue, ground, shape)
        return True

    def _rule_out(self, queue: str, ground: _Ground, shape: Shape) -> None:
        ground.ruled_out.add(shape)
        if self.promises.free_for(queue, shape.least).bit_count() < shape.least.nodes:
            ground.unmet.add(shape.least)

    def _is_in_excess(self, party: Party, line: Line) -> bool:
        if line.shape.of_gang:
            return bool(self.promises.excess(gang_of(self._scheduler, line)))
        return self.promises.would_crowd(party, line.shape)

    def _fits(self, queue: str, line: Line) -> bool:
        shape = line.shape
        fits = None if shape.of_gang else self.promises.glance(queue, shape)
        return bool(self.promises.fit(gang_of(self._scheduler, line))) if fits is None else fits

    def _forget_fits(self) -> None:
        for ground in self._grounds.values():
            ground.fits.clear()
            ground.hope = None

    def _keep_room_for(self, gang: list[Job], kept: Breach | None) -> None:
        """Promise a gang its nodes or, if a limit stands in its way, close that to later jobs."""
        queue, not_before = gang[0].spec.queue, self._now
        if breach := kept or self.promises.excess(gang):
            owed_from = self.promises.owed_from(gang, breach)
            if owed_from is None:
                self._limits.close(breach.limit, (kept and kept.kept_for) or gang[0])
                return
            not_before = owed_from
        if queue not in self.promises.of_queue:
            self._attempts[queue] += 1
            self._forget_fits()
            self.promises.make(gang, not_before)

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
                gang = gang_of(self._scheduler, lines.ordered[0])
                if not self.promises.fit(gang):
                    standings.overtaken[party] = key

    def _ground_of(self, party: Party, lines: Lines) -> Hashable:
        """Jobs on the same ground may use the same nodes: by their queue and by reservations."""
        if not self._scheduler.site.reservations:
            return party.queue
        closures = self._scheduler.locks.closed_to(gang_of(self._scheduler, lines.ordered[0])[0])
        return party.queue, tuple(each.reservation.name for each in closures)

    def _must_make_way(self) -> bool:
        self.cut_short = self._pool.work > self._work_limit
        return self.cut_short
