"""Where a request fits, or what stands in its way.

One check serves to refuse a job at submission (on empty nodes) and to place it (on the nodes
as they are), so the two cannot disagree.
"""

from collections.abc import Collection
from typing import NamedTuple

from gridmill.model.job import Share
from gridmill.model.resources import Chunk, Request
from gridmill.model.units import format_size
from gridmill.scheduler.nodes import NodeLoad


class Obstacle(NamedTuple):
    resource: str
    wanted: str
    available: str

    def __str__(self) -> str:
        return f"{self.resource}: {self.wanted} wanted, {self.available} available"


def obstacle(request: Request, chunk: Chunk, load: NodeLoad) -> Obstacle | None:
    """Return what keeps one node's worth of a chunk off this node, or None if it fits."""
    if missing := (request.labels | chunk.labels) - load.labels:
        return Obstacle("name or property", ":".join(sorted(missing)), "none such")
    if chunk.slots > load.free_slots:
        return Obstacle("slots", str(chunk.slots), str(load.free_slots))
    if chunk.gpus > load.free_gpus:
        return Obstacle("gpus", str(chunk.gpus), str(load.free_gpus))
    if chunk.memory_bytes > load.free_memory_bytes:
        available = format_size(load.free_memory_bytes >> 20 << 20)
        return Obstacle("memory", format_size(chunk.memory_bytes), available)
    if request.exclusive and load.shares:
        return Obstacle("whole nodes", "1", "0")
    return None


def place(request: Request, loads: Collection[NodeLoad]) -> tuple[Share, ...] | Obstacle:
    """Return one share for each node that the request would take. Nothing is changed."""
    shares: dict[NodeLoad, Share] = {}
    for chunk in request.chunks:
        found, last = 0, None
        for load in loads:
            if load not in shares and not (last := obstacle(request, chunk, load)):
                shares[load] = load.offer(
                    chunk.slots, chunk.gpus, chunk.memory_bytes, exclusive=request.exclusive
                )
                if (found := found + 1) == chunk.nodes:
                    break
        else:
            return last or Obstacle(
                "nodes", str(len(shares) - found + chunk.nodes), str(len(shares))
            )
    wanted, each_bytes = request.loose_slots, request.loose_slot_memory_bytes
    for load in loads if wanted else ():
        if load not in shares and not obstacle(request, Chunk(memory_bytes=each_bytes), load):
            slots = min(wanted, load.free_slots, load.free_memory_bytes // max(each_bytes, 1))
            shares[load] = load.offer(slots, 0, slots * each_bytes, exclusive=request.exclusive)
            if not (wanted := wanted - slots):
                break
    if wanted:
        return Obstacle("slots", str(request.loose_slots), str(request.loose_slots - wanted))
    return tuple(shares.values())
