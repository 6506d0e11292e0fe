"""Cluster queues.

Grid Engine gives a queue slots on each host. Here the host has the slots, and its queues share
them: so a queue's `slots` are shown from its nodes, and are set on them.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import compress
from typing import ClassVar

from msgspec.structs import replace

from gridmill.dialects.gridengine.config import values
from gridmill.dialects.gridengine.config.environments import ENVIRONMENTS
from gridmill.dialects.gridengine.config.hosts import (
    full_names,
    members,
)
from gridmill.dialects.gridengine.config.kind import (
    GUARDS,
    Findings,
    Kind,
    Note,
    guarded,
    guards_of,
    joined,
    kept,
    put,
)
from gridmill.dialects.gridengine.config.programs import PROGRAMS, programs_of, with_program
from gridmill.dialects.gridengine.config.records import NONE, ByHost, Entry, by_host
from gridmill.dialects.gridengine.config.values import INFINITY
from gridmill.dialects.gridengine.instances import environments_of, types_of
from gridmill.dialects.gridengine.resources import limit_of, shown_limit
from gridmill.dialects.torque.config.changes import changed
from gridmill.dialects.torque.config.fields import queue_name
from gridmill.dialects.torque.config.statements import Statement
from gridmill.model import limits
from gridmill.model.configuration import caveat, items_of
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.resources import GRID_ENGINE_LIMITS
from gridmill.model.site import ALL_HOSTS, Queue, Site
from gridmill.model.text import quoted
from gridmill.model.units import format_duration, parse_integer
from gridmill.scheduler.locks import lock_of

EFFECTIVE = (
    "qtype",
    "pe_list",
    "shell",
    "shell_start_mode",
    "notify",
    *GUARDS,
    "h_rt",
    "h_vmem",
    *GRID_ENGINE_LIMITS,
)
"""With `hostlist` and `slots`, the keys that have a counterpart."""

_LIMITED = ("rt", "cpu", "fsize", "data", "stack", "core", "rss", "vmem")
_NO_HOST = ("-",)


class _Queues(Kind):
    title = "cluster queue"
    name_key = "qname"
    width = 22
    missing = 'No cluster queue or queue instance matches the phrase "{}"'
    lists: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("hostlist", "qtype", "ckpt_list", "pe_list", *GUARDS), " "),
        **dict.fromkeys(("owner_list", "projects", "xprojects"), " "),
        **dict.fromkeys(("load_thresholds", "subordinate_list", "complex_values"), ","),
    }
    template: ClassVar[Mapping[str, str]] = {
        "hostlist": NONE,
        "seq_no": "0",
        "load_thresholds": NONE,
        "suspend_thresholds": NONE,
        "nsuspend": "1",
        "suspend_interval": "00:05:00",
        "priority": "0",
        "min_cpu_interval": "00:05:00",
        "processors": "UNDEFINED",
        "qtype": "BATCH INTERACTIVE",
        "ckpt_list": NONE,
        "pe_list": NONE,
        "rerun": "FALSE",
        "slots": "1",
        "tmpdir": "/tmp",
        "shell": "/bin/sh",
        "prolog": NONE,
        "epilog": NONE,
        "shell_start_mode": "posix_compliant",
        **{f"{each}_method": NONE for each in ("starter", "suspend", "resume", "terminate")},
        "notify": "00:00:60",
        **dict.fromkeys(("owner_list", *GUARDS, "subordinate_list", "complex_values"), NONE),
        **dict.fromkeys(("projects", "xprojects", "calendar"), NONE),
        "initial_state": "default",
        **{f"{bound}_{each}": INFINITY for each in _LIMITED for bound in "sh"},
    }

    def names(self, site: Site) -> Collection[str]:
        return site.queues

    def values(self, site: Site, name: str) -> dict[str, str]:
        queue = site.queues[name]
        maxima = site.settings.resources_max | queue.resources_max
        shown = {
            **kept(queue),
            **guards_of(queue),
            **programs_of(queue),
            "hostlist": joined(_hostlist(site, queue)),
            "qtype": joined(types_of(queue)),
            "pe_list": joined(environments_of(site, queue)),
            "slots": str(_slots(site, queue)),
            "shell": queue.shell,
            "shell_start_mode": site.shell_start_mode(name, ""),
            "h_rt": maxima.get("walltime", INFINITY),
            "h_vmem": values.shown_size(maxima["pvmem"]) if "pvmem" in maxima else INFINITY,
        }
        for key in GRID_ENGINE_LIMITS.keys() & maxima.keys():
            shown[key] = maxima[key] if key.endswith("cpu") else shown_limit(key, maxima[key])
        if "notify" in queue.explicit:
            shown["notify"] = format_duration(queue.notify)
        return shown

    def created(self, site: Site, name: str) -> Site:
        queue = Queue(
            name=queue_name(name), enabled=True, started=True, acl_hosts=_NO_HOST, environments=()
        )
        return with_queue(site, queue)

    def deleted(self, site: Site, name: str) -> Site:
        for queue in site.queues.values():
            others = tuple(each for each in queue.route_destinations if each != name)
            site = with_queue(site, replace(queue, route_destinations=others))
        return changed(site, Statement("delete", "queue", [name]), [])

    def loaded(self, site: Site, name: str, entries: Iterable[Entry], findings: Findings) -> Site:
        if nodes_of(site, site.queues[name]):
            return super().loaded(site, name, entries, findings)
        # The slots that were shown were those of no host. Compare with those of the new hosts.
        given = list(entries)
        site = super().loaded(site, name, (e for e in given if e.key != "slots"), findings)
        return super().loaded(site, name, (e for e in given if e.key == "slots"), findings)

    def assigned(self, site: Site, name: str, key: str, value: str, note: Note) -> Site:
        queue = site.queues[name]
        if queue.routes and key in ("hostlist", "slots"):
            raise RefusedError(Fault.BAD_VALUE, f"queue {name} only routes jobs, and has no {key}")
        if key == "slots":
            return _with_slots(site, queue, slots_by_node(site, queue, value), note)
        if key == "hostlist":
            return with_queue(site, _with_hosts(site, queue, items_of(value)))
        if key in PROGRAMS:
            queue, value = with_program(queue, key, value, note)
        if key not in EFFECTIVE:
            return with_queue(site, self.keeping(queue, key, value, note))
        if by_host(value).overrides:
            raise RefusedError(
                Fault.BAD_VALUE, f"{key} cannot differ by host; give those hosts their own queue"
            )
        if key == "shell_start_mode" and (remark := caveat(key, value)):
            note(remark)
        if key in GRID_ENGINE_LIMITS:  # An earlier version may have kept it, without effect.
            queue = self.keeping(queue, key, INFINITY, note)
        return with_queue(site, _assigned(site, queue, key, value))


QUEUES = _Queues()


def with_queue(site: Site, queue: Queue) -> Site:
    return replace(site, queues=site.queues | {queue.name: queue})


def nodes_of(site: Site, queue: Queue) -> list[str]:
    admitted = lock_of(site, queue).admitted(site.nodes.values())
    return [] if queue.routes else list(compress(site.nodes, admitted))


def values_by_node(site: Site, nodes: Collection[str], text: str) -> dict[str, str]:
    """Return the value on each node: its own, else a group's, else the default."""
    default, overrides = by_host(text)
    found = dict.fromkeys(nodes, default)
    places = sorted(overrides, key=lambda where: not where.startswith("@"))
    for where, name in zip(places, full_names(site, places) if places else (), strict=True):
        found |= {node: overrides[where] for node in members(site, name) if node in found}
    return found


