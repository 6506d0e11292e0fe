"""What a queue admits. Submission, routing, `qmove` and `qalter` all ask here."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from gridmill.model import acl
from gridmill.model.chunks import parse_select
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job, Spec
from gridmill.model.resources import (
    DERIVED,
    GEOMETRIES,
    Resources,
    is_built_in,
    magnitude,
    merged,
    request_of,
)
from gridmill.model.settings import Guarded
from gridmill.model.site import Queue, Site
from gridmill.model.units import LARGEST_SIZE, format_size
from gridmill.scheduler.forecast import Claim
from gridmill.scheduler.placement import place
from gridmill.scheduler.views import Empty
from gridmill.server.core import lifecycle, wording
from gridmill.server.core.cluster import Cluster

_MEMORIES = ("mem", "pmem", "vmem", "pvmem")


class Arrivals(Counter[tuple[str | None, int | None]]):
    """The jobs that a request adds before this one, counted as `JobTable.unfinished` is."""


class Entry(NamedTuple):
    queue: str
    resources: Resources


def admit(cluster: Cluster, job: Job, queue: Queue, *, routed: bool) -> Entry:
    """Return the job's resources in a queue, or refuse it for a reason that will last."""
    site = cluster.site
    if queue.from_route_only and not routed:
        raise RefusedError(Fault.QUEUE_DENIED, f"queue {queue.name} takes only routed jobs")
    _check_access(site, queue, job)
    _check_lists(site, job, site.settings, "this site")
    _check_lists(site, job, queue, f"queue {queue.name}")
    resources = resources_in(site, queue.name, job.spec.resources)
    _check_type(queue, job, resources)
    if job.spec.environment:
        _check_environment(site, queue, job, request_of(resources).slots)
    _check_bounds(site, queue, resources)
    if request_of(resources).memory_bytes > LARGEST_SIZE:  # There may be no node to judge by.
        raise RefusedError(
            Fault.UNSATISFIABLE, f"no job can have over {format_size(LARGEST_SIZE)} of memory"
        )
    entry = Entry(queue.name, resources)
    if queue.is_delegated:
        cluster.delegated.check(queue, job, request_of(resources))
    elif not queue.routes:
        check_feasible(cluster, [entry])
    return entry


def admit_family(cluster: Cluster, job: Job, queue: Queue, *, routed: bool) -> None:
    """An array's tasks may have been altered one by one, and each must be admitted."""
    family = lifecycle.waiting_family(cluster, job)
    for member in {likeness(each.spec): each for each in family}.values():
        admit(cluster, replace(member, owner=job.owner), queue, routed=routed)


def likeness(spec: Spec) -> Hashable:
    """Return all that `admit` judges of what can be altered in a job."""
    return (spec.queue, spec.resources, spec.rerunnable, spec.environment)


def check_room(
    cluster: Cluster, job: Job, queue: Queue, arrivals: Arrivals, *, is_new: bool
) -> None:
    """Refuse a job that the queue cannot take just now."""
    if not queue.enabled:
        raise RefusedError(Fault.QUEUE_DISABLED, f"queue {queue.name} does not accept jobs now")
    size, uid = size_of(job), job.owner.uid
    server_most = cluster.site.settings.max_user_queuable if is_new else None
    for scope, most, fault, what in (
        ((queue.name, None), queue.max_queuable, Fault.QUEUE_FULL, f"queue {queue.name}"),
        (
            (queue.name, uid),
            queue.max_user_queuable,
            Fault.QUEUE_FULL_FOR_USER,
            f"each user in {queue.name}",
        ),
        ((None, uid), server_most, Fault.QUEUE_FULL_FOR_USER, "each user"),
    ):
        if (
            most is not None
            and (has := cluster.jobs.unfinished[scope] + arrivals[scope]) + size > most
        ):
            raise RefusedError(
                fault,
                f"{what} may have {most} unfinished jobs; there are {has}, and this is {size} more",
            )


def size_of(job: Job) -> int:
    return len(job.array.indices) - job.array.ended if job.array else 1


