"""The parts of a request, as Torque's `nodes=` and PBS Pro's `select=` and `place=` spell them."""

import re
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple, NoReturn

from msgspec import Struct

from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.text import quoted
from gridmill.model.units import parse_integer, parse_size

LABEL = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,254}")
"""The name of a node, or of one of its properties."""

_LARGEST_LIKELY_GIGABYTES = 128
_PER_CHUNK = ("ncpus", "mpiprocs", "ompthreads", "mem", "vmem", "ngpus", "host", "vnode")
_AMOUNT = re.compile(r"[0-9.]*(?:[kmgtpe]?[bw]?)", re.IGNORECASE)
_SHARING = {"shared": False, "excl": True, "exclhost": True}


class Chunk(Struct, frozen=True, gc=False, cache_hash=True):
    """What is needed on one node, and how many times."""

    nodes: int = 1
    slots: int = 1
    gpus: int = 0
    memory_bytes: int = 0
    labels: frozenset[str] = frozenset()


class Selected(NamedTuple):
    """One part of `select=`: what it reserves, and how the job means to use each such chunk."""

    chunk: Chunk
    processes: int
    threads: int
    virtual_memory_bytes: int


class Arrangement(StrEnum):
    FREE = "free"
    PACK = "pack"
    SCATTER = "scatter"


class Place(NamedTuple):
    arrangement: Arrangement
    exclusive: bool


def parse_label(text: str) -> str:
    if not LABEL.fullmatch(text):
        _refuse(text, "is not a node's name or property")
    return text


def parse_memory(text: str) -> int:
    """Read a size, but not one that has plainly lost its unit."""
    size_bytes = parse_size(text)
    if not text[-1].isalpha() and 0 < size_bytes < limits.MIB:
        unit = "gb" if size_bytes <= _LARGEST_LIKELY_GIGABYTES else "mb"
        raise RefusedError(Fault.BAD_VALUE, f"{text} would be bytes; did you mean {text}{unit}?")
    return size_bytes


def parse_nodes(text: str) -> list[Chunk]:
    """Read `2:ppn=4:fast+n07:gpus=1`. As in Torque, a node's name counts among its properties."""
    limits.enforce(text.count("+") + 1, limits.NODE_PARTS, "parts in nodes=")
    return [_parse_nodes_part(part) for part in text.split("+")]


def _parse_nodes_part(text: str) -> Chunk:
    words = text.split(":")
    nodes = parse_integer(words.pop(0), 1) if words[0].isdigit() else 1
    slots, gpus, memory_bytes, labels = 1, 0, 0, set()
    for word in words:
        name, equals, value = word.partition("=")
        match name.lower() if equals else None:
            case None:
                labels.add(parse_label(word))
            case "ppn":
                slots = parse_integer(value, 1)
            case "gpus":
                gpus = parse_integer(value)
            case "mem":
                memory_bytes = parse_memory(value)
            case _:
                _refuse(word, "is not one of ppn=N, gpus=N, mem=SIZE or a property")
    return Chunk(nodes, slots, gpus, memory_bytes, frozenset(labels))


@lru_cache(maxsize=1024)
def parse_select(text: str) -> tuple[Selected, ...]:
    """Read `2:ncpus=8:mpiprocs=8:mem=4gb+1:ngpus=1:host=n07`."""
    limits.enforce(text.count("+") + 1, limits.NODE_PARTS, "parts in select=")
    parts = tuple(map(_parse_select_part, text.split("+")))
    processes = sum(part.chunk.nodes * max(part.processes, 1) for part in parts)
    limits.enforce(processes, limits.MPI_PROCESSES, "chunks or MPI processes")
    sizes = {(part.chunk.slots, part.chunk.gpus, part.chunk.memory_bytes) for part in parts}
    limits.enforce(len(sizes), limits.CHUNK_SIZES, "sizes of chunk in select=")
    return parts


def _parse_select_part(text: str) -> Selected:
    words = text.split(":")
    count = parse_integer(words.pop(0), 1) if words[0].isdigit() else 1
    given: dict[str, str] = {}
    labels = set()
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or name.lower() not in _PER_CHUNK:
            labels.add(_property(word))
        elif given.setdefault(name.lower(), value) != value:
            _refuse(text, f"has two values for {name}")
    labels.update(parse_label(given[name]) for name in ("host", "vnode") if name in given)
    slots = parse_integer(given.get("ncpus", "1"), 1)
    processes = parse_integer(given.get("mpiprocs", "1"))
    threads = parse_integer(given.get("ompthreads", str(slots)), 1)
    memory, virtual = (parse_memory(given.get(name, "0")) for name in ("mem", "vmem"))
    gpus = parse_integer(given.get("ngpus", "0"))
    chunk = Chunk(count, slots, gpus, memory or virtual, frozenset(filter(None, labels)))
    return Selected(chunk, processes, threads, virtual)


def _property(word: str) -> str:
    """Return the property that `fast`, `fast=true` or `model=fast` asks for, if any."""
    name, equals, value = word.partition("=")
    if not equals or value.lower() == "true":
        return parse_label(name)
    if word.lower() == "arch=linux":
        return ""
    if value.lower() == "false":
        _refuse(word, "cannot be asked for: a chunk can only require a property")
    if _AMOUNT.fullmatch(value) and not value.isalpha():
        hint = suggestion(name, _PER_CHUNK) or "; other resources go after a comma"
        _refuse(word, f"is not a property or one of {', '.join(_PER_CHUNK)}{hint}")
    return parse_label(value)


def parse_place(text: str) -> Place:
    """Read `scatter:excl`. A node here is one vnode, so the words for either mean the same."""
    words = text.lower().replace("vscatter", "scatter").split(":")
    arrangements = [Arrangement(word) for word in words if word in list(Arrangement)]
    sharing = [_SHARING[word] for word in words if word in _SHARING]
    if len(arrangements) > 1 or len(sharing) > 1 or len(arrangements) + len(sharing) < len(words):
        _refuse(text, "is not of the form [free|pack|scatter][:excl|exclhost|shared]")
    return Place(arrangements[0] if arrangements else Arrangement.FREE, any(sharing))


def _refuse(text: str, reason: str) -> NoReturn:
    raise RefusedError(Fault.BAD_VALUE, f"{quoted(text)} {reason}")
