"""Routing queues, which pass each job to the first of their destinations that takes it."""

from msgspec.structs import replace

from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job, State
from gridmill.model.record import Happening
from gridmill.model.site import Queue
from gridmill.server.core import lifecycle, policy
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.policy import Arrivals

RETRY_SECONDS = 1.0
_MOVES_PER_TURN = 100


def destination(cluster: Cluster, job: Job, queue: Queue, *, now: bool) -> Queue:
    """Return the execution queue for a job: `now`, or once the way is open and there is room.

    A job goes all the way at once or stays where it is, so it cannot go round in circles.
    """
    return _destination(cluster, job, queue, now, {queue.name})


def _destination(cluster: Cluster, job: Job, queue: Queue, now: bool, tried: set[str]) -> Queue:
    refusals = []
    for name in queue.route_destinations:
        target = cluster.site.local_queue(name)
        if target is None:
            refusals.append(f"there is no queue {name} here")
        elif target.name not in tried:
            tried.add(target.name)
            try:
                _check(cluster, job, target, now=now)
                return _destination(cluster, job, target, now, tried) if target.routes else target
            except RefusedError as error:
                refusals.append(error.detail)
    raise RefusedError(Fault.NO_ROUTE, "; ".join(refusals) or f"queue {queue.name} leads nowhere")


def _check(cluster: Cluster, job: Job, queue: Queue, *, now: bool) -> None:
    policy.admit_family(cluster, job, queue, routed=True)
    for most in (queue.max_queuable, queue.max_user_queuable):
        if most is not None and policy.size_of(job) > most:
            raise RefusedError(
                Fault.QUEUE_FULL, f"queue {queue.name} never has room for over {most} jobs"
            )
    if now:
        policy.check_room(cluster, job, queue, Arrivals(), is_new=False)
        if queue.routes and not queue.started:
            raise RefusedError(Fault.QUEUE_DISABLED, f"queue {queue.name} is stopped")


def _may_leave(queue: Queue, job: Job) -> bool:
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
            family = lifecycle.waiting_family(cluster, job)
            if not (queue.started and any(_may_leave(queue, member) for member in family)):
                break
            try:
                target = destination(cluster, job, queue, now=True)
            except RefusedError:
                cluster.routing_due = cluster.now + RETRY_SECONDS
                break
            move(cluster, job, target, f"routed from {queue.name} to {target.name}")
            if (moves := moves + 1) == _MOVES_PER_TURN:
                cluster.routing_due = cluster.now
                return


def move(cluster: Cluster, job: Job, queue: Queue, note: str) -> None:
    """Put a waiting job in a queue that has admitted it: an array, with its waiting tasks."""
    for member in lifecycle.waiting_family(cluster, job):
        resources = policy.resources_in(cluster.site, queue.name, member.spec.resources)
        spec = replace(member.spec, queue=queue.name)
        moved = replace(member, owner=job.owner, spec=spec, resources=resources)
        lifecycle.wait(cluster, lifecycle.noted(cluster, moved, note))
    cluster.record(Happening.QUEUED, cluster.jobs[job.key])
