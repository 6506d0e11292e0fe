"""What is free: now, at some later time, on empty nodes, or once something is set aside.

Placement sees the nodes only through a view. So starting a job, refusing one that could never
run, foreseeing a start and backfilling are all the same search, and cannot disagree.
"""

from collections.abc import Iterable, Mapping
from typing import Protocol

from gridmill.scheduler.amounts import Amount
from gridmill.scheduler.masks import mask_of
from gridmill.scheduler.nodes import NodeLoad
from gridmill.scheduler.pool import Pool

Allotment = dict[NodeLoad, Amount]
"""What a job is to have of each of its nodes, the first of which runs its script."""


class View(Protocol):
    def covering(self, need: Amount) -> int: ...

    def free(self, load: NodeLoad) -> Amount: ...

    def countable(self, name: str) -> int: ...


class Now:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def covering(self, need: Amount) -> int:
        return self._pool.covering(need)

    def free(self, load: NodeLoad) -> Amount:
        return load.free

    def countable(self, name: str) -> int:
        return self._pool.totals.get(name, 0) - self._pool.in_use[name]


class Later:
    """When every job that must have ended by `time` has, and none has started."""

    def __init__(self, pool: Pool, time: float) -> None:
        self._pool = pool
        self._time = float(time)

    def covering(self, need: Amount) -> int:
        return mask_of(map(self._time.__ge__, self._pool.ready_times(need)))

    def free(self, load: NodeLoad) -> Amount:
        return load.free_at(self._time)

    def countable(self, name: str) -> int:
        holders = self._pool.holders.get(name, {}).values()
        held = sum(count for end, count in holders if end > self._time)
        return self._pool.totals.get(name, 0) - held


class Empty:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def covering(self, need: Amount) -> int:
        return self._pool.big_enough(need)

    def free(self, load: NodeLoad) -> Amount:
        return load.capacity

    def countable(self, name: str) -> int:
        return self._pool.totals.get(name, 0)


class Spare:
    """What is left of some nodes and countable resources beside what has been set aside."""

    def __init__(self) -> None:
        self.nodes: dict[NodeLoad, Amount] = {}
        self.countables: dict[str, int] = {}
        self.mask = 0
        self._alike: dict[Amount, int] = {}
        self._lacking: dict[Amount, int] = {}

    def set_aside(
        self, view: View, allotment: Allotment, countables: Iterable[tuple[str, int]]
    ) -> None:
        for load in allotment.keys() - self.nodes.keys():
            self._set(load, view.free(load))
        for name, _ in countables:
            self.countables.setdefault(name, view.countable(name))
        self.use(allotment, countables)

    def use(
        self, allotment: Mapping[NodeLoad, Amount], countables: Iterable[tuple[str, int]]
    ) -> None:
        for load in allotment.keys() & self.nodes.keys():
            self._set(load, self.nodes[load].less(allotment[load]))
        for name, count in countables:
            if name in self.countables:
                self.countables[name] -= count

    def lacking(self, need: Amount) -> int:
        if need not in self._lacking:
            short = (mask for spare, mask in self._alike.items() if not spare.covers(need))
            self._lacking[need] = sum(short)
        return self._lacking[need]

    def _set(self, load: NodeLoad, spare: Amount) -> None:
        bit = 1 << load.position
        if before := self.nodes.get(load):
            self._alike[before] ^= bit
            if not self._alike[before]:
                del self._alike[before]
        self.nodes[load] = spare
        self._alike[spare] = self._alike.get(spare, 0) | bit
        self.mask |= bit
        self._lacking.clear()


class Within:
    """Another view, in which no more is free than is spare."""

    def __init__(self, view: View, spare: Spare) -> None:
        self._view = view
        self._spare = spare

    def covering(self, need: Amount) -> int:
        mask = self._view.covering(need)
        return mask & ~self._spare.lacking(need) if mask & self._spare.mask else mask

    def free(self, load: NodeLoad) -> Amount:
        free, spare = self._view.free(load), self._spare.nodes.get(load)
        return free.within(spare) if spare else free

    def countable(self, name: str) -> int:
        free = self._view.countable(name)
        return min(free, self._spare.countables.get(name, free))
