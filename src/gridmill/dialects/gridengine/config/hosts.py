"""Execution hosts, which are the nodes, and host groups, which are the nodes with a property."""

from collections.abc import Collection, Iterable, Mapping
from typing import ClassVar

from msgspec.structs import replace

from gridmill.dialects.gridengine.config.complexes import GPUS, MEMORY
from gridmill.dialects.gridengine.config.kind import (
    GUARDS,
    Kind,
    Note,
    guarded,
    guards_of,
    joined,
    kept,
    put,
    refuse_if_used,
)
from gridmill.dialects.gridengine.config.records import NONE
from gridmill.dialects.torque.config.fields import node_label
from gridmill.model.configuration import items_of
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.limits import MIB
from gridmill.model.site import ALL_HOSTS, Node, Site
from gridmill.model.text import quoted
from gridmill.scheduler.state import countables

GLOBAL = "global"


class _Hosts(Kind):
    """The host `global` stands for the site, and has its countable resources."""

    title = "exechost"
    name_key = "hostname"
    width = 22
    missing = "{} is not an execution host"
    lists: ClassVar[Mapping[str, str]] = {"complex_values": ",", **dict.fromkeys(GUARDS, " ")}
    template: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("load_scaling", "complex_values", "load_values"), NONE),
        "processors": "0",
        **dict.fromkeys((*GUARDS, "projects", "xprojects"), NONE),
        **dict.fromkeys(("usage_scaling", "report_variables"), NONE),
    }

    def names(self, site: Site) -> Collection[str]:
        return site.nodes

    def find(self, site: Site, name: str) -> str | None:
        short = name.partition(".")[0]
        if name == GLOBAL or name in site.nodes or short in site.nodes:
            return name if name in site.nodes else short
        alike = [each for each in site.nodes if each.partition(".")[0] == name]
        return alike[0] if len(alike) == 1 else None

    def values(self, site: Site, name: str) -> dict[str, str]:
        if name == GLOBAL:
            counts = (f"{key}={count}" for key, count in countables(site.settings).items())
            return {"complex_values": joined(counts, ","), **guards_of(site.settings)}
        node = site.nodes[name]
        has = [f"slots={node.slots}", *[f"gpu={node.gpus}"] * bool(node.gpus)]
        has += [f"{each}=TRUE" for each in node.properties if each not in site.settings.host_groups]
        processors = node.declared.slots if node.declared else 0
        load = f"num_proc={processors},mem_total={node.memory_bytes / MIB:.6f}M"
        return {
            **kept(node),
            "complex_values": ",".join(has),
            "load_values": load if node.declared else NONE,
            "processors": str(processors),
        }

    def created(self, site: Site, name: str) -> Site:
        return replace(site, nodes=site.nodes | {name: Node(name=node_label(name))})

    def deleted(self, site: Site, name: str) -> Site:
        if name == GLOBAL:
            raise RefusedError(Fault.BAD_VALUE, "the host global cannot be deleted")
        return replace(site, nodes={key: node for key, node in site.nodes.items() if key != name})

    def assigned(self, site: Site, name: str, key: str, value: str, note: Note) -> Site:
        if key in ("load_values", "processors"):
            return site  # These are reported, not set.
        if name == GLOBAL:
            return self._assigned_globally(site, key, value, note)
        node = site.nodes[name]
        if key == "complex_values":
            node = _equipped(node, amounts_of(value), site.settings.host_groups, note)
        elif key in GUARDS and items_of(value):
            raise RefusedError(
                Fault.BAD_VALUE, f"a host has no {key}; give them to a queue of its own"
            )
        else:
            node = self.keeping(node, key, value, note)
        return replace(site, nodes=site.nodes | {name: node})

    def _assigned_globally(self, site: Site, key: str, value: str, note: Note) -> Site:
        settings = site.settings
        if key in GUARDS:
            settings = guarded(site, settings, key, value)
        elif key == "complex_values":
            # What is left out stays defined, since waiting jobs may ask for it.
            for name, count in (
                dict.fromkeys(countables(settings), "0") | amounts_of(value)
            ).items():
                if count.isdecimal() and name not in ("slots", *GPUS, *MEMORY):
                    settings = put(settings, f"resources_available.{name}", count)
                else:
                    note(f"{name} is not kept: the host global has counts of consumables only")
        elif items_of(value):
            note(f"{key} is not kept: it would have no effect")
        return replace(site, settings=settings)


