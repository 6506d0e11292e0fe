"""From what a job has asked for, and its queue's maxima, to what each of its hosts enforces."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from msgspec.structs import replace

from gridmill.model.budget import Bound, Budget, Rlimit
from gridmill.model.chunks import parse_select
from gridmill.model.configuration import parameters_of
from gridmill.model.job import Job, Share
from gridmill.model.parameters import rlimits_of
from gridmill.model.resources import Resources, magnitude
from gridmill.model.site import Site

_RLIMITS = {
    "CORE": ("s_core", "h_core"),
    "CPU": ("", "pcput"),
    "DATA": ("s_data", "h_data"),
    "FSIZE": ("s_fsize", "file", "h_fsize"),
    "STACK": ("s_stack", "h_stack"),
}
"""For each, the resource that is its soft limit, and those that are its hard one."""
_ADMITTED = ("mem", "pmem", "vmem")
"""A job's reservation has passed these maxima, so one host may have more than its share."""


def budget_of(site: Site, job: Job, share: Share) -> Budget:
    assert job.run is not None
    maxima, node = maxima_of(site, job), site.nodes.get(share.node)
    budget = Budget(
        len(share.slots),
        node.slots if node and not share.exclusive else 0,
        share.memory_bytes,
        has_launchers=bool(job.spec.environment or job.run.shares[1:]),
        site_rlimits=_site_rlimits(site.configured("execd_params", share.node)),
    )
    if not (job.resources or maxima):
        return budget
    terms = (job.spec.resources, job.resources, tuple(maxima.items()))
    return _bounded(budget, *terms, job.request.slots, job.spec.dialect == "sge")


def whole_cpu_seconds(site: Site, job: Job) -> int:
    """Return its `cput`, whatever lower limit each host may have; or 0."""
    return (_amounts(maxima_of(site, job).items()) | _amounts(job.resources)).get("cput", 0)


def maxima_of(site: Site, job: Job) -> dict[str, str]:
    queue = site.queues.get(job.spec.queue)
    return site.settings.resources_max | (queue.resources_max if queue else {})


@lru_cache(maxsize=16)
def _site_rlimits(execd_params: str) -> tuple[Rlimit, ...]:
    return rlimits_of(parameters_of(execd_params))


@lru_cache(maxsize=256)
def _bounded(
    budget: Budget,
    asked: Resources,
    with_defaults: Resources,
    maxima: Resources,
    job_slots: int,
    is_grid_engine: bool,
) -> Budget:
    """A default of memory only reserves it. Any other default is a limit."""
    own, most, slots = _amounts(asked), _amounts(maxima), budget.slots
    given = most | _amounts(with_defaults)
    if is_grid_engine:
        own.pop("pmem", None)  # It stands for `mem_free`, which only finds a host.
    memories = [*_memory_bounds(own, slots, job_slots)]
    if budget.reserved_bytes and _has_chunks_with_memory(asked):
        memories.append(Bound("mem", budget.reserved_bytes))
    granted_bytes = budget.reserved_bytes if memories else 0
    for name, amount in _memory_bounds(most, slots, job_slots):
        memories.append(Bound(name, max(amount, granted_bytes) if name in _ADMITTED else amount))
    memory = _lowest(*memories)
    if memory and is_grid_engine and memory.name == "pvmem":
        memory = memory._replace(name="h_vmem")
    return replace(
        budget,
        memory=memory,
        # Any one host may use all of `cput`. It is the server that adds them up.
        cpu=_lowest(_bound(given, "cput"), _bound(given, "h_cpu", slots)),
        soft_memory=_lowest(_bound(given, "s_vmem", slots), _bound(given, "s_rss", slots)),
        soft_cpu=_lowest(_bound(given, "s_cpu", slots)),
        rlimits=tuple(_rlimits(given)),
    )


def _memory_bounds(amounts: Mapping[str, int], slots: int, job_slots: int) -> Iterator[Bound]:
    """As in Torque, of an amount for the job and one for each slot, the larger counts."""
    for per_job, per_slot in (("mem", "pmem"), ("vmem", "pvmem"), ("", "h_rss")):
        share = Bound(per_job, -(-amounts.get(per_job, 0) * slots // job_slots))
        larger = max(share, _bound(amounts, per_slot, slots), key=lambda each: each.amount)
        if larger.amount:
            yield larger


def _has_chunks_with_memory(asked: Resources) -> bool:
    select = dict(asked).get("select")
    return any(part.chunk.memory_bytes for part in parse_select(select)) if select else False


def _rlimits(amounts: Mapping[str, int]) -> Iterator[Rlimit]:
    for resource, (soft, *hards) in _RLIMITS.items():
        given = {name: amounts[name] for name in (soft, *hards) if name in amounts}
        hard = min((given[name] for name in hards if name in given), default=None)
        if resource == "CPU" and hard:
            yield Rlimit(resource, hard, hard + 1)  # SIGXCPU tells why, and SIGKILL would not.
        elif given:
            yield Rlimit(resource, given.get(soft, hard), hard)


def _amounts(resources: Iterable[tuple[str, str]]) -> dict[str, int]:
    """No core file is a limit worth having. Any other 0 is how people leave one out."""
    found = ((name, magnitude(name, text) or 0) for name, text in resources)
    return {name: amount for name, amount in found if amount or name in _RLIMITS["CORE"]}


def _bound(amounts: Mapping[str, int], name: str, times: int = 1) -> Bound:
    return Bound(name, amounts.get(name, 0) * times)


def _lowest(*bounds: Bound) -> Bound | None:
    return min((each for each in bounds if each.amount), key=lambda each: each.amount, default=None)
