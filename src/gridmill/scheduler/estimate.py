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
    claims = list(map(scheduler.claim, scheduler.jobs.gang_of(job)))
    forecast = earliest(scheduler.pool, claims, now)
    if forecast is None:
        return None
    allowed = claims[0].allowed
    releases = [release for load in scheduler.pool.loads_in(allowed) for release in load.releases()]
    heapify(releases)
    total_slots = sum(slots for _, slots in releases)
    start, ahead, reached = now, 0, False
    for other in islice(in_order(scheduler, now, each_task=True), LOOK_AHEAD_JOBS):
        if reached := other.key == job.key:
            break
        claim = scheduler.claim(other)
        if claim.allowed & allowed and not scheduler.is_throttled(other):
            slots = min(other.request.slots, total_slots)
            start = max(start, _take(releases, slots))
            heappush(releases, (start + claim.seconds, slots))
            ahead += 1
    time = max(forecast.time, start, _take(releases, min(job.request.slots, total_slots)))
    return Estimate(time if time < FORESEEABLE else None, ahead, not reached)


def _take(releases: list[tuple[float, int]], slots: int) -> float:
    """Take the first slots to come free, and return when the last of them does."""
    time = 0.0
    while slots > 0:
        time, count = heappop(releases)
        slots -= count
    if slots:
        heappush(releases, (time, -slots))
    return time
