"""What `create`, `delete`, `set` and `unset` make of a site."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gridmill.dialects.torque.command import queue_in
from gridmill.dialects.torque.config import fields
from gridmill.dialects.torque.config.edits import Target, assigned, unassigned
from gridmill.dialects.torque.config.statements import Statement
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.site import Node, ParallelEnvironment, Queue, Site

CHANGING_VERBS = ("create", "delete", "set", "unset")


def changed(site: Site, statement: Statement, notices: list[str]) -> Site:
    if statement.kind == "server":
        if statement.verb in ("create", "delete"):
            raise RefusedError(Fault.USAGE, f"the server cannot be {statement.verb}d")
        return replace(site, settings=_edited(site.settings, statement, notices))
    if not statement.names:
        raise RefusedError(Fault.USAGE, f"name a {statement.kind}, or make one active")
    if statement.kind == "environment":
        return _with_environments(site, statement, notices)
    if statement.verb == "delete":
        return _deleted(site, statement.kind, names_in(site, statement.kind, statement.names))
    if statement.verb == "create":
        site = _created(site, statement.kind, statement.names)
    names = names_in(site, statement.kind, statement.names)
    if statement.kind == "queue":
        queues = {name: _edited(site.queues[name], statement, notices) for name in names}
        return replace(site, queues=site.queues | queues)
    nodes = {name: _edited(site.nodes[name], statement, notices) for name in names}
    return replace(site, nodes=site.nodes | nodes)


def names_in(site: Site, kind: str, names: Iterable[str]) -> list[str]:
    """Return full names. Of queues or nodes, `@default` or the server's name means all."""
    if kind == "environment":
        names = site.environments if names == ["@"] else names
        return [site.environment(name).name for name in names]
    found: list[str] = []
    for name in names:
        own = queue_in(
            name.removesuffix("default") if name.endswith("@default") else name, site.name
        )
        if not own:
            found += site.queues if kind == "queue" else site.nodes
        else:
            found.append(site.queue(own).name if kind == "queue" else site.node(own).name)
    return list(dict.fromkeys(found))


def _with_environments(site: Site, statement: Statement, notices: list[str]) -> Site:
    environments = dict(site.environments)
    for name in dict.fromkeys(statement.names):
        if statement.verb != "create":
            environment = site.environment(name)
        elif name in environments:
            raise RefusedError(Fault.BAD_VALUE, f"there is a parallel environment {name} already")
        else:
            environment = ParallelEnvironment(name=fields.node_label(name))
        if statement.verb == "delete":
            del environments[name]
        else:
            environments[name] = _edited(environment, statement, notices)
    return replace(site, environments=environments)


def _edited(target: Target, statement: Statement, notices: list[str]) -> Target:
    for assignment in statement.assignments:
        target = assigned(target, assignment, notices)
    for attribute in statement.attributes:
        target = unassigned(target, attribute)
    return target


def _created(site: Site, kind: str, names: Sequence[str]) -> Site:
    names = [name.partition("@")[0] for name in names]
    if kind == "queue":
        if taken := site.queues.keys() & names:
            raise RefusedError(Fault.QUEUE_EXISTS, f"there is a queue {min(taken)} already")
        return replace(
            site, queues=site.queues | {name: Queue(name=fields.queue_name(name)) for name in names}
        )
    if taken := site.nodes.keys() & names:
        raise RefusedError(Fault.NODE_EXISTS, f"there is a node {min(taken)} already")
    return replace(
        site, nodes=site.nodes | {name: Node(name=fields.node_label(name)) for name in names}
    )


def _deleted(site: Site, kind: str, names: Sequence[str]) -> Site:
    gone = set(names)
    if kind == "node":
        return replace(
            site, nodes={name: node for name, node in site.nodes.items() if name not in gone}
        )
    settings = site.settings
    if settings.default_queue in gone:
        settings = unassigned(settings, "default_queue")
    queues = {name: queue for name, queue in site.queues.items() if name not in gone}
    return replace(site, settings=settings, queues=queues)
