"""When jobs could start at the earliest, if every running job takes all of its walltime."""

from collections.abc import Sequence
from heapq import nsmallest
from itertools import compress, pairwise
from math import inf
from typing import NamedTuple

from gridmill.model.resources import Request
from gridmill.scheduler.amounts import UNLIMITED_SECONDS
from gridmill.scheduler.locks import Closure
from gridmill.scheduler.masks import flags_of
from gridmill.scheduler.placement import Demand, need_of, place
from gridmill.scheduler.pool import Pool
from gridmill.scheduler.views import Allotment, Empty, Later

_KEPT_SECONDS = 10
_NODES_PER_CHANGE = 8
"""A kept forecast outlives one change for every so many nodes: on a small cluster, none."""


class Claim(NamedTuple):
    """A job's demand, before it is known when the job would start."""

    request: Request
    allowed: int
    closures: Sequence[Closure]

    @property
    def seconds(self) -> float:
        return self.request.walltime_seconds or UNLIMITED_SECONDS

    def starting_at(self, time: float) -> Demand:
        allowed = self.allowed
        for closure in self.closures:
            if closure.overlaps(time, self.seconds):
                allowed &= ~closure.mask
        return Demand(self.request, allowed)


class Forecast(NamedTuple):
    time: float
    """From `UNLIMITED_SECONDS` on, it means: when some job that has no walltime has ended."""
    allotments: list[Allotment]


class _Kept(NamedTuple):
    request: Request
    forecast: Forecast
    until: float
    until_changes: int


class Forecasts:
    """Chunks of several sizes are too costly to foresee in every pass of a large cluster.

    So each queue's last such forecast stands for a little while, if it can still be kept to.
    It may then be later than the earliest, but is never a time at which the job would not fit.
    """

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._kept: dict[str, _Kept] = {}

    def of(self, queue: str, claims: Sequence[Claim], start: float, now: float) -> Forecast | None:
        """Return `earliest` from `start` on, or a recent answer for the same request."""
        pool, request = self._pool, claims[0].request
        if len(claims) > 1 or len(request.loose_chunks) < 2:
            return earliest(pool, claims, start)
        kept = self._kept.get(queue)
        if kept and now < kept.until and pool.changes < kept.until_changes:
            forecast = kept.forecast._replace(time=max(kept.forecast.time, start))
            if kept.request == request and self._holds(forecast, claims[0]):
                return forecast
        if found := earliest(pool, claims, start):
            changes = pool.changes + len(pool.loads) // _NODES_PER_CHANGE
            self._kept[queue] = _Kept(request, found, now + _KEPT_SECONDS, changes)
        return found

    def _holds(self, forecast: Forecast, claim: Claim) -> bool:
        then, allowed = Later(self._pool, forecast.time), claim.starting_at(forecast.time).allowed
        return all(
            count <= then.countable(name) for name, count in claim.request.countables
        ) and all(
            allowed >> load.position & 1 and then.free(load).covers(need)
            for load, need in forecast.allotments[0].items()
        )


def earliest(pool: Pool, claims: Sequence[Claim], now: float) -> Forecast | None:
    """Return None if waiting will not help."""
    # Between two of these times, the same reservations are in the way.
    edges = {
        time
        for claim in claims
        for closure in claim.closures
        for time in (closure.reservation.start - claim.seconds, closure.end)
        if now < time < inf
    }
    for start, end in pairwise([now, *sorted(edges), inf]):
        inside = start + min(end - start, 2) / 2
        demands = [claim.starting_at(inside) for claim in claims]
        if place(pool, Empty(pool), demands):
            forecast = _search(pool, demands, start)
            if forecast and forecast.time < end:
                return forecast
    return None


def _search(pool: Pool, demands: list[Demand], start: float) -> Forecast | None:
    """More is free the later it gets, so gallop through the jobs' ends and then bisect."""

    def attempt(time: float) -> Forecast | None:
        allotments = place(pool, Later(pool, time), demands)
        return Forecast(time, allotments) if allotments else None

    start = max(start, *(_lower_bound(pool, demand) for demand in demands))
    if found := attempt(start):
        return found
    ends = pool.ends
    low, high = ends.bisect_right(start), len(ends)
    # Loose chunks have no lower bound to start from.
    step = 1 + (high - low) // 8 if demands[0].request.loose_chunks else 1
    while low < high:
        middle = (low + high) // 2 if found else min(low + step, high) - 1
        if earlier := attempt(ends[middle]):
            found, high = earlier, middle
        else:
            low, step = middle + 1, step * 2
    return found


def _lower_bound(pool: Pool, demand: Demand) -> float:
    """Each chunk needs so many of its nodes ready. For the usual single chunk, this is exact."""
    bound = -inf
    for chunk in demand.request.chunks:
        flags = flags_of(demand.allowed & pool.labelled(chunk.labels))
        times = compress(pool.ready_times(need_of(demand.request, chunk)), flags)
        bound = max(bound, nsmallest(chunk.nodes, times)[-1])
    return bound
