"""What another batch system, an engine, has for a queue, and what a job can ask of it."""

from typing import NoReturn

from msgspec import Struct

from gridmill.model.chunks import Chunk
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.resources import Request
from gridmill.model.units import format_duration, format_size


class Allocation(Struct, frozen=True):
    """So many like pieces, each of which is whole on some node."""

    pieces: int
    slots: int
    memory_bytes: int
    gpus: int
    """These three are of one piece."""
    are_apart: bool
    """No two pieces share a node."""
    labels: frozenset[str]
    """Nodes that must be among the job's, and properties that all of its nodes must have."""


class Machine(Struct, frozen=True, gc=False):
    name: str
    slots: int
    slots_in_service: int
    free_slots: int
    memory_bytes: int
    """0: the engine does not know."""
    gpus: int
    properties: frozenset[str]

    def room_for(self, wanted: Allocation) -> int:
        """Return how many pieces it holds when it is empty."""
        amounts = [(self.slots, wanted.slots), (self.gpus, wanted.gpus)]
        if self.memory_bytes:
            amounts.append((self.memory_bytes, wanted.memory_bytes))
        pieces = min(has // needs for has, needs in amounts if needs)
        return min(pieces, 1) if wanted.are_apart else pieces


class Partition(Struct, frozen=True):
    name: str
    machines: dict[str, Machine]
    is_up: bool
    max_walltime_seconds: int | None
    max_array_tasks: int

    def check(self, request: Request) -> None:
        """Refuse a request that could not run even if every node were up and empty."""
        wanted, longest = allocation_of(request), self.max_walltime_seconds
        if longest and (request.walltime_seconds or 0) > longest:
            _refuse(f"partition {self.name} runs no job for more than {format_duration(longest)}")
        properties = wanted.labels - self.machines.keys()
        suitable = [each for each in self.machines.values() if properties <= each.properties]
        if not suitable:
            _refuse(f"no node of partition {self.name} has {' and '.join(sorted(properties))}")
        if (room := sum(each.room_for(wanted) for each in suitable)) < wanted.pieces:
            size = [f"{wanted.slots} slot{'s' * (wanted.slots > 1)}"]
            size += [f"{format_size(wanted.memory_bytes)} of memory"] * bool(wanted.memory_bytes)
            size += [f"{wanted.gpus} GPU{'s' * (wanted.gpus > 1)}"] * bool(wanted.gpus)
            _refuse(
                f"it needs {wanted.pieces} {'node' if wanted.are_apart else 'piece'}"
                f"{'s' * (wanted.pieces > 1)} of {' and '.join(size)}, "
                f"and partition {self.name} has room for {room}"
            )


def allocation_of(request: Request) -> Allocation:
    if request.countables:
        _refuse(f"the queue's engine does not count {request.countables[0][0]}")
    chunks = [*request.chunks, *request.loose_chunks]
    if request.loose_slots:
        chunks.append(Chunk(request.loose_slots, memory_bytes=request.loose_slot_memory_bytes))
    sizes = {(chunk.slots, chunk.memory_bytes, chunk.gpus) for chunk in chunks}
    if len(sizes) > 1 or (request.chunks and request.loose_slots):
        _refuse("on the queue's engine, all parts of a job must have the same size")
    pieces = sum(chunk.nodes for chunk in chunks)
    labels = request.labels.union(*(chunk.labels for chunk in chunks))
    return Allocation(pieces, *sizes.pop(), bool(request.chunks), labels)


def _refuse(reason: str) -> NoReturn:
    raise RefusedError(Fault.UNSATISFIABLE, reason)
