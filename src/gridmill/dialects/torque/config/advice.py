"""What in a configuration is allowed, but is unlikely to be what was meant."""

from collections.abc import Iterator
from itertools import compress

from gridmill.model.resources import is_built_in
from gridmill.model.site import Queue, Rules, Site
from gridmill.scheduler.locks import lock_of
from gridmill.server.core.wording import some_of


def new_warnings(before: Site, after: Site) -> list[str]:
    known = set(warnings(before)) if after is not before else None
    return [] if known is None else [text for text in warnings(after) if text not in known]


def warnings(site: Site) -> Iterator[str]:
    yield from _of_locks(site)
    default = site.settings.default_queue
    if default and default not in site.queues:
        yield f"the default queue, {default}, does not exist yet"
    yield from _of_resources(site, "the server", site.settings)
    for queue in site.queues.values():
        yield from _of_resources(site, f"queue {queue.name}", queue)
        for destination in queue.route_destinations:
            if destination.partition("@")[0] not in site.queues:
                yield f"queue {queue.name} routes to {destination}, which does not exist yet"


def _of_locks(site: Site) -> Iterator[str]:
    reach: dict[str, list[str]] = {}
    for queue in site.queues.values():
        if not queue.routes:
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
