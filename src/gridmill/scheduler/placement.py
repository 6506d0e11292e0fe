"""Where requests fit."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gridmill.model.chunks import Chunk
from gridmill.model.resources import Request
from gridmill.scheduler import packing
from gridmill.scheduler.amounts import Amount
from gridmill.scheduler.masks import positions
from gridmill.scheduler.nodes import NodeLoad
from gridmill.scheduler.pool import Pool
from gridmill.scheduler.views import Allotment, Spare, View, Within


class Demand(NamedTuple):
    request: Request
    allowed: int
    """The mask of the nodes that it may use."""


class Least(Struct, frozen=True, gc=False, cache_hash=True):
    """So many nodes with these labels must cover this need for a request to have a chance."""

    need: Amount
    nodes: int
    labels: frozenset[str]


def need_of(request: Request, chunk: Chunk) -> Amount:
    return Amount(chunk.slots, chunk.gpus, chunk.memory_bytes, request.exclusive)


def loose_need(request: Request) -> Amount:
    return Amount(1, 0, request.loose_slot_memory_bytes, request.exclusive)


def least_of(request: Request) -> Least:
    if chunks := request.loose_chunks or request.chunks:
        chunk, nodes = chunks[0], 1 if request.loose_chunks else chunks[0].nodes
        return Least(need_of(request, chunk), nodes, request.labels | chunk.labels)
    return Least(loose_need(request), 1, request.labels)


def is_uniform(request: Request) -> bool:
    """Tell whether it asks for nothing but what `least_of` says."""
    return len(request.chunks) == 1 and not (request.loose_slots or request.countables)


def may_fit(view: View, request: Request, allowed: int) -> bool:
    """A quick look that spares most of the searches which would fail on a busy cluster."""
    least = least_of(request)
    return (view.covering(least.need) & allowed).bit_count() >= least.nodes


def place(pool: Pool, view: View, demands: Sequence[Demand]) -> list[Allotment] | None:
    """Return where each of some jobs that start together would go, or None. Nothing changes."""
    if len(demands) == 1:
        allotment = _place_one(pool, view, demands[0])
        return None if allotment is None else [allotment]
    allotments, left = [], Spare()
    for demand in demands:
        allotment = _place_one(pool, Within(view, left), demand)
        if allotment is None:
            return None
        left.set_aside(view, allotment, demand.request.countables)
        allotments.append(allotment)
    return allotments


def _place_one(pool: Pool, view: View, demand: Demand) -> Allotment | None:
    request, allowed = demand
    for name, count in request.countables:
        if count > view.countable(name):
            return None
    if request.loose_chunks:
        return _place_loose_chunks(pool, view, demand)
    needs, candidates = [], []
    for chunk in request.chunks:
        need = need_of(request, chunk)
        mask = view.covering(need) & allowed
        if chunk.labels:
            mask &= pool.labelled(chunk.labels)
        if mask.bit_count() < chunk.nodes:
            return None
        needs.append(need)
        candidates.append(mask)
    chosen = _choose(pool, candidates, [chunk.nodes for chunk in request.chunks])
    if chosen is None:
        return None
    allotment = {
        pool.by_position[position]: need
        for need, mask in zip(needs, chosen, strict=True)
        for position in positions(mask)
    }
    if request.loose_slots:
        add = _spread_loose_slots if request.spread else _add_loose_slots
        return allotment if add(pool, view, demand, allotment) else None
    return allotment


def _place_loose_chunks(pool: Pool, view: View, demand: Demand) -> Allotment | None:
    kinds, covering = [], cache(view.covering)
    for chunk in demand.request.loose_chunks:
        need = need_of(demand.request, chunk)
        mask = covering(need) & demand.allowed & pool.labelled(chunk.labels)
        if not mask:
            return None
        kinds.append(packing.Kind(need, chunk.nodes, mask))
    if len(kinds) > 1:
        return packing.pack(pool, view, kinds)
    return packing.fill(pool, view, kinds[0], _in_order(pool, kinds[0].candidates))


def _in_order(pool: Pool, mask: int) -> Iterator[int]:
    """Nodes that have jobs come first, which keeps whole nodes free for jobs that need them."""
    return chain(positions(mask & pool.occupied), positions(mask & ~pool.occupied))


def _choose(pool: Pool, candidates: list[int], counts: list[int]) -> list[int] | None:
    """Give each chunk its count of its candidates, and no node to two, if that can be done."""
    chosen, used = [0] * len(counts), 0
    for chunk, count in enumerate(counts):
        for position in islice(_in_order(pool, candidates[chunk] & ~used), count):
            chosen[chunk] |= 1 << position
        used |= chosen[chunk]
        for _ in range(count - chosen[chunk].bit_count()):
            gained = _shift(chunk, candidates, chosen, used)
            if not gained:
                return None
            used |= gained
    return chosen


def _shift(needy: int, candidates: list[int], chosen: list[int], used: int) -> int:
    """Get a chunk one more node by moving others along. Return the node newly used, or 0.

    This is a breadth-first search for an augmenting path, as in any bipartite matching.
    """
    wanted_by = {needy: needy}
    frontier = [needy]
    for chunk in frontier:
        if unused := candidates[chunk] & ~used:
            gained = bit = unused & -unused
            giver = chunk
            while giver != needy:
                taker = wanted_by[giver]
                movable = chosen[giver] & candidates[taker]
                given = movable & -movable
                chosen[giver] = chosen[giver] & ~given | bit
                giver, bit = taker, given
            chosen[needy] |= bit
            return gained
        for other in range(needy):
            if other not in wanted_by and chosen[other] & candidates[chunk]:
                wanted_by[other] = chunk
                frontier.append(other)
    return 0


def _add_loose_slots(pool: Pool, view: View, demand: Demand, allotment: Allotment) -> bool:
    need, wanted = loose_need(demand.request), demand.request.loose_slots
    for position in _in_order(pool, view.covering(need) & demand.allowed):
        load = pool.by_position[position]
        free, had = view.free(load), allotment.get(load, Amount(0, 0, 0, need.whole))
        slots = min(wanted, free.slots - had.slots)
        if need.memory_bytes:
            slots = min(slots, (free.memory_bytes - had.memory_bytes) // need.memory_bytes)
        memory_bytes = had.memory_bytes + slots * need.memory_bytes
        allotment[load] = Amount(had.slots + slots, had.gpus, memory_bytes, need.whole)
        wanted -= slots
        if not wanted:
            return True
    return False


def _spread_loose_slots(pool: Pool, view: View, demand: Demand, allotment: Allotment) -> bool:
    need, wanted = loose_need(demand.request), demand.request.loose_slots
    nothing = Amount(0, 0, 0, False)
    rooms: dict[NodeLoad, int] = {}
    for position in _in_order(pool, view.covering(need) & demand.allowed):
        load = pool.by_position[position]
        had = replace(allotment.get(load, nothing), whole=False)
        if room := view.free(load).less(had).room_for(need):
            rooms[load] = room
        if len(rooms) == wanted:
            break
    if sum(rooms.values()) < wanted:
        return False
    # Each node, from the one with least room, takes an even share of what is left, if it can.
    shares: dict[NodeLoad, int] = {}
    roomiest_first = sorted(rooms, key=rooms.__getitem__, reverse=True)
    for load in reversed(roomiest_first):
        shares[load] = min(rooms[load], wanted // (len(rooms) - len(shares)))
        wanted -= shares[load]
    for load in rooms:
        had, slots = allotment.get(load, nothing), shares[load]
        memory_bytes = had.memory_bytes + slots * need.memory_bytes
        allotment[load] = Amount(had.slots + slots, had.gpus, memory_bytes, need.whole)
    return True
