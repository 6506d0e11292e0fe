"""All the nodes and what runs on them, indexed so that a question costs what has changed.

For each need that is asked about, the pool remembers which nodes cover it, and when the others
will. It keeps a log of the nodes that change, and the next question looks only at those.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Generic, TypeVar

from sortedcontainers import SortedList

from gridmill.model.ids import JobKey
from gridmill.model.job import Share
from gridmill.model.site import Node
from gridmill.scheduler.amounts import Amount
from gridmill.scheduler.masks import flags_of, mask_of
from gridmill.scheduler.nodes import NodeLoad

Value = TypeVar("Value")

_SHORTEST_LOG = 1024


@dataclass(slots=True)
class _Memo(Generic[Value]):
    value: Value
    seen: int
    """How many changes there had been when it was brought up to date."""


class Pool:
    def __init__(self, own_host: str) -> None:
        self._own_host = own_host
        self.loads: dict[str, NodeLoad] = {}
        self.by_position: list[NodeLoad] = []
        self.in_service = self.occupied = self.open = 0
        """Masks of the nodes that may be given jobs; that have some; that may and have room."""
        self.ends: SortedList[float] = SortedList()
        """When each running job must have ended."""
        self.totals: Mapping[str, int] = {}
        self.in_use: Counter[str] = Counter()
        self.holders: defaultdict[str, dict[JobKey, tuple[float, int]]] = defaultdict(dict)
        """Of each countable resource: how many exist and are in use, and who has them."""
        self.total_slots = 0
        self.generation = 0
        """Goes up whenever which nodes a job could have at all may have changed."""
        self.work = 0
        """A measure of the work done, by which a long pass knows to make way."""
        self._log: list[NodeLoad] = []
        self.changes = 0
        """How many times a node has changed. The log has the latest of them."""
        self._grouped: dict[int, dict[Amount, int]] = {}
        """The answers of `_free_since`, until the next change."""
        self._covering: dict[Amount, _Memo[int]] = {}
        self._ready: dict[Amount, _Memo[list[float]]] = {}
        self._labels: dict[str, int] = {}
        self._capacities: dict[Amount, int] = {}

    def configure(self, nodes: Mapping[str, Node]) -> None:
        if nodes.keys() != self.loads.keys():
            self.loads = {
                name: self.loads.get(name) or NodeLoad(node, 0) for name, node in nodes.items()
            }
            self.by_position = loads = list(self.loads.values())
            for position, load in enumerate(loads):
                load.position = position
            self.in_service = mask_of(load.in_service for load in loads)
            self.occupied = mask_of(bool(load.shares) for load in loads)
            self.open = self.in_service & mask_of(load.free.slots > 0 for load in loads)
            self._covering, self._ready, self._log = {}, {}, []
        for name, node in nodes.items():
            if self.loads[name].node is not node:
                self.loads[name].describe(node)
                self._note(self.loads[name])
        self._labels, self._capacities = {}, {}
        self.total_slots = sum(node.slots for node in nodes.values())

    def set_condition(self, name: str, *, connected: bool, trouble: str = "") -> None:
        load = self.loads[name]
        load.connected, load.trouble = connected, trouble
        self.generation += 1
        self._note(load)

    def take(
        self,
        job: JobKey,
        shares: Iterable[Share],
        countables: Iterable[tuple[str, int]],
        end: float,
    ) -> None:
        for share in shares:
            self.loads[share.node].take(job, share, end)
            self._note(self.loads[share.node])
        for name, count in countables:
            self.in_use[name] += count
            self.holders[name][job] = (end, count)
        self.ends.add(end)

    def give_back(
        self, job: JobKey, shares: Iterable[Share], countables: Iterable[tuple[str, int]]
    ) -> float:
        """Return the end that the job was taken with."""
        for share in shares:
            end = self.loads[share.node].give_back(job)
            self._note(self.loads[share.node])
        for name, count in countables:
            self.in_use[name] -= count
            del self.holders[name][job]
        self.ends.remove(end)
        return end

    @property
    def everything(self) -> int:
        return (1 << len(self.by_position)) - 1

    def loads_in(self, mask: int) -> Iterator[NodeLoad]:
        return compress(self.by_position, flags_of(mask))

    def labelled(self, labels: Collection[str]) -> int:
        """Return the nodes that have all of these names or properties."""
        if labels and not self._labels:
            for load in self.by_position:
                for label in load.node.labels:
                    self._labels[label] = self._labels.get(label, 0) | 1 << load.position
        mask = self.everything
        for label in labels:
            # A node that goes by its short name is also meant by that name with any domain.
            host = self._own_host if label == "localhost" else label.partition(".")[0]
            mask &= self._labels.get(label) or (self._labels[host] if host in self.loads else 0)
        return mask

    def big_enough(self, need: Amount) -> int:
        """Return the nodes that would cover a need if they were empty."""
        if not self._capacities:
            for load in self.by_position:
                alike = self._capacities.get(load.capacity, 0)
                self._capacities[load.capacity] = alike | 1 << load.position
        return sum(mask for capacity, mask in self._capacities.items() if capacity.covers(need))

    def covering(self, need: Amount) -> int:
        """Return the nodes that cover a need now."""
        memo = self._covering.get(need)
        if memo is None:
            self.work += len(self.by_position)
            mask = mask_of([load.free.covers(need) for load in self.by_position])
            memo = self._covering[need] = _Memo(mask, self.changes)
        if memo.seen < self.changes:
            for free, mask in self._free_since(memo.seen).items():
                memo.value = memo.value | mask if free.covers(need) else memo.value & ~mask
            memo.seen = self.changes
        return memo.value

    def ready_times(self, need: Amount) -> list[float]:
        """Return, for each node in order, by when it will cover a need."""
        memo = self._ready.get(need)
        if memo is None:
            self.work += 10 * len(self.by_position)
            times = [load.ready_at(need) for load in self.by_position]
            memo = self._ready[need] = _Memo(times, self.changes)
        for load in self._changed_since(memo.seen):
            memo.value[load.position] = load.ready_at(need)
        memo.seen = self.changes
        return memo.value

    def _changed_since(self, seen: int) -> Collection[NodeLoad]:
        unseen = self._log[len(self._log) - (self.changes - seen) :]
        return set(unseen) if len(unseen) > 1 else unseen

    def _free_since(self, seen: int) -> dict[Amount, int]:
        """Return the nodes that have changed, by what they have free.

        A wide job leaves its nodes alike, and a pass asks about the same changes for every need.
        """
        alike = self._grouped.get(seen)
        if alike is None:
            alike = self._grouped[seen] = {}
            for load in self._changed_since(seen):
                alike[load.free] = alike.get(load.free, 0) | 1 << load.position
        return alike

    def _note(self, load: NodeLoad) -> None:
        bit, in_service = 1 << load.position, load.in_service
        self.in_service = self.in_service | bit if in_service else self.in_service & ~bit
        self.occupied = self.occupied | bit if load.shares else self.occupied & ~bit
        self.open = self.open | bit if in_service and load.free.slots > 0 else self.open & ~bit
        self._log.append(load)
        self.changes += 1
        self._grouped.clear()
        kept = max(_SHORTEST_LOG, len(self.by_position))
        if len(self._log) > 2 * kept:
            # What no one has asked about for this long is as quick to work out anew.
            del self._log[:-kept]
            start = self.changes - kept
            self._covering = {need: m for need, m in self._covering.items() if m.seen >= start}
            self._ready = {need: m for need, m in self._ready.items() if m.seen >= start}
