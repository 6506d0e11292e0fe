"""What follows every event: timers that are due, dependencies, and starting what can start."""

from heapq import heappop

from gridmill.model.job import Job, Share, State
from gridmill.model.resources import request_of
from gridmill.scheduler.nodes import NodeLoad
from gridmill.scheduler.placement import Obstacle, place
from gridmill.server.core import dependencies, lifecycle
from gridmill.server.core.cluster import Cluster


def advance(cluster: Cluster) -> None:
    _fire_timers(cluster)
    dependencies.settle(cluster)
    _schedule(cluster)
    while cluster.noticed:  # A start can release the jobs that waited for it.
        dependencies.settle(cluster)
        _schedule(cluster)


def next_timer(cluster: Cluster) -> float | None:
    """Return when `advance` is next due if nothing else happens."""
    keep_seconds = cluster.site.settings.keep_completed
    times = [ends[0][0] + keep_seconds for ends in cluster.finished.values() if ends]
    times += cluster.resting.values()
    times += [start_after for start_after, _ in cluster.start_times[:1]]
    return min(times, default=None)


def _fire_timers(cluster: Cluster) -> None:
    while cluster.start_times and cluster.start_times[0][0] <= cluster.now:
        job = cluster.jobs.get(heappop(cluster.start_times)[1])
        if job and job.state is State.DEFERRED and job.spec.start_after <= cluster.now:
            lifecycle.wait(cluster, job)
    for node, until in list(cluster.resting.items()):
        if until <= cluster.now:
            del cluster.resting[node]
            cluster.loads[node].trouble = ""
    for ends in cluster.finished.values():
        while ends and ends[0][0] + cluster.site.settings.keep_completed <= cluster.now:
            cluster.jobs.unlist(ends.popleft()[1])


def _schedule(cluster: Cluster) -> None:
    if not cluster.site.settings.scheduling:
        return
    open_loads = [load for load in cluster.loads.values() if load.in_service and load.free_slots]
    for key in cluster.backlog.fronts():
        # An array keeps its place in the backlog as its tasks start.
        while open_loads and _try_start(cluster, cluster.jobs[key], open_loads):
            open_loads = [load for load in open_loads if load.free_slots]
            job = cluster.jobs[key]
            if not (job.array and job.array.pending):
                break
        if not open_loads:
            return


def _try_start(cluster: Cluster, job: Job, loads: list[NodeLoad]) -> bool:
    array = cluster.jobs.listed[job.key.number].array
    if array and 0 < array.running_limit <= array.running:
        return False
    if not cluster.site.queues[job.spec.queue].started:
        return False
    gang = [job, *(cluster.jobs[key] for key in sorted(cluster.gangs.get(job.key, ())))]
    placements: list[tuple[Share, ...]] = []
    for member in gang:
        shares = place(request_of(member.spec.resources), loads)
        if isinstance(shares, Obstacle):
            break
        placements.append(shares)
        for share in shares:
            cluster.loads[share.node].take(member.key, share)
    for member, shares in zip(gang, placements, strict=False):
        for share in shares:
            cluster.loads[share.node].give_back(member.key)
    if len(placements) < len(gang):
        return False
    for member, shares in zip(gang, placements, strict=True):
        lifecycle.start(cluster, member, shares)
    return True