def slots_by_node(site: Site, queue: Queue, text: str) -> dict[str, int]:
    parse_integer(by_host(text).default, 0, limits.NODE_SLOTS)  # Even if no node has it yet.
    by_node = values_by_node(site, nodes_of(site, queue), text)
    return {node: parse_integer(count, 0, limits.NODE_SLOTS) for node, count in by_node.items()}


def confined(site: Site, queue: Queue, slots: Mapping[str, int], note: Note) -> Queue:
    """Keep a queue to its share of nodes that have more slots than it should use."""
    if closed := [node for node, count in slots.items() if site.nodes[node].slots and not count]:
        note(f"queue {queue.name} no longer has the hosts on which it has no slots")
        hosts = () if queue.acl_host_enable else queue.acl_hosts
        queue = _locked(queue, (*(f"-{node}" for node in closed), *(hosts or ["+"])))
    total = sum(min(count, site.nodes[node].slots) for node, count in slots.items())
    if all(count >= site.nodes[node].slots or not count for node, count in slots.items()):
        return put(queue, "max_slots", None)
    note(
        f"slots: queue {queue.name} shares hosts that have more, so it is held to {total} slots "
        "in all (max_slots), rather than on each host"
    )
    return put(queue, "max_slots", str(total))


def _assigned(site: Site, queue: Queue, key: str, value: str) -> Queue:
    is_unset = value.upper() in (INFINITY, NONE)
    match key:
        case "h_rt":
            return put(queue, "resources_max.walltime", None if is_unset else values.seconds(value))
        case "h_vmem":
            return put(queue, "resources_max.pvmem", None if is_unset else values.size(value))
        case _ if key in GRID_ENGINE_LIMITS:
            return put(queue, f"resources_max.{key}", None if is_unset else limit_of(key, value))
        case "notify":
            return put(queue, key, values.seconds(value))
        case "pe_list":
            names = (ENVIRONMENTS.existing(site, name) for name in items_of(value))
            return put(queue, "environments", joined(names, ","))
        case "qtype":
            return _with_types(queue, items_of(value.upper()))
        case "user_lists" | "xuser_lists":
            return guarded(site, queue, key, value)
    return put(queue, key, None if is_unset else value)


