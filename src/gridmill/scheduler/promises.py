"""What one pass keeps back for jobs that cannot start yet: nodes, licences and room in limits."""

from math import inf

from msgspec import Struct

from gridmill.model.ids import JobKey
from gridmill.model.job import Job
from gridmill.model.resources import Request
from gridmill.scheduler.forecast import earliest
from gridmill.scheduler.parties import Limit, Party
from gridmill.scheduler.placement import Demand, is_uniform, least_of, may_fit, place
from gridmill.scheduler.state import Breach, Owed, Scheduler
from gridmill.scheduler.views import Allotment, Later, Now, Spare, View, Within


class Promise(Struct, frozen=True):
    gang: list[Job]
    time: float
    spare: Spare
    """What will be left of its nodes then, for jobs that start before and end after."""


class Room(Struct, frozen=True, gc=False):
    """How wide a job a party's limits leave room for."""

    slots: float
    keepable_slots: float
    """A wider job up to this size may have the room that comes free kept for it."""


class Promises:
    def __init__(self, scheduler: Scheduler, now: float) -> None:
        self.of_queue: dict[str, Promise] = {}
        self._kept: dict[Limit, Job] = {}
        """Limits on slots whose room is being gathered for a wide job."""
        self._due: dict[float, list[Promise]] = {}
        """For each walltime, the promises that a job which starts now would outlast."""
        self._scheduler = scheduler
        self._pool = scheduler.pool
        self._standings = scheduler.standings
        self._now = now
        self._present = Now(scheduler.pool)
        if owed := self._standings.owed:
            self._standings.owed = {
                party: each for party, each in owed.items() if each.until >= now
            }

    def make(self, gang: list[Job], not_before: float) -> None:
        """Promise nodes that no better job has been promised, if there are such."""
        unpromised = ~sum(promise.spare.mask for promise in self.of_queue.values())
        claims = [self._scheduler.claim(job, unpromised) for job in gang]
        if forecast := earliest(self._pool, claims, not_before):
            spare, then = Spare(), Later(self._pool, forecast.time)
            for job, allotment in zip(gang, forecast.allotments, strict=True):
                spare.set_aside(then, allotment, job.request.countables)
            self.of_queue[gang[0].spec.queue] = Promise(gang, forecast.time, spare)
            self._due.clear()

    def keep_limit(self, job: Job, breach: Breach) -> None:
        if breach.limit.of_slots and job.request.slots <= breach.limit.hard:
            self._kept.setdefault(breach.limit, job)

    def owed_to(self, party: Party) -> JobKey | None:
        """Return the party's job that keeps its promise even if backfilled jobs fill its limits."""
        owed = self._standings.owed.get(party)
        return owed and owed.job

    def owed_from(self, gang: list[Job], breach: Breach) -> float | None:
        """Return the earliest time that a gang at a limit may be promised, if it is owed one.

        It is owed nothing if the limit will still be full once the jobs that passed it have ended.
        """
        owed = self._standings.owed.get(self._scheduler.ranked_party(gang[0]))
        if owed is None or owed.job != gang[0].key:
            return None
        time = max(self._scheduler.room_at(gang), self._now)
        if time > owed.until:
            return None
        # Where a better job has the first call on the room, an earlier time could not be kept.
        return owed.until if breach.kept_for else time

    def room(self, party: Party) -> Room:
        slots, keepable = inf, inf
        for limit, tally in self._scheduler.profile(party).limits:
            if limit in self._kept:
                return Room(0, 0)
            if limit.of_slots:
                slots, keepable = min(slots, limit.hard - tally.slots), min(keepable, limit.hard)
            elif tally.jobs >= limit.hard:
                return Room(0, 0)
        return Room(max(slots, 0), keepable)

    def glance(self, queue: str, request: Request) -> bool | None:
        """Tell by counting nodes whether a job would `fit`, or return None if that takes a search.

        The job must have no gang and no promise. Where `fit` would fail but protect a promised
        job in doing so, this returns None as well.
        """
        need, nodes = least_of(request)
        free = self._pool.covering(need) & self._pool.open & self._scheduler.locks.of_queue(queue)
        if free.bit_count() < nodes:
            return False
        if self._scheduler.site.reservations:
            return None
        are_protected = True
        for promise in self._due_within(request.walltime_seconds or inf):
            are_protected = are_protected and self._is_protected(promise)
            if free & promise.spare.mask:
                free &= ~promise.spare.lacking(need)
        if free.bit_count() < nodes:
            return False if are_protected else None
        return True if is_uniform(request) else None

    def fit(self, gang: list[Job]) -> list[Allotment] | None:
        """Return where a gang can start now without breaking a promise."""
        first, outlasted = gang[0], self._outlasted_by(gang)
        view: View = self._present
        for promise in outlasted:
            view = Within(view, promise.spare)
        allowed = self._scheduler.locks.of_queue(first.spec.queue) & self._pool.open
        if may_fit(view, first.request, allowed) and (
            allotments := place(self._pool, view, self._demands(gang))
        ):
            return allotments
        if not outlasted:
            return None
        if self._scheduler.site.reservations and (allotments := self._fit_own_reservation(gang)):
            return allotments
        self._protect(outlasted, gang)
        return None

    def breach(self, gang: list[Job]) -> Breach | None:
        """A promised job counts as running for any job that would still run when it is due."""
        scheduler = self._scheduler
        also = [job for promise in self._outlasted_by(gang) for job in promise.gang]
        for job in gang:
            party = scheduler.ranked_party(job)
            for limit, tally in scheduler.profile(party).limits:
                if (first := self._kept.get(limit)) and first.key != job.key:
                    return Breach(limit, tally.slots, first)
            if found := scheduler.breach(party, job.request.slots, also):
                return found
            also.append(job)
        return None

    def admit(self, gang: list[Job], allotments: list[Allotment]) -> None:
        """Take account of a gang that is about to start."""
        outlasted = self._outlasted_by(gang)
        for promise in self.of_queue.values():
            first = promise.gang[0]
            if promise in outlasted:
                for job, allotment in zip(gang, allotments, strict=True):
                    promise.spare.use(allotment, job.request.countables)
            elif self._scheduler.profile(party := self._scheduler.ranked_party(first)).limits:
                before = self._standings.owed.get(party)
                until = max(before.until if before else 0, self._now + _seconds_of(gang))
                self._standings.owed[party] = Owed(first.key, until)

    def in_the_way(self, gang: list[Job]) -> Promise | None:
        """Return the earliest promise that keeps a gang from starting on nodes that are free."""
        view: View = self._present
        for promise in sorted(self._outlasted_by(gang), key=lambda each: each.time, reverse=True):
            view = Within(view, promise.spare)
            if place(self._pool, view, self._demands(gang)) is None:
                return promise
        return None

    def _protect(self, promises: list[Promise], gang: list[Job]) -> None:
        """If only promises keep this gang waiting, their jobs win ties from now on."""
        news = [promise.gang[0] for promise in promises if not self._is_protected(promise)]
        if news and place(self._pool, self._present, self._demands(gang)):
            self._standings.protected |= {job.spec.queue: job.key for job in news}

    def _is_protected(self, promise: Promise) -> bool:
        first = promise.gang[0]
        return self._standings.protected.get(first.spec.queue) == first.key

    def _fit_own_reservation(self, gang: list[Job]) -> list[Allotment] | None:
        """Nodes that are reserved for a job are its to use, whoever waits for them afterwards."""
        masks = [self._scheduler.locks.reserved_for(job, self._now) for job in gang]
        if not all(masks):
            return None
        own = [
            each._replace(allowed=each.allowed & mask)
            for each, mask in zip(self._demands(gang), masks, strict=True)
        ]
        return place(self._pool, self._present, own)

    def _outlasted_by(self, gang: list[Job]) -> list[Promise]:
        if not self.of_queue:
            return []
        due = self._due_within(_seconds_of(gang))
        return [promise for promise in due if promise.gang[0].key != gang[0].key]

    def _due_within(self, seconds: float) -> list[Promise]:
        due = self._due.get(seconds)
        if due is None:
            end = self._now + seconds if self._scheduler.site.settings.backfill else inf
            due = self._due[seconds] = [each for each in self.of_queue.values() if end > each.time]
        return due

    def _demands(self, gang: list[Job]) -> list[Demand]:
        return [self._scheduler.claim(job).starting_at(self._now) for job in gang]


def _seconds_of(gang: list[Job]) -> float:
    return max([job.request.walltime_seconds or inf for job in gang])
