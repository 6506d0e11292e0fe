"""When a job is likely to start, given the jobs ahead of it.

This goes by slots and walltimes alone, as if each job ahead took the first slots to come free on
the job's nodes. It is for people to read: nothing is decided by it.
"""

from heapq import heapify, heappop, heappush
from itertools import islice
from typing import NamedTuple

from gridmill.model.job import Job
from gridmill.scheduler.amounts import FORESEEABLE
from gridmill.scheduler.forecast import earliest
from gridmill.scheduler.order import in_order
from gridmill.scheduler.state import Scheduler

LOOK_AHEAD_JOBS = 1000


class Estimate(NamedTuple):
    time: float | None
    """None if it waits for a job that has no walltime."""
    jobs_ahead: int
    """Those that want the same nodes, among the first `LOOK_AHEAD_JOBS` of the backlog."""
    is_lower_bound: bool
    """The job is further back than that."""


def estimate(scheduler: Scheduler, job: Job, now: float) -> Estimate | None:
    """Return None if the job cannot start on the nodes that are in service."""
    return Estimator(scheduler, now).of(job)


class Estimator:
    """It holds for one moment. Asked about jobs in the backlog's order, it walks that just once."""

    def __init__(self, scheduler: Scheduler, now: float) -> None:
        self._scheduler = scheduler
        self._now = now
        self._walks: dict[int, _Walk] = {}

    def of(self, job: Job) -> Estimate | None:
        scheduler = self._scheduler
        claims = list(map(scheduler.claim, scheduler.jobs.gang_of(job)))
        forecast = earliest(scheduler.pool, claims, self._now)
        if forecast is None:
            return None
        allowed = claims[0].allowed
        if allowed not in self._walks:
            self._walks[allowed] = _Walk(scheduler, allowed, self._now)
        walk = self._walks[allowed]
        reached = walk.go_to(job)
        time = max(forecast.time, walk.start_of(job))
        return Estimate(time if time < FORESEEABLE else None, walk.passed, not reached)


class _Walk:
    """The head of the backlog takes the slots of some nodes, one job after another."""

    def __init__(self, scheduler: Scheduler, nodes: int, now: float) -> None:
        self._scheduler = scheduler
        self._nodes = nodes
        self._backlog = islice(in_order(scheduler, now, each_task=True), LOOK_AHEAD_JOBS)
        self._next = next(self._backlog, None)
        loads = scheduler.pool.loads_in(nodes)
        self._releases = [release for load in loads for release in load.releases()]
        heapify(self._releases)
        self._total_slots = sum(slots for _, slots in self._releases)
        self._last_start = now
        self.passed = 0

    def go_to(self, job: Job) -> bool:
        """Start the jobs ahead of this one, and tell whether it was reached."""
        while (other := self._next) and other.key != job.key:
            claim = self._scheduler.claim(other)
            if claim.allowed & self._nodes and not self._scheduler.is_throttled(other):
                self._start(other, claim.seconds)
            self._next = next(self._backlog, None)
        return other is not None

    def start_of(self, job: Job) -> float:
        """Return when the job would have its slots, if it came next."""
        slots = min(job.request.slots, self._total_slots)
        time = _take(self._releases, slots)
        heappush(self._releases, (time, slots))  # They stay free, and it is next to take them.
        return max(self._last_start, time)

    def _start(self, job: Job, seconds: float) -> None:
        slots = min(job.request.slots, self._total_slots)
        self._last_start = max(self._last_start, _take(self._releases, slots))
        heappush(self._releases, (self._last_start + seconds, slots))
        self.passed += 1


def _take(releases: list[tuple[float, int]], slots: int) -> float:
    """Take the first slots to come free, and return when the last of them does."""
    time = 0.0
    while slots > 0:
        time, count = heappop(releases)
        slots -= count
    if slots:
        heappush(releases, (time, -slots))
    return time
