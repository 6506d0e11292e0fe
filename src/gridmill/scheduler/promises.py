"""What one pass keeps back for jobs that cannot start yet: nodes, licences and their limits."""

from math import inf

from msgspec import Struct

from gridmill.model.ids import JobKey
from gridmill.model.job import Job
from gridmill.scheduler.backlog import Shape
from gridmill.scheduler.limits import Limits
from gridmill.scheduler.parties import Party, Scope, scopes_of
from gridmill.scheduler.placement import Demand, Least, is_uniform, may_fit, place
from gridmill.scheduler.state import Breach, Owed, Scheduler
from gridmill.scheduler.views import Allotment, Later, Now, Spare, View, Within


class Promise(Struct, frozen=True):
    gang: list[Job]
    time: float
    spare: Spare
    """What will be left of its nodes then, for jobs that start before and end after."""
    widths: dict[Scope, list[int]]
    """The slots of each of its jobs, by the scopes whose limits they will count towards."""


class Promises:
    def __init__(self, scheduler: Scheduler, limits: Limits, now: float) -> None:
        self.of_queue: dict[str, Promise] = {}
        self._due: dict[float, list[Promise]] = {}
        """For each walltime, the promises that a job which starts now would outlast."""
        self._scheduler = scheduler
        self._limits = limits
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
        queue = gang[0].spec.queue
        if forecast := self._scheduler.forecasts.of(queue, claims, not_before, self._now):
            spare, then = Spare(), Later(self._pool, forecast.time)
            widths: dict[Scope, list[int]] = {}
            for job, allotment in zip(gang, forecast.allotments, strict=True):
                spare.set_aside(then, allotment, job.request.countables)
                for scope in scopes_of(self._scheduler.ranked_party(job)):
                    widths.setdefault(scope, []).append(job.request.slots)
            self.of_queue[queue] = Promise(gang, forecast.time, spare, widths)
            self._due.clear()
            self._limits.note_promise(gang[0])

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

    def free_for(self, queue: str, least: Least) -> int:
        """Return the nodes that a job could use if there were no promises and no reservations."""
        pool = self._pool
        free = pool.covering(least.need) & pool.open & self._scheduler.locks.of_queue(queue)
        return free & pool.labelled(least.labels) if least.labels else free

    def glance(self, queue: str, shape: Shape) -> bool | None:
        """Tell by counting nodes whether a job would `fit`, or return None if that takes a search.

        The job must have no gang and no promise. Where `fit` would fail but protect a promised
        job in doing so, this returns None as well.
        """
        request, need, nodes = shape.request, shape.least.need, shape.least.nodes
        free = self.free_for(queue, shape.least)
        if free.bit_count() < nodes:
            return False
        if self._scheduler.site.reservations:
            return None
        due = self._due_within(self._scheduler.seconds_held(request, queue, notify=shape.notify))
        for promise in due:
            if free & promise.spare.mask:
                free &= ~promise.spare.lacking(need)
        if free.bit_count() < nodes:
            return False if all(map(self._is_protected, due)) else None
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
        """Return a limit that keeps a gang from starting."""
        return self._limits.kept_from(gang) or self.excess(gang)

    def excess(self, gang: list[Job]) -> Breach | None:
        """A promised job counts as running for any job that would still run when it is due."""
        scheduler = self._scheduler
        also = [job for promise in self._outlasted_by(gang) for job in promise.gang]
        for job in gang:
            if found := scheduler.breach(scheduler.ranked_party(job), job.request.slots, also):
                return found
            also.append(job)
        return None

    def would_crowd(self, party: Party, shape: Shape) -> bool:
        """Tell from its shape whether a job that has no gang and no promise is in `excess`."""
        request = shape.request
        seconds = self._scheduler.seconds_held(request, party.queue, notify=shape.notify)
        for limit, tally in self._scheduler.profile(party).limits:
            wanted = tally.slots + request.slots if limit.of_slots else tally.jobs + 1
            for promise in self._due_within(seconds):
                if widths := promise.widths.get(limit.scope):
                    wanted += sum(widths) if limit.of_slots else len(widths)
            if wanted > limit.hard:
                return True
        return False

    def admit(self, gang: list[Job], allotments: list[Allotment]) -> None:
        """Take account of a gang that is about to start."""
        self._limits.note_start()
        outlasted = self._outlasted_by(gang)
        for promise in self.of_queue.values():
            first = promise.gang[0]
            if promise in outlasted:
                for job, allotment in zip(gang, allotments, strict=True):
                    promise.spare.use(allotment, job.request.countables)
            elif self._scheduler.profile(party := self._scheduler.ranked_party(first)).limits:
                before = self._standings.owed.get(party)
                until = max(before.until if before else 0, self._now + self._seconds_of(gang))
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
        due = self._due_within(self._seconds_of(gang))
        return [promise for promise in due if promise.gang[0].key != gang[0].key]

    def _due_within(self, seconds: float) -> list[Promise]:
        due = self._due.get(seconds)
        if due is None:
            end = self._now + seconds if self._scheduler.site.settings.backfill else inf
            due = self._due[seconds] = [each for each in self.of_queue.values() if end > each.time]
        return due

    def _demands(self, gang: list[Job]) -> list[Demand]:
        return [self._scheduler.claim(job).starting_at(self._now) for job in gang]

    def _seconds_of(self, gang: list[Job]) -> float:
        held = self._scheduler.seconds_held
        return max([held(job.request, job.spec.queue, notify=job.spec.notify) for job in gang])
