"""The scheduler's obstacles in plain words."""

from collections.abc import Iterable, Sequence
from itertools import islice

from gridmill.model.units import format_size
from gridmill.scheduler.forecast import Claim
from gridmill.scheduler.locks import lock_of
from gridmill.scheduler.obstacles import Kind, Obstacle, Survey, lacking_countables, survey
from gridmill.scheduler.views import Empty, Now
from gridmill.server.core.cluster import Cluster

_NAMES_SHOWN = 4
_MIB_BITS = 20


def some_of(names: Iterable[str], total: int) -> str:
    shown = list(islice(names, _NAMES_SHOWN))
    return ", ".join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def node_names(cluster: Cluster, mask: int) -> str:
    loads = cluster.scheduler.pool.loads_in(mask)
    return some_of((load.node.name for load in loads), mask.bit_count())


def of_nodes(
    cluster: Cluster, queue: str, claim: Claim, now: float | None, among: int = -1
) -> list[str]:
    """Return a line for each thing that is in a claim's way now or, with no time, for ever."""
    pool = cluster.scheduler.pool
    lines = [
        f"it needs {wanted} of {name}, and {'the site has' if now is None else 'there are free'} "
        f"{have}"
        for name, wanted, have in lacking_countables(
            claim.request, Empty(pool) if now is None else Now(pool)
        )
    ]
    surveys = survey(pool, claim, now)
    for part in _parts_that_fall_short(surveys, among) or (() if lines else surveys[:1]):
        usable = part.usable & among
        if usable and part.wanted_nodes:
            verb = "would do" if now is None else "would do now"
            lines.append(
                "it needs "
                f"{counted(sum(each.wanted_nodes for each in surveys), 'different node')}, "
                f"and only {node_names(cluster, usable)} {verb}"
            )
        elif usable and claim.request.loose_chunks:
            either = 0
            for each in surveys:
                either |= each.usable & among
            nodes_named = node_names(cluster, either)
            lines.append(f"its {claim.request.nodes} chunks do not all fit on {nodes_named}")
        elif usable:
            slots = counted(claim.request.loose_slots, "slot")
            lines.append(f"it needs {slots}, and there are fewer on {node_names(cluster, usable)}")
        lines += [
            f"{node_names(cluster, nodes)}: {_phrase(cluster, queue, obstacle)}"
            for obstacle in part.obstacles
            if (nodes := obstacle.nodes & among)
        ]
    return list(dict.fromkeys(lines)) or ["there is no node"]


def _parts_that_fall_short(surveys: Sequence[Survey], among: int) -> list[Survey]:
    short = (
        each for each in surveys if (each.usable & among).bit_count() < max(each.wanted_nodes, 1)
    )
    return list(islice(short, _NAMES_SHOWN))


def _phrase(cluster: Cluster, queue: str, obstacle: Obstacle) -> str:
    match obstacle.kind:
        case Kind.LOCK:
            lock = lock_of(cluster.site, cluster.site.queues[queue])
            rules = [f"neednodes {':'.join(sorted(lock.properties))}"] * bool(lock.properties)
            rules += ["acl_hosts"] * bool(lock.hosts)
            return f"not among the nodes of queue {queue} ({' and '.join(rules)})"
        case Kind.LABEL:
            return f"without the name or property {obstacle.subject}"
        case Kind.DOWN:
            return "down"
        case Kind.OFFLINE:
            return "offline"
        case Kind.RESERVATION:
            return f"set aside by the reservation {obstacle.subject}"
    if obstacle.subject == "whole":
        return "running other jobs, and it needs whole nodes"
    if obstacle.subject == "memory_bytes":
        wanted = f"{format_size(obstacle.wanted)} of memory"
        most = format_size(obstacle.most >> _MIB_BITS << _MIB_BITS)
    else:
        wanted = counted(obstacle.wanted, "slot" if obstacle.subject == "slots" else "GPU")
        most = str(obstacle.most)
    verb = "in all" if obstacle.kind is Kind.TOO_SMALL else "free"
    return f"it needs {wanted}, with at most {most} {verb}"
