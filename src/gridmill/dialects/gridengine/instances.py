"""Queue instances: Grid Engine's view of a queue on one of the nodes that it may use."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from gridmill.dialects.gridengine.targets import Patterns
from gridmill.model.site import ALL_HOSTS, Queue, Site
from gridmill.scheduler.nodes import NodeLoad
from gridmill.server.core.cluster import Cluster


class Instance(NamedTuple):
    queue: str
    host: str
    used_slots: int
    free_slots: int
    """All of a node's queues draw on the same slots."""
    slots: int
    states: str
    types: str

    @property
    def name(self) -> str:
        return f"{self.queue}@{self.host}"


class Queues:
    """What a list of `queue`, `queue@host` and `queue@@property` selects, with wildcards."""

    def __init__(self, site: Site, entries: list[str]) -> None:
        self._site = site
        self._whole = Patterns(entry for entry in entries if "@" not in entry)
        self._parts = Patterns(entry for entry in entries if "@" in entry)
        self._entries = entries
        self._has_parts = any("@" in entry for entry in entries)

    def include(self, queue: str, host: str) -> bool:
        return bool(self._whole.matching(queue) or self._parts_matching(queue, host))

    def names(self, cluster: Cluster) -> set[str]:
        """Return the queues that are selected, wholly or on some host."""
        return {name for name, entries in self._by_queue(cluster) if entries}

    def unmatched(self, cluster: Cluster) -> list[str]:
        matched = {entry for _, entries in self._by_queue(cluster) for entry in entries}
        return [entry for entry in self._entries if entry not in matched]

    def _by_queue(self, cluster: Cluster) -> Iterator[tuple[str, list[str]]]:
        """Yield each queue's name with the entries that match it, and again for each host."""
        for name, queue in cluster.site.queues.items():
            yield name, self._whole.matching(name)
            if self._has_parts:
                hosts = [load.node.name for load in _loads(cluster, queue)]
                hosts += [machine.name for machine in cluster.delegated.machines(queue)]
                yield from ((name, self._parts_matching(name, host)) for host in hosts)

    def _parts_matching(self, queue: str, host: str) -> list[str]:
        if not self._has_parts:
            return []
        node = self._site.nodes.get(host)
        groups = [f"@{each}" for each in (ALL_HOSTS, *node.properties)] if node else []
        names = (host, host.partition(".")[0], *groups)
        return [entry for name in names for entry in self._parts.matching(f"{queue}@{name}")]


def instances(cluster: Cluster, chosen: Queues | None = None) -> list[Instance]:
    used: Counter[tuple[str, str]] = Counter()
    for host, load in cluster.loads.items():
        for key, share in load.shares.items():
            used[cluster.jobs[key].spec.queue, host] += len(share.slots)
    types = {name: _types(cluster.site, queue) for name, queue in cluster.site.queues.items()}
    own = [
        Instance(
            name,
            load.node.name,
            used[name, load.node.name],
            max(load.free.slots, 0),
            load.node.slots,
            _states(queue, load),
            types[name],
        )
        for name, queue in cluster.site.queues.items()
        for load in _loads(cluster, queue)
    ]
    found = [*own, *_on_engines(cluster, types)]
    return [each for each in found if chosen is None or chosen.include(each.queue, each.host)]


def _on_engines(cluster: Cluster, types: dict[str, str]) -> Iterator[Instance]:
    used: Counter[tuple[str, str]] = Counter()
    for job in cluster.delegated.jobs():
        for share in job.run.shares if job.run else ():
            used[job.spec.queue, share.node] += len(share.slots)
    for name, queue in cluster.site.queues.items():
        for each in sorted(cluster.delegated.machines(queue), key=lambda each: each.name):
            states = "d" * (not (queue.started and each.slots_in_service))
            yield Instance(
                name,
                each.name,
                used[name, each.name],
                each.free_slots,
                each.slots,
                states,
                types[name],
            )


def _loads(cluster: Cluster, queue: Queue) -> list[NodeLoad]:
    scheduler = cluster.scheduler
    mask = 0 if queue.routes else scheduler.locks.of_queue(queue.name)
    return list(scheduler.pool.loads_in(mask))


def types_of(queue: Queue) -> list[str]:
    """Return its `qtype`."""
    barred = {"BATCH": {"batch", "serial"}, "INTERACTIVE": {"interactive"}}
    return [name for name in barred if barred[name].isdisjoint(queue.disallowed_types)]


def environments_of(site: Site, queue: Queue) -> Collection[str]:
    """Return its `pe_list`."""
    return site.environments if queue.environments is None else queue.environments


def _types(site: Site, queue: Queue) -> str:
    """Batch, interactive and parallel, or none."""
    is_parallel = bool(environments_of(site, queue))
    return "".join(name[0] for name in types_of(queue)) + "P" * is_parallel or "N"


def _states(queue: Queue, load: NodeLoad) -> str:
    """Alarm, disabled and unknown."""
    is_disabled = load.node.offline or not queue.started
    return "a" * bool(load.trouble) + "d" * is_disabled + "u" * (not load.connected)
