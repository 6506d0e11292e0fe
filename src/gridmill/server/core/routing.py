"""Routing queues, which pass each job to the first of their destinations that takes it."""

from msgspec.structs import replace

from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job, State
from gridmill.model.record import Happening
from gridmill.model.site import Queue
from gridmill.server.core import lifecycle, policy
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.policy import Arrivals, Entry

RETRY_SECONDS = 1.0
_MOVES_PER_TURN = 500


def destination(cluster: Cluster, job: Job, queue: Queue, *, now: bool) -> Entry:
    """Return where a job goes next: `now`, or once the destinations have room and are enabled."""
    return _destination(cluster, job, queue, now, {queue.name})


def _destination(cluster: Cluster, job: Job, queue: Queue, now: bool, tried: set[str]) -> Entry:
    refusals = []
    for name in queue.route_destinations:
        target = cluster.site.queues.get(name.partition("@")[0])
        if target is None:
            refusals.append(f"there is no queue {name}")
        elif target.name not in tried:
            tried.add(target.name)
            try:
                entry = policy.admit(cluster, job, target, routed=True)
                _check_size(job, target)
                if now:
                    policy.check_room(cluster, job, target, Arrivals(), is_new=False)
                if target.routes:
                    _destination(cluster, job, target, False, tried)
            except RefusedError as error:
                refusals.append(error.detail)
            else:
                return entry
    reasons = "; ".join(refusals) or f"queue {queue.name} leads nowhere"
    raise RefusedError(Fault.NO_ROUTE, reasons)


def _check_size(job: Job, queue: Queue) -> None:
    for most in (queue.max_queuable, queue.max_user_queuable):
        if most is not None and policy.size_of(job) > most:
            raise RefusedError(
                Fault.QUEUE_FULL, f"queue {queue.name} never has room for over {most} jobs"
            )


def may_leave(queue: Queue, job: Job) -> bool:
    if job.depends.gang_leader:
        return True  # It is held until it starts.
    if job.state is State.HELD:
        return queue.route_held_jobs
    return job.state is State.QUEUED or queue.route_waiting_jobs


def route(cluster: Cluster) -> None:
    """Move on the jobs that can go. Of jobs that are alike, the first speaks for the rest."""
    if cluster.routing_due is None or cluster.routing_due > cluster.now:
        return
    cluster.routing_due = None
    moves = 0
    for group in list(cluster.unrouted.values()):
        while group:
            job = cluster.jobs[next(iter(group))]
            queue = cluster.site.queues[job.spec.queue]
            if not (queue.started and may_leave(queue, job)):
                break
            if (moves := moves + 1) > _MOVES_PER_TURN:
                cluster.routing_due = cluster.now
                return
            try:
                entry = destination(cluster, job, queue, now=True)
            except RefusedError:
                cluster.routing_due = cluster.routing_due or cluster.now + RETRY_SECONDS
                break
            move(cluster, job, entry, f"routed from {queue.name} to {entry.queue}")


def move(cluster: Cluster, job: Job, entry: Entry, note: str) -> None:
    """Put a waiting job in another queue: an array, with those of its tasks that wait."""
    for member in lifecycle.waiting_family(cluster, job):
        moved = replace(member, spec=replace(member.spec, queue=entry.queue))
        resources = entry.resources
        if member.spec.resources != job.spec.resources:
            resources = policy.resources_in(cluster.site, entry.queue, member.spec.resources)
        lifecycle.wait(cluster, lifecycle.noted(cluster, replace(moved, resources=resources), note))
    cluster.record(Happening.QUEUED, cluster.jobs[job.key])
