"""What a job asks for.

A job keeps its resources by name, as text in one spelling, because defaults, limits and
`qalter` all work name by name. `request_of` derives from them what the scheduler places.
"""

import re
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from gridmill.model import limits
from gridmill.model.chunks import (
    Arrangement,
    Chunk,
    parse_label,
    parse_memory,
    parse_nodes,
    parse_place,
    parse_select,
)
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.text import quoted
from gridmill.model.units import (
    format_duration,
    format_size,
    parse_duration,
    parse_integer,
    parse_size,
)

Resources = tuple[tuple[str, str], ...]
"""Name and value pairs, sorted by name."""

GEOMETRIES = ("select", "nodes", "procs", "ncpus")
"""The ways in which to say how many slots, and where."""

_SIZE_WITH_UNIT = re.compile(r"([0-9]+)([kmgtpe])b?")
_EXCLUSIVE_POLICIES = ("singlejob", "singletask")


class Request(Struct, frozen=True, gc=False, cache_hash=True):
    chunks: tuple[Chunk, ...]
    """No two of these are on the same node."""
    loose_slots: int = 0
    """Slots on any nodes, besides those of the chunks."""
    loose_slot_memory_bytes: int = 0
    spread: bool = False
    """The loose slots are dealt out one to a node in turn, instead of filling each node."""
    loose_chunks: tuple[Chunk, ...] = ()
    """Each is whole on some node, which may have others. They come with no other slots."""
    labels: frozenset[str] = frozenset()
    """What every node of the job must have."""
    exclusive: bool = False
    walltime_seconds: int | None = None
    countables: tuple[tuple[str, int], ...] = ()
    """How many it holds of resources that the site defines."""
    slots: int = 0
    nodes: int = 0
    gpus: int = 0
    memory_bytes: int = 0
    """These four are totals. To `nodes`, each loose chunk adds one and loose slots add nothing."""


def _duration(text: str) -> str:
    seconds = parse_duration(text)
    if not seconds:
        raise RefusedError(Fault.BAD_VALUE, "no job can run in 0 seconds; leave the limit out")
    return format_duration(seconds)


def _size(text: str) -> str:
    size_bytes = parse_memory(text)
    if found := _SIZE_WITH_UNIT.fullmatch(text.lower()):
        return f"{int(found[1])}{found[2]}b"
    return format_size(size_bytes)


def _positive(text: str) -> str:
    return str(parse_integer(text, 1))


def _count(text: str) -> str:
    return str(parse_integer(text))


def _nodes(text: str) -> str:
    parse_nodes(text)
    return text


def _select(text: str) -> str:
    parse_select(text)
    return text


def _place(text: str) -> str:
    parse_place(text)
    return text.lower()


def _features(text: str) -> str:
    return ":".join(map(parse_label, text.split(":")))


def _word(text: str) -> str:
    if not text.isprintable() or " " in text:
        raise RefusedError(Fault.BAD_VALUE, f"{quoted(text)} has a blank or a control character")
    return text


def _access_policy(text: str) -> str:
    if text.lower() not in ("shared", "singleuser", *_EXCLUSIVE_POLICIES):
        raise RefusedError(Fault.BAD_VALUE, f"{quoted(text)} is not shared or singlejob")
    return text.lower()


GRID_ENGINE_LIMITS: Mapping[str, Callable[[str], str]] = {
    **dict.fromkeys(("h_cpu", "s_cpu"), _duration),
    **dict.fromkeys(("h_rss", "s_rss", "s_vmem", "h_core", "s_core", "h_data", "s_data"), _size),
    **dict.fromkeys(("h_fsize", "s_fsize", "h_stack", "s_stack"), _size),
}
"""Those for which Torque has no name. `server.core.budgets` says what each does."""
HOOKS = ("prologue", "epilogue")
"""They name programs that run as the job's owner, and so count only if the owner asks for them."""
_EFFECTIVE: Mapping[str, Callable[[str], str]] = {
    **dict.fromkeys(HOOKS, _word),
    **GRID_ENGINE_LIMITS,
    "cput": _duration,
    "feature": _features,
    "file": _size,
    "gpus": _count,
    "host": parse_label,
    "mem": _size,
    "naccesspolicy": _access_policy,
    "ncpus": _positive,
    "nodes": _nodes,
    "pcput": _duration,
    "place": _place,
    "pmem": _size,
    "procs": _positive,
    "pvmem": _size,
    "select": _select,
    "vmem": _size,
    "walltime": _duration,
}
STORED_ONLY: Mapping[str, Callable[[str], str]] = {
    **dict.fromkeys(("advres", "arch", "flags", "gres", "hostlist", "neednodes", "nice"), _word),
    **dict.fromkeys(("nodeset", "opsys", "other", "partition", "qos", "signal", "software"), _word),
}
"""Resources that old scripts ask for, which are kept with the job but have no effect."""

DERIVED = ("nodect", "procct")
"""Counts of nodes and of slots, which a queue can limit but a job does not ask for by name."""