def _with_types(queue: Queue, types: list[str]) -> Queue:
    """A queue that is not of the type BATCH still takes parallel jobs."""
    for each in types:
        if each not in ("BATCH", "INTERACTIVE"):
            raise RefusedError(Fault.BAD_VALUE, f"{quoted(each)} is not BATCH or INTERACTIVE")
    barred = [
        each for each in queue.disallowed_types if each not in ("batch", "interactive", "serial")
    ]
    barred += ["serial"] * ("BATCH" not in types) + ["interactive"] * ("INTERACTIVE" not in types)
    return replace(queue, disallowed_types=tuple(barred))


def _hostlist(site: Site, queue: Queue) -> list[str]:
    lock = lock_of(site, queue)
    if not (lock or queue.routes) and len(site.host_group(ALL_HOSTS)) == len(site.nodes):
        return [f"@{ALL_HOSTS}"]
    is_plain = all(each in site.nodes or each.startswith("@") for each in queue.acl_hosts)
    if lock.hosts and is_plain and not (lock.properties or queue.routes):
        return list(queue.acl_hosts)
    return nodes_of(site, queue)


def _with_hosts(site: Site, queue: Queue, items: list[str]) -> Queue:
    hosts = tuple(dict.fromkeys(full_names(site, items)))
    return _locked(put(queue, "resources_default.neednodes", None), hosts)


def _locked(queue: Queue, hosts: tuple[str, ...]) -> Queue:
    if queue.acl_host_enable:
        raise RefusedError(
            Fault.BAD_VALUE,
            f"the hosts of queue {queue.name} are those that may submit to it; first run: "
            f'qmgr -c "unset queue {queue.name} acl_host_enable"',
        )
    return replace(queue, acl_hosts=hosts or _NO_HOST)


def _shares(site: Site, queue: Queue) -> dict[str, int]:
    """Return the slots on each node: its own, or an equal part of the queue's `max_slots`."""
    slots = {name: site.nodes[name].slots for name in nodes_of(site, queue)}
    if not 0 < queue.max_slots < sum(slots.values()):
        return slots
    share = -(-queue.max_slots // len(slots))
    return {name: min(count, share) for name, count in slots.items()}


def _slots(site: Site, queue: Queue) -> ByHost:
    slots = {name: str(count) for name, count in _shares(site, queue).items()}
    usual = Counter(slots.values()).most_common(1)[0][0] if slots else "1"
    return ByHost(usual, {name: count for name, count in slots.items() if count != usual})


def _with_slots(site: Site, queue: Queue, slots: Mapping[str, int], note: Note) -> Site:
    """A node that another queue uses too can only grow."""
    others = (each for each in site.queues.values() if each is not queue)
    shared = {node for each in others for node in nodes_of(site, each)}
    if not slots:
        note(f"slots has no effect while queue {queue.name} has no hosts")
    shown = _shares(site, queue)
    resized = {
        name: put(site.nodes[name], "np", str(count))
        for name, count in slots.items()
        if count != shown[name] and (count > site.nodes[name].slots or name not in shared)
    }
    site = replace(site, nodes=site.nodes | resized)
    return with_queue(site, confined(site, queue, slots, note))
