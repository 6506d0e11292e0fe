"""Fitting chunks that may share nodes, each whole on one.

Chunks of one kind are simply counted into the nodes. Several kinds make it bin packing: the most
particular kind goes first, into the fullest nodes, and earlier choices are revised when a chunk is
left over. If that search gives up, each kind is dealt out evenly instead, which suits kinds that
complement each other. A large and very tight request can still be judged not to fit. Both see only
what is free, and so judge empty nodes the same way at submission as when they really are empty.

None of this counts towards `Pool.work`. A pass that is cut short starts again from the top, so it
would repeat a failed search for ever and never reach the jobs behind.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, partial
from heapq import heapify, heapreplace
from typing import NamedTuple

from msgspec.structs import replace

from gridmill.scheduler.amounts import Amount, Bundle
from gridmill.scheduler.masks import positions
from gridmill.scheduler.pool import Pool
from gridmill.scheduler.views import Allotment, View

_MOST_STEPS = 20_000
"""How many nodes may be looked at in vain, however many kinds there are."""
_REVISION_STEPS = 10_000
"""How many nodes may be looked at after the first dead end: a few milliseconds."""


class Kind(NamedTuple):
    need: Amount
    chunks: int
    candidates: int
    """The mask of the nodes that have room for one."""


def fill(pool: Pool, view: View, kind: Kind, order: Iterable[int]) -> Allotment | None:
    """Give each node in turn as many chunks as it has room for."""
    allotment: Allotment = {}
    need, wanted = kind.need, kind.chunks
    for position in order:
        load = pool.by_position[position]
        count = min(wanted, view.free(load).room_for(need))
        allotment[load] = Bundle(
            need.slots * count,
            need.gpus * count,
            need.memory_bytes * count,
            need.whole,
            (0,) * count,
        )
        wanted -= count
        if not wanted:
            return allotment
    return None


def pack(pool: Pool, view: View, kinds: Sequence[Kind]) -> Allotment | None:
    """The first node is one that has a chunk of the first kind."""
    usable = 0
    for kind in kinds:
        usable |= kind.candidates
    free = {load.position: view.free(load) for load in pool.loads_in(usable)}
    if not _add_up(kinds, free):
        return None
    found = _first_fit(kinds, free) or _Search(kinds, free).run() or _dealt(kinds, free)
    if found is None:
        return None
    on_node: defaultdict[int, list[int]] = defaultdict(list)
    for kind_number, position in sorted(found):
        on_node[position].append(kind_number)
    bundle = cache(partial(_bundle, kinds))
    return {pool.by_position[at]: bundle(tuple(numbers)) for at, numbers in on_node.items()}


def _bundle(kinds: Sequence[Kind], numbers: tuple[int, ...]) -> Bundle:
    needs = [kinds[number].need for number in numbers]
    return Bundle(
        sum(need.slots for need in needs),
        sum(need.gpus for need in needs),
        sum(need.memory_bytes for need in needs),
        needs[0].whole,
        numbers,
    )


def _add_up(kinds: Sequence[Kind], free: dict[int, Amount]) -> bool:
    """Most requests that do not fit fail this, which spares the search its worst case."""
    alike = Counter(free.values()).items()
    return all(
        sum(getattr(kind.need, field) * kind.chunks for kind in kinds)
        <= sum(getattr(amount, field) * nodes for amount, nodes in alike)
        for field in ("slots", "gpus", "memory_bytes")
    ) and all(
        # A chunk takes the place of one of any smaller kind.
        sum(kind.chunks for kind in kinds if kind.need.covers(least))
        <= sum(amount.room_for(least) * nodes for amount, nodes in alike)
        for least in {kind.need for kind in kinds}
    )


def _first_fit(kinds: Sequence[Kind], free: dict[int, Amount]) -> list[tuple[int, int]] | None:
    """Return what the search finds if it revises nothing, but a node at a time."""
    left = dict(sorted(free.items(), key=lambda item: item[1].slots))
    found = []
    for number, (need, wanted, candidates) in sorted(enumerate(kinds), key=lambda k: _ease(k[1])):
        for at, amount in left.items():
            if candidates >> at & 1 and (count := min(wanted, amount.room_for(need))):
                left[at] = amount.less(need.times(count))
                found += [(number, at)] * count
                if not (wanted := wanted - count):
                    break
        if wanted:
            return None
    return found


def _dealt(kinds: Sequence[Kind], free: dict[int, Amount]) -> list[tuple[int, int]] | None:
    """Put each chunk where there is room for the most of its like. Return its kind and node."""
    alike: defaultdict[Kind, list[int]] = defaultdict(list)
    for number, kind in enumerate(kinds):
        alike[kind._replace(chunks=0)] += [number] * kind.chunks
    left, found = dict(free), []
    for kind in sorted(alike, key=_ease):
        need = replace(kind.need, whole=False)
        roomiest = [(-left[at].room_for(need), at) for at in positions(kind.candidates)]
        heapify(roomiest)
        for number in alike[kind]:
            minus_room, at = roomiest[0]
            if not minus_room:
                return None
            heapreplace(roomiest, (minus_room + 1, at))
            left[at] = left[at].less(need)
            found.append((number, at))
    return found


class _Choice(NamedTuple):
    rank: int
    """Of the node, in the order in which nodes are tried."""
    before: Amount
    tried: set[tuple[Amount, tuple[int, ...]]]


class _Search:
    """Depth first, a chunk at a time. Like chunks and like nodes are never tried in two orders.

    Its masks have a bit for each rank, so that it passes over unfit and full nodes at no cost.
    """

    def __init__(self, kinds: Sequence[Kind], free: dict[int, Amount]) -> None:
        self._steps = 0
        self._kinds = kinds
        self._nodes = sorted(free, key=lambda position: free[position].slots)
        self._left = [free[position] for position in self._nodes]
        bits = {position: 1 << rank for rank, position in enumerate(self._nodes)}
        self._ranked = {
            mask: sum(map(bits.__getitem__, positions(mask)))
            for mask in {kind.candidates for kind in kinds}
        }
        self._full = 0

    def run(self) -> list[tuple[int, int]] | None:
        """Return each chunk's kind and node."""
        kinds = self._kinds
        order = sorted(range(len(kinds)), key=lambda number: _ease(kinds[number]))
        chunks = [number for number in order for _ in range(kinds[number].chunks)]
        made: list[_Choice] = []
        undone, last_step = None, len(chunks) + _MOST_STEPS
        while (depth := len(made)) < len(chunks):
            if self._steps > last_step:
                return None
            follows_its_like = depth and chunks[depth - 1] == chunks[depth]
            first_rank = made[-1].rank if follows_its_like else 0
            if choice := self._choose(kinds[chunks[depth]], first_rank, undone):
                made.append(choice)
                undone = None
                continue
            if not made:
                return None
            last_step = min(last_step, self._steps + _REVISION_STEPS)
            undone = made.pop()
            self._left[undone.rank] = undone.before
            self._full &= ~(1 << undone.rank)
            undone.tried.add(self._likeness(undone.rank))
        return [(number, self._nodes[each.rank]) for number, each in zip(chunks, made, strict=True)]

    def _choose(self, kind: Kind, first_rank: int, undone: _Choice | None) -> _Choice | None:
        need, tried = kind.need, undone.tried if undone else set()
        start = undone.rank + 1 if undone else first_rank
        for rank in positions((self._ranked[kind.candidates] & ~self._full) >> start << start):
            self._steps += 1
            left = self._left[rank]
            if left.room_for(need) and not (tried and self._likeness(rank) in tried):
                # Even a job that shares its nodes with no other shares them among its own chunks.
                self._left[rank] = left.less(replace(need, whole=False))
                self._full |= (left.slots == need.slots) << rank
                return _Choice(rank, left, tried)
        return None

    def _likeness(self, rank: int) -> tuple[Amount, tuple[int, ...]]:
        self._steps += len(self._ranked)
        return self._left[rank], tuple(mask >> rank & 1 for mask in self._ranked.values())


def _ease(kind: Kind) -> tuple[int, ...]:
    need = kind.need
    return kind.candidates.bit_count(), -need.gpus, -need.slots, -need.memory_bytes