_SPELLERS = {**_EFFECTIVE, **STORED_ONLY}
BUILT_IN = frozenset(_SPELLERS)
_HINTS = {
    "ppn": "; write nodes=1:ppn=N",
    "mpiprocs": "; write select=1:ncpus=N:mpiprocs=N",
    "ompthreads": "; write select=1:ncpus=N:ompthreads=N",
}


def is_built_in(name: str) -> bool:
    return name in _SPELLERS or name in DERIVED


def canonical(name: str, value: str, countables: Collection[str] = ()) -> str:
    """Check one resource, and return its value in the spelling in which it is kept."""
    speller = _SPELLERS.get(name, _count if name in countables else None)
    if speller is None:
        hint = _HINTS.get(name) or suggestion(name, [*_SPELLERS, *countables])
        raise RefusedError(Fault.UNKNOWN_RESOURCE, f"no resource is called {quoted(name)}{hint}")
    limits.enforce(len(value), limits.RESOURCE_CHARACTERS, "characters in one resource")
    try:
        return speller(value)
    except RefusedError as error:
        raise RefusedError(error.fault, f"{name}: {error}") from None


def merged(*layers: Resources) -> Resources:
    """Return all the layers' resources; for each name the last layer wins."""
    return tuple(sorted({name: value for layer in layers for name, value in layer}.items()))


@lru_cache(maxsize=65_536)
def request_of(resources: Resources) -> Request:
    asked = dict(resources)
    loose_slots = int(asked.get("procs", 0))
    chunks = _chunks_of(asked)
    slots = loose_slots + sum(chunk.nodes * chunk.slots for chunk in chunks)

    def memory_bytes(for_slots: int) -> int:
        """The job's memory is shared out by slot. Virtual memory counts if nothing else does."""
        for per_job, per_slot in (("mem", "pmem"), ("vmem", "pvmem")):
            share = -(-parse_size(asked.get(per_job, "0")) * for_slots // slots)
            if amount := max(share, parse_size(asked.get(per_slot, "0")) * for_slots):
                return amount
        return 0

    chunks = [
        replace(
            chunk,
            gpus=chunk.gpus or int(asked.get("gpus", 0)),
            memory_bytes=max(chunk.memory_bytes, memory_bytes(chunk.slots)),
        )
        for chunk in chunks
    ]
    place = parse_place(asked.get("place", "free"))
    if "select" in asked and place.arrangement is Arrangement.PACK:
        chunks = [_packed(chunks)]
    nodes = sum(chunk.nodes for chunk in chunks)
    are_loose = "select" in asked and place.arrangement is Arrangement.FREE and nodes > 1
    return Request(
        chunks=() if are_loose else tuple(chunks),
        loose_chunks=tuple(chunks) if are_loose else (),
        spread=bool(loose_slots) and place.arrangement is Arrangement.SCATTER,
        loose_slots=loose_slots,
        loose_slot_memory_bytes=memory_bytes(1),
        labels=frozenset(filter(None, [asked.get("host"), *asked.get("feature", "").split(":")])),
        exclusive=place.exclusive or asked.get("naccesspolicy") in _EXCLUSIVE_POLICIES,
        walltime_seconds=parse_duration(asked["walltime"]) if "walltime" in asked else None,
        countables=tuple((name, int(value)) for name, value in resources if name not in _SPELLERS),
        slots=slots,
        nodes=nodes,
        gpus=sum(chunk.nodes * chunk.gpus for chunk in chunks),
        memory_bytes=loose_slots * memory_bytes(1)
        + sum(chunk.nodes * chunk.memory_bytes for chunk in chunks),
    )


def _packed(chunks: list[Chunk]) -> Chunk:
    return Chunk(
        slots=sum(chunk.nodes * chunk.slots for chunk in chunks),
        gpus=sum(chunk.nodes * chunk.gpus for chunk in chunks),
        memory_bytes=sum(chunk.nodes * chunk.memory_bytes for chunk in chunks),
        labels=frozenset[str]().union(*(chunk.labels for chunk in chunks)),
    )


def _chunks_of(asked: Mapping[str, str]) -> list[Chunk]:
    if "select" in asked:
        if rivals := [name for name in GEOMETRIES if name in asked and name != "select"]:
            raise RefusedError(
                Fault.CONFLICTING_RESOURCES, f"ask for select or for {rivals[0]}, not for both"
            )
        return [part.chunk for part in parse_select(asked["select"])]
    if "ncpus" in asked and "nodes" in asked:
        raise RefusedError(Fault.CONFLICTING_RESOURCES, "ask for nodes or for ncpus, not for both")
    if "nodes" in asked:
        return parse_nodes(asked["nodes"])
    if "ncpus" in asked:
        return [Chunk(slots=int(asked["ncpus"]))]
    if "procs" not in asked:
        return [Chunk()]
    if int(asked.get("gpus", 0)):
        raise RefusedError(Fault.BAD_VALUE, "gpus are per node: ask for nodes=N:gpus=N, not procs")
    return []


def magnitude(name: str, value: str) -> int | None:
    """Return a canonical value as a number to compare, or None if it is not an amount."""
    speller = _SPELLERS.get(name, _count)
    if speller is _duration:
        return parse_duration(value)
    if speller is _size:
        return parse_size(value)
    return int(value) if speller in (_count, _positive) else None
