"""What follows every event: timers that are due, dependencies, routing, and a scheduling pass."""

from heapq import heappop

from msgspec.structs import replace

from gridmill.model.job import State
from gridmill.scheduler.passes import Pass, Start
from gridmill.server.core import dependencies, health, lifecycle, loss, pairing, routing
from gridmill.server.core.cluster import Cluster

_UNLISTED_PER_TURN = 5000


def advance(cluster: Cluster) -> bool:
    """Return whether there is more to do at once, after giving clients a turn."""
    _fire_timers(cluster)
    dependencies.settle(cluster)
    is_pairing = pairing.link(cluster)
    routing.route(cluster)
    cut_short = cluster.site.settings.scheduling and _schedule(cluster)
    routing_is_due = cluster.routing_due is not None and cluster.routing_due <= cluster.now
    # A start can release the jobs that waited for it, and routing can go on to a further queue.
    return cut_short or is_pairing or bool(cluster.watches.noticed) or routing_is_due


def next_timer(cluster: Cluster) -> float | None:
    """Return when `advance` is next due if nothing else happens."""
    site = cluster.site
    times = [
        ends[0][0] + site.keep_completed(queue) for queue, ends in cluster.finished.items() if ends
    ]
    times += [*cluster.conditions.resting.values(), *loss.next_due(cluster)]
    times += [start_after for start_after, _ in cluster.start_times[:1]]
    times += [each.end for each in site.reservations.values() if each.end is not None]
    times += [cluster.routing_due] if cluster.routing_due is not None else []
    return min(times, default=None)


def start(cluster: Cluster, gang: Start) -> None:
    for job, allotment in gang:
        cluster.scheduler.note_start(job)
        lifecycle.start(cluster, job, tuple(load.offer(need) for load, need in allotment.items()))


def _schedule(cluster: Cluster) -> bool:
    if not cluster.scheduler.backlog.parties:
        return False
    this_pass = Pass(cluster.scheduler, cluster.now)
    for gang in this_pass.starts():
        start(cluster, gang)
    return this_pass.cut_short


def _fire_timers(cluster: Cluster) -> None:
    now, site = cluster.now, cluster.site
    while cluster.start_times and cluster.start_times[0][0] <= now:
        job = cluster.jobs.get(heappop(cluster.start_times)[1])
        if job and job.state is State.DEFERRED and job.spec.start_after <= now:
            lifecycle.wait(cluster, job)
    for node in [node for node, until in cluster.conditions.resting.items() if until <= now]:
        health.end_rest(cluster, node)
    loss.give_up_overdue(cluster)
    for queue, ends in cluster.finished.items():
        oldest_kept = now - site.keep_completed(queue)
        for _ in range(min(len(ends), _UNLISTED_PER_TURN)):
            if ends[0][0] > oldest_kept:
                break
            cluster.jobs.unlist(ends.popleft()[1])
    if site.reservations:
        live = {name: r for name, r in site.reservations.items() if r.end is None or r.end > now}
        if len(live) < len(site.reservations):
            cluster.configure(replace(site, reservations=live))