def amounts_of(text: str) -> dict[str, str]:
    """Read `complex_values`."""
    amounts = {}
    for item in items_of(text):
        name, _, amount = item.partition("=")
        if not (name and amount):
            raise RefusedError(Fault.BAD_VALUE, f"{quoted(item)} is not NAME=VALUE")
        amounts[name] = amount.removesuffix(".000000")
    return amounts


def _equipped(node: Node, amounts: Mapping[str, str], groups: Collection[str], note: Note) -> Node:
    properties, gpus = [each for each in node.properties if each in groups], None
    for name, amount in amounts.items():
        if name == "exclusive":
            continue  # Any job may ask for that of any node.
        if amount.lower() in ("true", "false"):
            properties += [name] * (amount.lower() == "true")
        elif name == "slots":
            node = node if amount == str(node.slots) else put(node, "np", amount)
        elif name in GPUS:
            gpus = amount
        elif name in MEMORY:
            note(f"{name} is not kept: a host has the memory that it reports")
        else:
            note(f"{name} is not kept: a host has slots, gpu and BOOL complexes only")
    return put(put(node, "gpus", gpus), "properties", ",".join(properties))


class _HostGroups(Kind):
    title = "host group"
    name_key = "group_name"
    width = 0
    missing = 'Host group "{}" does not exist'
    lists: ClassVar[Mapping[str, str]] = {"hostlist": " "}
    template: ClassVar[Mapping[str, str]] = {"hostlist": NONE}

    def names(self, site: Site) -> Collection[str]:
        properties = {each for node in site.nodes.values() for each in node.properties}
        return {f"@{name}" for name in (ALL_HOSTS, *site.settings.host_groups, *properties)}

    def values(self, site: Site, name: str) -> dict[str, str]:
        return {"hostlist": joined(site.host_group(name[1:]))}

    def created(self, site: Site, name: str) -> Site:
        if not name.startswith("@"):
            raise RefusedError(Fault.BAD_VALUE, f"{quoted(name)} must start with @")
        return with_group(site, node_label(name[1:]), ())

    def deleted(self, site: Site, name: str) -> Site:
        queues = (
            f'queue "{queue.name}"'
            for queue in site.queues.values()
            if any(entry.lstrip("+-") == name for entry in queue.acl_hosts)
        )
        refuse_if_used(f'host group "{name}"', queues)
        site = with_group(site, name[1:], ())
        others = tuple(each for each in site.settings.host_groups if each != name[1:])
        return replace(site, settings=replace(site.settings, host_groups=others))

    def assigned(self, site: Site, name: str, key: str, value: str, note: Note) -> Site:
        items = items_of(value)
        if nested := [item for item in items if item.startswith("@")]:
            note(f"{name} gets the present hosts of {' '.join(nested)}, and will not follow them")
        return with_group(site, name[1:], nodes_in(site, items))


HOSTS = _Hosts()
HOST_GROUPS = _HostGroups()


def full_names(site: Site, items: Iterable[str]) -> list[str]:
    """Return hosts and `@groups` as the site names them, with one pass over its nodes for all."""
    lengthened: dict[str, str] = {}
    for name in site.nodes:
        short = name.partition(".")[0]
        lengthened[short] = short if short in lengthened or short in site.nodes else name
    return [
        HOST_GROUPS.existing(site, item)
        if item.startswith("@")
        else HOSTS.existing(site, lengthened.get(item, item))
        for item in items
    ]


def members(site: Site, full_name: str) -> list[str]:
    return site.host_group(full_name[1:]) if full_name[0] == "@" else [site.node(full_name).name]


def nodes_in(site: Site, items: Iterable[str]) -> list[str]:
    """Return the nodes that some hosts and `@groups` stand for."""
    return [node for name in full_names(site, items) for node in members(site, name)]


def with_group(site: Site, group: str, members: Iterable[str]) -> Site:
    wanted, nodes = set(members), dict(site.nodes)
    for name, node in site.nodes.items():
        if (name in wanted) != (group in node.properties):
            others = [each for each in node.properties if each != group]
            nodes[name] = replace(node, properties=(*others, *[group] * (name in wanted)))
    groups = tuple(dict.fromkeys([*site.settings.host_groups, group]))
    return replace(site, nodes=nodes, settings=replace(site.settings, host_groups=groups))
