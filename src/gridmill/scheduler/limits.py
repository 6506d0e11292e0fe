"""The room that is left under limits during one pass, and for whom it is kept.

A job that is too wide for what is left of a limit on slots gathers the room as it comes free: no
job behind it starts under that limit. Most users may have such a job, and few of them start
anything in a pass. So no one looks for these jobs until another is about to take their room,
and then only among the parties that share its limits.
"""

from functools import cached_property
from heapq import nsmallest
from math import inf

from msgspec import Struct

from gridmill.model.ids import JobKey
from gridmill.model.job import Job
from gridmill.scheduler.backlog import Line
from gridmill.scheduler.order import Order, Standing
from gridmill.scheduler.parties import Limit, Party
from gridmill.scheduler.priority import Profile
from gridmill.scheduler.prospects import is_held_back, is_hopeless
from gridmill.scheduler.state import Breach, Scheduler

_WORK_OF_PARTY = 20


class Room(Struct, frozen=True, gc=False):
    """How wide a job a party's limits leave room for."""

    slots: float
    keepable_slots: float
    """A wider job up to this size may have the room that comes free kept for it."""


_NO_ROOM = Room(0, 0)


class Limits:
    def __init__(self, scheduler: Scheduler, order: Order) -> None:
        self._scheduler = scheduler
        self._order = order
        self._closed: dict[Limit, Job] = {}
        """Limits under which nothing more starts in this pass, and for whose sake."""
        self._promised: set[JobKey] = set()
        self._best: dict[Limit, list[tuple[Standing, Party]]] = {}
        """The answers of `_best_gatherers`, until the next start or promise."""

    def room(self, party: Party) -> Room:
        slots, keepable = inf, inf
        for limit, tally in self._scheduler.profile(party).limits:
            if limit.of_slots:
                left = 0 if limit in self._closed else limit.hard - tally.slots
                slots = left if left < slots else slots
                keepable = limit.hard if limit.hard < keepable else keepable
            elif tally.jobs >= limit.hard:
                return _NO_ROOM
        return Room(slots if slots > 0 else 0, keepable)

    def stall(self, profile: Profile, line: Line) -> bool:
        """Tell whether limits let neither a party's first line start, nor any behind it."""
        slots, is_too_wide = line.shape.request.slots, False
        for limit, tally in profile.limits:
            if (tally.slots if limit.of_slots else tally.jobs) >= limit.hard:
                return True
            if limit.of_slots and tally.slots + slots > limit.hard:
                if slots > limit.hard:
                    return False
                is_too_wide = True
        return is_too_wide and self._is_waiting_its_turn(line)

    def may_gather(self, line: Line, room: Room) -> bool:
        """Tell whether room is kept for a line's first job when it is too wide for what is left."""
        return (
            line.shape.request.slots <= room.keepable_slots
            and line.first[-1] not in self._promised
            and self._is_waiting_its_turn(line)
        )

    def kept_from(self, gang: list[Job]) -> Breach | None:
        """Return a limit of a gang's whose room is kept for a job that goes before it."""
        scheduler = self._scheduler
        for job in gang:
            for limit, tally in scheduler.profile(scheduler.ranked_party(job)).limits:
                if limit.of_slots:
                    first = self._closed.get(limit) or self._gatherer_before(gang[0], limit)
                    if first and first.key != gang[0].key:
                        return Breach(limit, tally.slots, first)
        return None

    def close(self, limit: Limit, job: Job) -> None:
        """Keep a limit's room for a job, from all that the pass has yet to come to."""
        if limit.of_slots and job.request.slots <= limit.hard:
            self._closed.setdefault(limit, job)

    def note_promise(self, job: Job) -> None:
        """A promised job gathers nothing: any job that will have ended in time may pass it."""
        self._promised.add(job.key)
        self._best.clear()

    def note_start(self) -> None:
        # Searches count as work only now. They are not remembered from pass to pass, so a pass
        # that they cut short before any start would be followed by the same pass for ever.
        for limit in self._best:
            searched = self._scheduler.backlog.sharing.get(limit.scope, ())
            self._scheduler.pool.work += len(searched) * _WORK_OF_PARTY
        self._best.clear()

    def _is_waiting_its_turn(self, line: Line) -> bool:
        return not (is_held_back(self._scheduler, line) or is_hopeless(self._scheduler, line))

    def _gatherer_before(self, job: Job, limit: Limit) -> Job | None:
        scheduler = self._scheduler
        left = limit.hard - scheduler.ledger.tallies[limit.scope].slots
        if left >= self._widest_slots:
            return None
        if limit not in self._best:
            self._best[limit] = self._best_gatherers(limit, left)
        party, (shape, rank) = scheduler.ranked_party(job), scheduler.backlog.entry_of(job)
        # A party's own jobs go in the order of its lines, whatever their standing.
        if party in scheduler.backlog.sharing.get(limit.scope, ()):
            own = self._gatherer_of(party, left)
            if own and own.front < scheduler.backlog.parties[party].place_of(shape, rank):
                return scheduler.jobs[own.first[-1]]
        for standing, other in self._best[limit]:
            if other != party and standing < self._order.standing(party, shape, rank):
                return scheduler.jobs[standing[-1]]
        return None

    def _best_gatherers(self, limit: Limit, left: int) -> list[tuple[Standing, Party]]:
        """Return the best two, so that one is of another party than whoever asks."""
        return nsmallest(
            2,
            [
                (self._order.standing(party, line.shape, line.first), party)
                for party in self._scheduler.backlog.sharing.get(limit.scope, ())
                if (line := self._gatherer_of(party, left))
            ],
        )

    def _gatherer_of(self, party: Party, left: int) -> Line | None:
        scheduler, room = self._scheduler, self.room(party)
        if room.keepable_slots > left and scheduler.site.queues[party.queue].started:
            for line in scheduler.backlog.parties[party].ordered:
                if line.shape.request.slots > left and self.may_gather(line, room):
                    return line
        return None

    @cached_property
    def _widest_slots(self) -> int:
        queues = self._scheduler.backlog.shapes.values()
        return max((each.request.slots for shapes in queues for each in shapes.values()), default=0)
