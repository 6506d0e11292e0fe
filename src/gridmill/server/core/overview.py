"""The cluster at a glance. It costs what there are of nodes, queues and users, not of jobs."""

from gridmill.link.overview import Capacity, NodeView, Overview, QueueView, ShareView
from gridmill.model.job import State
from gridmill.model.settings import UNNAMED
from gridmill.model.site import Queue
from gridmill.scheduler.locks import lock_of
from gridmill.scheduler.nodes import NodeLoad
from gridmill.scheduler.parties import KINDS
from gridmill.scheduler.pool import Pool
from gridmill.server.core.cluster import Cluster


def overview(
    cluster: Cluster, caller: str, *, with_nodes: bool, sees_others: bool, sees_own: bool
) -> Overview:
    pool, site = cluster.scheduler.pool, cluster.site
    own = ("user", caller) if sees_own else None
    return Overview(
        at=cluster.now,
        server=site.name,
        caller=caller,
        total=_total(list(pool.loads_in(pool.in_service | pool.occupied))),
        jobs=_counts(cluster, None),
        mean_wait_seconds=cluster.jobs.mean_wait_seconds(cluster.now),
        queues=[_queue(cluster, queue) for queue in site.queues.values()],
        nodes=_nodes(cluster) if with_nodes else [],
        reservations=list(site.reservations.values()),
        shares=[each for each in shares(cluster) if sees_others or (each.kind, each.name) == own],
    )


def shares(cluster: Cluster) -> list[ShareView]:
    """Return everyone who has used the cluster or has a target, the largest share first."""
    settings, ledger = cluster.site.settings, cluster.scheduler.ledger
    targets = {
        "user": settings.users.fairshare_target,
        "group": settings.groups.fairshare_target,
        "account": settings.accounts.fairshare_target,
        "queue": {name: queue.fairshare_target for name, queue in cluster.site.queues.items()},
    }
    scopes = {scope for scope in ledger.tallies if len(scope) == 2 and scope[0] in KINDS}
    scopes |= {(kind, name) for kind in KINDS for name in targets[kind] if name != UNNAMED}
    found = [
        ShareView(
            kind,
            name,
            ledger.percent((kind, name), cluster.now),
            targets[kind].get(name) or targets[kind].get(UNNAMED, ""),
            ledger.tallies[kind, name].jobs,
            ledger.tallies[kind, name].slots,
        )
        for kind, name in scopes
    ]
    return sorted(found, key=lambda each: (-each.percent, each.kind, each.name))


def _counts(cluster: Cluster, queue: str | None) -> dict[State, int]:
    counts = cluster.jobs.by_state(queue)
    return {state: counts[state] for state in State}


def _queue(cluster: Cluster, queue: Queue) -> QueueView:
    scheduler = cluster.scheduler
    mask = scheduler.locks.of_queue(queue.name) & scheduler.pool.in_service
    tally = scheduler.ledger.tallies.get(("queue", queue.name))
    return QueueView(
        name=queue.name,
        enabled=queue.enabled,
        started=queue.started,
        engine=queue.engine,
        routes_to=queue.route_destinations if queue.routes else None,
        is_locked=bool(lock_of(cluster.site, queue)),
        nodes=mask.bit_count(),
        slots=sum([load.node.slots for load in scheduler.pool.loads_in(mask)]),
        used_slots=tally.slots if tally else 0,
        jobs=_counts(cluster, queue.name),
        mean_wait_seconds=cluster.jobs.mean_wait_seconds(cluster.now, queue.name),
    )


def _nodes(cluster: Cluster) -> list[NodeView]:
    locks, pool = cluster.scheduler.locks, cluster.scheduler.pool
    of_queues = {name: locks.of_queue(name) for name in cluster.site.queues}
    reserved = {each.reservation.name: each.mask for each in locks.closures}
    return [
        NodeView(
            load.node.name,
            load.state,
            load.in_service,
            _capacity(load),
            len(load.shares),
            load.node.properties,
            queues,
            reservations,
            load.trouble or load.node.note,
        )
        for load, queues, reservations in zip(
            pool.by_position, _by_node(pool, of_queues), _by_node(pool, reserved), strict=True
        )
    ]


def _by_node(pool: Pool, masks: dict[str, int]) -> list[tuple[str, ...]]:
    """Return for each node the names of the masks that it is in."""
    names: list[tuple[str, ...]] = [()] * len(pool.by_position)
    for name, mask in masks.items():
        for load in pool.loads_in(mask):
            names[load.position] += (name,)
    return names


def _capacity(load: NodeLoad) -> Capacity:
    node = load.node
    return Capacity(
        node.slots,
        load.used_slots,
        node.memory_bytes,
        load.used_memory_bytes,
        node.gpus,
        node.gpus - load.free.gpus,
    )


def _total(loads: list[NodeLoad]) -> Capacity:
    gpus = sum([load.node.gpus for load in loads])
    return Capacity(
        sum([load.node.slots for load in loads]),
        sum([load.used_slots for load in loads]),
        sum([load.node.memory_bytes for load in loads]),
        sum([load.used_memory_bytes for load in loads]),
        gpus,
        gpus - sum([load.free.gpus for load in loads]),
    )
