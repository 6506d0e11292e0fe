"""Which nodes a job may use, by its queue's lock and by reservations.

A lock is read from the queue each time and is never copied into a job, so nothing that a job
asks for can widen it, and a change applies to the jobs that already wait.
"""

from collections.abc import Iterable, Iterator
from math import inf
from typing import NamedTuple

from gridmill.model import acl
from gridmill.model.chunks import parse_nodes
from gridmill.model.job import Job
from gridmill.model.site import Node, Queue, Reservation, Site
from gridmill.scheduler.masks import mask_of
from gridmill.scheduler.pool import Pool


class Lock(NamedTuple):
    properties: frozenset[str]
    hosts: tuple[str, ...]

    def __bool__(self) -> bool:
        return bool(self.properties or self.hosts)

    def admitted(self, nodes: Iterable[Node]) -> Iterator[bool]:
        in_list = acl.host_filter(self.hosts)
        for node in nodes:
            yield self.properties.issubset(node.labels) and (not self.hosts or in_list(node.name))


def lock_of(site: Site, queue: Queue) -> Lock:
    defaults = site.settings.resources_default | queue.resources_default
    chunks = parse_nodes(defaults.get("neednodes", "1"))
    properties = frozenset(label for chunk in chunks for label in chunk.labels)
    return Lock(properties, () if queue.acl_host_enable else site.without_groups(queue.acl_hosts))


class Closure(NamedTuple):
    """Nodes that a job must not be on between two times."""

    reservation: Reservation
    mask: int

    @property
    def end(self) -> float:
        return inf if self.reservation.end is None else self.reservation.end

    def overlaps(self, start: float, seconds: float) -> bool:
        return self.reservation.start - seconds < start < self.end


class Locks:
    """The masks for one configuration of the site."""

    def __init__(self, site: Site, pool: Pool) -> None:
        self._site = site
        self._pool = pool
        self._of_queue: dict[str, int] = {}
        self.closures = [
            Closure(reservation, self._reserved(frozenset(reservation.nodes)))
            for reservation in site.reservations.values()
        ]

    def of_queue(self, name: str) -> int:
        if name not in self._of_queue:
            queue = self._site.queues[name]
            lock, mask = lock_of(self._site, queue), self._pool.everything
            if lock:
                mask = mask_of(lock.admitted(load.node for load in self._pool.by_position))
            self._of_queue[name] = 0 if queue.routes or queue.is_delegated else mask
        return self._of_queue[name]

    def closed_to(self, job: Job) -> list[Closure]:
        return [each for each in self.closures if not _is_for(each.reservation, job)]

    def reserved_for(self, job: Job, now: float) -> int:
        mask = 0
        for closure in self.closures:
            if closure.reservation.start <= now and _is_for(closure.reservation, job):
                mask |= closure.mask
        return mask

    def _reserved(self, names: frozenset[str]) -> int:
        return mask_of(not names or name in names for name in self._pool.loads)


def _is_for(reservation: Reservation, job: Job) -> bool:
    return (
        job.owner.name in reservation.users
        or job.owner.group in reservation.groups
        or job.spec.account in reservation.accounts
        or job.spec.queue in reservation.queues
    )
