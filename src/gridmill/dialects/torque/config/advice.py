"""What in a configuration is allowed, but is unlikely to be what was meant."""

from collections.abc import Iterator
from itertools import compress

from gridmill.model import acl
from gridmill.model.resources import is_built_in
from gridmill.model.settings import Rules
from gridmill.model.site import Queue, Site
from gridmill.scheduler.locks import lock_of
from gridmill.server.core.policy import admits_host
from gridmill.server.core.wording import some_of

_FOR_RUNNING_JOBS = (
    "resources_default",
    "max_running",
    "max_user_run",
    "max_group_run",
    "max_slots",
    "prolog",
    "epilog",
)


def new_warnings(before: Site, after: Site) -> list[str]:
    known = set(warnings(before)) if after is not before else None
    return [] if known is None else [text for text in warnings(after) if text not in known]


def warnings(site: Site) -> Iterator[str]:
    yield from _of_locks(site)
    yield from of_rules(site)


def of_rules(site: Site) -> Iterator[str]:
    """Yield the warnings that do not depend on the nodes."""
    settings = site.settings
    if settings.default_queue and settings.default_queue not in site.queues:
        yield f"the default queue, {settings.default_queue}, does not exist yet"
    yield from _of_resources(site, "the server", settings)
    for attribute in ("managers", "operators", "acl_users"):
        yield from _of_users(site, attribute, getattr(settings, attribute))
    for queue in site.queues.values():
        subject = f"queue {queue.name}"
        yield from _of_resources(site, subject, queue)
        yield from _of_users(site, f"{subject}'s acl_users", queue.acl_users)
        if not any(admits_host(site, queue, host) for host in ("", *site.trust.hosts)):
            yield f"{subject} takes no jobs: its acl_hosts is enabled, and lacks {site.name}"
        for destination in queue.route_destinations:
            if site.local_queue(destination) is None:
                yield f"{subject} routes to {destination}, which is not a queue of this server"
        for attribute in _FOR_RUNNING_JOBS if queue.routes else ():
            if getattr(queue, attribute):
                yield f"{attribute} has no effect on {subject}, which only routes"
        if queue.is_delegated and lock_of(site, queue):
            yield f"neednodes and acl_hosts do not bind {subject}, which runs on {queue.engine}"
        if queue.engine_queue and not queue.is_delegated:
            yield f"engine_queue has no effect on {subject} until it has engine = slurm"


def _of_users(site: Site, subject: str, entries: tuple[str, ...]) -> Iterator[str]:
    for entry in entries:
        _, at, host = entry.partition("@")
        if at and not acl.allows_host([host], [*site.names_of(""), *site.trust.hosts]):
            yield f"{entry} in {subject} has no effect until {host} joins; this is {site.name}"


def _of_locks(site: Site) -> Iterator[str]:
    reach: dict[str, list[str]] = {}
    for queue in site.queues.values():
        if not (queue.routes or queue.is_delegated):
            admitted = lock_of(site, queue).admitted(site.nodes.values())
            reach[queue.name] = list(compress(site.nodes, admitted))
    open_queues = [name for name in reach if not _is_restricted(site.queues[name])]
    for name, nodes in reach.items():
        queue = site.queues[name]
        if site.nodes and not nodes:
            yield f"no node has what queue {name} asks for in neednodes and acl_hosts"
        elif _is_restricted(queue) and lock_of(site, queue):
            own = set(nodes)
            for other in open_queues:
                if shared := [node for node in reach[other] if node in own]:
                    yield (
                        f"queue {other} is open to all and can still run jobs on "
                        f"{some_of(shared, len(shared))}, of queue {name}; to lock them, "
                        f"give {other} a resources_default.neednodes that they lack"
                    )


def _is_restricted(queue: Queue) -> bool:
    return queue.acl_user_enable or queue.acl_group_enable


def _of_resources(site: Site, subject: str, rules: Rules) -> Iterator[str]:
    minima = rules.resources_min if isinstance(rules, Queue) else {}
    for name in sorted({*rules.resources_default, *rules.resources_max, *minima}):
        if not is_built_in(name) and name not in site.settings.resources_available:
            yield (
                f"{subject} names {name}, which has no effect until resources_available.{name} is "
                "set"
            )