def check_feasible(cluster: Cluster, gang: Sequence[Entry]) -> None:
    """Refuse jobs that could not run at once even if every node were up and empty."""
    scheduler, pool = cluster.scheduler, cluster.scheduler.pool
    claims = [
        Claim(request_of(resources), scheduler.locks.of_queue(queue), ())
        for queue, resources in gang
        if not cluster.site.queues[queue].routes
    ]
    if not pool.loads or not claims:
        return  # With no node yet there is nothing to judge by.
    demands = [
        claim._replace(allowed=claim.allowed & pool.labelled(claim.request.labels)).starting_at(0)
        for claim in claims
    ]
    if place(pool, Empty(pool), demands) is None:
        reason = "they do not fit together"
        if len(claims) == 1:
            reason = "; ".join(wording.of_nodes(cluster, gang[0].queue, claims[0], None))
        raise RefusedError(Fault.UNSATISFIABLE, f"cannot locate feasible nodes ({reason})")


def admits_host(site: Site, queue: Queue, host: str) -> bool:
    """Tell whether a queue takes jobs from a host. An empty list admits the server's own."""
    if not queue.acl_host_enable:
        return True
    if not queue.acl_hosts:
        return site.is_server_host(host)
    return acl.allows_host(queue.acl_hosts, site.names_of(host))


def _check_access(site: Site, queue: Queue, job: Job) -> None:
    owner, settings, host = job.owner, site.settings, job.spec.submit_host
    if not admits_host(site, queue, host):
        raise RefusedError(
            Fault.BAD_HOST, f"queue {queue.name} takes no jobs from {host or site.name}"
        )
    sloppy = queue.acl_group_sloppy or settings.acl_group_sloppy
    groups = (owner.group, *(owner.other_groups if sloppy else ()))
    verdicts = {}
    if queue.acl_user_enable:
        verdicts[f"user {owner.name}"] = acl.allows_user(
            queue.acl_users, owner.name, site.names_of(host)
        )
    if queue.acl_group_enable:
        verdicts[f"group {owner.group}"] = acl.allows(queue.acl_groups, groups.__contains__)
    either = queue.acl_logic_or or settings.acl_logic_or
    if verdicts and not (any if either else all)(verdicts.values()):
        refused = " or ".join(who for who, passed in verdicts.items() if not passed)
        raise RefusedError(Fault.UNAUTHORIZED, f"queue {queue.name} is not open to {refused}")


def _check_lists(site: Site, job: Job, guarded: Guarded, what: str) -> None:
    if not (guarded.user_lists or guarded.xuser_lists):
        return
    owner = job.owner
    groups = (owner.group, *(owner.other_groups if site.settings.acl_group_sloppy else ()))
    names = {owner.name, *(f"@{group}" for group in groups)}
    is_admitted = not guarded.user_lists or names & site.members(guarded.user_lists)
    if not is_admitted or names & site.members(guarded.xuser_lists):
        raise RefusedError(Fault.UNAUTHORIZED, f"{what} is not open to user {owner.name}")


def _check_environment(site: Site, queue: Queue, job: Job, slots: int) -> None:
    environment = site.environment(job.spec.environment)
    what = f"parallel environment {environment.name}"
    if queue.environments is not None and environment.name not in queue.environments:
        raise RefusedError(Fault.QUEUE_DENIED, f"queue {queue.name} does not offer the {what}")
    _check_lists(site, job, environment, what)
    if environment.slots is not None and slots > environment.slots:
        raise RefusedError(
            Fault.UNSATISFIABLE, f"{what} has {environment.slots} slots in all, not {slots}"
        )


def _check_type(queue: Queue, job: Job, resources: Resources) -> None:
    types = {"rerunable" if job.spec.rerunnable else "nonrerunable", "fault_intolerant"}
    types.add("interactive" if job.spec.interactive else "batch")
    if job.array or job.is_task:
        types.add("job_array")
    is_plain = not (job.spec.environment or job.spec.interactive or queue.routes)
    if is_plain and request_of(resources).slots == 1:
        types.add("serial")
    if barred := types.intersection(queue.disallowed_types):
        raise RefusedError(
            Fault.QUEUE_DENIED, f"queue {queue.name} takes no jobs of type {min(barred)}"
        )


