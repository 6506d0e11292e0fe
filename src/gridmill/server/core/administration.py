"""What operators do: change the site, and move, reorder or start jobs by hand."""

from msgspec.structs import replace

from gridmill.link.node import Rejected
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import WAITING, Job, State
from gridmill.model.site import Site
from gridmill.scheduler.masks import mask_of
from gridmill.scheduler.placement import place
from gridmill.scheduler.views import Now
from gridmill.server.core import dispatch, health, lifecycle, membership, policy, routing, wording
from gridmill.server.core.cluster import Cluster


def check_change(cluster: Cluster, site: Site) -> None:
    """Refuse a configuration that would leave a job without its queue, environment or node."""
    for name, queue in cluster.site.queues.items():
        after = site.queues.get(name)
        jobs = cluster.jobs.unfinished[name, None]
        if jobs and (after is None or after.routes != queue.routes):
            raise RefusedError(Fault.QUEUE_BUSY, f"queue {name} has {jobs} unfinished jobs")
    if gone := cluster.site.environments.keys() - site.environments.keys():
        for job in cluster.jobs:
            if job.spec.environment in gone and not job.outcome:
                raise RefusedError(
                    Fault.WRONG_STATE,
                    f"parallel environment {job.spec.environment} has unfinished jobs",
                )
    if site.nodes is not cluster.site.nodes:
        for name in cluster.site.nodes.keys() - site.nodes.keys():
            if cluster.runs_on(name):
                remedy = "drain it" if cluster.loads[name].connected else "declare it lost"
                raise RefusedError(
                    Fault.WRONG_STATE, f"node {name} is running jobs; {remedy} first"
                )


def configure(cluster: Cluster, site: Site) -> None:
    check_change(cluster, site)
    before = cluster.site
    deleted = before.nodes.keys() - site.nodes.keys()
    for name in deleted:
        cluster.tell(name, Rejected(f"node {name} has been deleted"))
    members = [n for n in deleted if n in site.trust.hosts and not site.is_server_host(n)]
    cluster.configure(membership.without_hosts(site, members) if members else site)
    for name in site.nodes if site.settings != before.settings else ():
        if (orders := health.orders_for(site, name)) != health.orders_for(before, name):
            cluster.tell(name, orders)


def move(cluster: Cluster, job: Job, queue_name: str, by: str) -> None:
    check_movable(job)
    queue = cluster.site.queue(queue_name)
    if queue.name == job.spec.queue:
        return
    policy.admit_family(cluster, job, queue, routed=False)
    policy.check_room(cluster, job, queue, policy.Arrivals(), is_new=False)
    if queue.routes:
        routing.destination(cluster, job, queue, now=False)
    routing.move(cluster, job, queue, f"moved from {job.spec.queue} to {queue.name} by {by}")


def check_movable(job: Job) -> None:
    _require_waiting(job)
    if job.is_task or (job.array and job.array.started):
        raise RefusedError(Fault.WRONG_STATE, "an array can be moved only whole, before it starts")


def swap(cluster: Cluster, one: Job, other: Job, by: str) -> None:
    """Exchange two jobs' places, and with them the time for which each counts as waiting."""
    for job in (one, other):
        _require_waiting(job)
        if job.is_task:
            raise RefusedError(
                Fault.BAD_ARRAY, "an array's tasks start in the order of their indices"
            )
    if one.spec.queue != other.spec.queue:
        raise RefusedError(Fault.WRONG_STATE, "the jobs are in different queues")
    for job, partner in ((one, other), (other, one)):
        swapped = replace(job, turn=partner.turn or partner.key.number)
        if one.state is other.state is State.QUEUED:
            swapped = replace(swapped, eligible_at=partner.eligible_at)
        note = f"swapped places with {partner.id(cluster.site.name)} by {by}"
        lifecycle.wait(cluster, lifecycle.noted(cluster, swapped, note))


def run_now(cluster: Cluster, job: Job, host: str | None, by: str) -> None:
    """Start a job out of turn and past limits and reservations, but only where it fits and may."""
    if job.state is not State.QUEUED or (job.array and not job.array.pending):
        raise RefusedError(Fault.WRONG_STATE, f"invalid state for job - {job.shown_state.upper()}")
    if cluster.site.queues[job.spec.queue].routes:
        raise RefusedError(Fault.WRONG_STATE, "it is in a routing queue")
    if job.handover or cluster.site.queues[job.spec.queue].is_delegated:
        raise RefusedError(Fault.WRONG_STATE, "only its queue's engine can start it")
    pool, within = cluster.scheduler.pool, -1
    if host:
        names = {cluster.site.node(name.partition("/")[0]).name for name in host.split("+")}
        within = mask_of(name in names for name in pool.loads)
    gang = cluster.jobs.gang_of(job)
    claims = [cluster.scheduler.claim(member, within)._replace(closures=()) for member in gang]
    allotments = place(pool, Now(pool), [claim.starting_at(cluster.now) for claim in claims])
    if allotments is None:
        lock = claims[0]._replace(allowed=cluster.scheduler.locks.of_queue(job.spec.queue))
        reasons = wording.of_nodes(cluster, job.spec.queue, lock, cluster.now, among=within)
        raise RefusedError(Fault.UNAVAILABLE, "; ".join(reasons))
    lifecycle.give_records(cluster, gang)
    gang[0] = lifecycle.noted(cluster, gang[0], f"started out of turn by {by}")
    dispatch.start(cluster, list(zip(gang, allotments, strict=True)))


def _require_waiting(job: Job) -> None:
    if job.state not in WAITING:
        state = "COMPLETE" if job.state is State.FINISHED else job.state.upper()
        raise RefusedError(Fault.WRONG_STATE, f"invalid state for job - {state}")