def resources_in(site: Site, queue_name: str, asked: Resources) -> Resources:
    """Fill in the queue's defaults, then the server's. A walltime's maximum is its last default."""
    queue = site.queues[queue_name]
    if queue.routes:
        return asked
    maxima = site.settings.resources_max | queue.resources_max
    layers: list[Resources] = [(("walltime", maxima["walltime"]),)] if "walltime" in maxima else []
    for defaults in (site.settings.resources_default, queue.resources_default):
        usable = (item for item in defaults.items() if _can_be_default(site, item[0]))
        layers.append(tuple((name, _at_most(name, value, maxima)) for name, value in usable))
    return _filled_in(asked, *layers) if any(layers) else asked


def _at_most(name: str, value: str, maxima: Mapping[str, str]) -> str:
    most = maxima.get(name, value)
    return most if (magnitude(name, value) or 0) > (magnitude(name, most) or 0) else value


@lru_cache(maxsize=4096)
def _filled_in(asked: Resources, *layers: Resources) -> Resources:
    """The slots are said in one way, by the highest layer that says them at all."""
    own = dict(asked).keys()
    kept: list[Resources] = []
    has_geometry = bool(own & set(GEOMETRIES))
    for layer in reversed(layers):
        names = dict(layer).keys()
        geometry = None if has_geometry else next((g for g in GEOMETRIES if g in names), None)
        has_geometry = has_geometry or geometry is not None
        kept.insert(
            0, tuple(item for item in layer if item[0] == geometry or item[0] not in GEOMETRIES)
        )
    said = _said_by_chunks(dict(asked).get("select"))
    return merged(tuple(item for item in merged(*kept) if item[0] not in said), asked)


def _said_by_chunks(select: str | None) -> tuple[str, ...]:
    """Return the resources whose defaults must not add to what a `select` asks for."""
    chunks = [part.chunk for part in parse_select(select)] if select else []
    memories = _MEMORIES if any(chunk.memory_bytes for chunk in chunks) else ()
    return (*memories, "gpus") if any(chunk.gpus for chunk in chunks) else memories


def _can_be_default(site: Site, name: str) -> bool:
    if name in DERIVED or name == "neednodes":
        return False
    return is_built_in(name) or name in site.settings.resources_available


def _check_bounds(site: Site, queue: Queue, resources: Resources) -> None:
    for name, text in (site.settings.resources_max | queue.resources_max).items():
        limit, amount = _bound(name, text), _amount(resources, name, highest=False)
        if limit is None or amount is None or amount <= limit:
            continue
        # Where the queue's own defaults exceed its maximum, a job is not to blame.
        if amount > (_amount(resources_in(site, queue.name, ()), name, highest=False) or 0):
            raise _out_of_bounds(queue, "max", name, text)
    for name, text in queue.resources_min.items():
        limit, amount = _bound(name, text), _amount(resources, name, highest=True)
        if limit is not None and amount is not None and amount < limit:
            raise _out_of_bounds(queue, "min", name, text)


def _out_of_bounds(queue: Queue, bound: str, name: str, text: str) -> RefusedError:
    return RefusedError(
        Fault.UNSATISFIABLE,
        f"cannot satisfy queue {bound} {name} requirement "
        f"(resources_{bound}.{name} is {text} for {queue.name})",
    )


def _bound(name: str, text: str) -> int | None:
    if name != "nodes":
        return magnitude(name, text)
    return int(text) if text.isdecimal() else request_of((("nodes", text),)).nodes


def _amount(resources: Resources, name: str, *, highest: bool) -> int | None:
    """Return how much of something a job has, however it has spelt that, if it says at all.

    Loose slots may end up on one node or on one each: `highest` says which to assume.
    """
    request, given = request_of(resources), dict(resources)

    def stated(resource: str) -> int:
        return (magnitude(resource, given[resource]) or 0) if resource in given else 0

    match name:
        case "nodes" | "nodect":
            return request.nodes + (request.loose_slots if highest else 0)
        case "procs" | "procct" | "ncpus":
            return request.slots
        case "gpus":
            return request.gpus
        case "mem":
            return request.memory_bytes or None
        case "pmem":
            return request.memory_bytes // request.slots or None
        case "vmem":
            parts = parse_select(given["select"]) if "select" in given else ()
            in_chunks = sum(part.chunk.nodes * part.virtual_memory_bytes for part in parts)
            by_slot = stated("pvmem") * request.slots
            return max(stated("vmem"), by_slot, in_chunks, request.memory_bytes) or None
    return stated(name) if name in given else None
