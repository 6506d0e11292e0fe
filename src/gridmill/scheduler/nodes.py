"""A node as the scheduler sees it: what it has, what of that is taken, and until when."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice
from math import inf
from operator import itemgetter

from gridmill.model.ids import JobKey
from gridmill.model.job import Share
from gridmill.model.site import Node
from gridmill.scheduler.amounts import Amount, Bundle
from gridmill.scheduler.masks import positions

_UNKNOWN_MEMORY_BYTES = 2**62
"""A node that has never reported is given the benefit of the doubt."""


class NodeLoad:
    """Only its `Pool` changes it."""

    def __init__(self, node: Node, position: int) -> None:
        self.position = position
        self.connected = False
        self.trouble = ""
        """Why the node has taken itself offline."""
        self.shares: dict[JobKey, Share] = {}
        self.used_memory_bytes = 0
        self._ends: dict[JobKey, float] = {}
        self._busy_slots = self._busy_gpus = 0
        """Bit N is set while slot N, or GPU N, is taken."""
        self._exclusive = False
        self.describe(node)

    def describe(self, node: Node) -> None:
        self.node = node
        memory_bytes = node.memory_bytes or _UNKNOWN_MEMORY_BYTES
        self.capacity = Amount(node.slots, node.gpus, memory_bytes, True)
        self._recount()

    @property
    def in_service(self) -> bool:
        return self.connected and not self.trouble and not self.node.offline

    @property
    def is_offline(self) -> bool:
        return self.node.offline or bool(self.trouble)

    @property
    def used_slots(self) -> int:
        return self._busy_slots.bit_count()

    @property
    def state(self) -> str:
        """Torque's words for it."""
        states = {
            "down": not self.connected,
            "offline": self.is_offline,
            "job-exclusive": self.connected and self.free.slots <= 0 and bool(self.shares),
        }
        return ",".join(state for state, applies in states.items() if applies) or "free"

    def offer(self, need: Amount) -> Share:
        """Return a share of the lowest free slots and GPUs, without taking it."""
        slots = tuple(islice(positions(~self._busy_slots), need.slots))
        gpus = tuple(islice(self._idle_gpus(), need.gpus)) if need.gpus else ()
        chunks = need.chunks if isinstance(need, Bundle) else ()
        return Share(self.node.name, slots, need.memory_bytes, gpus, need.whole, chunks)

    def take(self, job: JobKey, share: Share, end: float) -> None:
        self.shares[job], self._ends[job] = share, end
        self.used_memory_bytes += share.memory_bytes
        self._exclusive = share.exclusive
        self._toggle(share)

    def give_back(self, job: JobKey) -> float:
        share = self.shares.pop(job)
        self.used_memory_bytes -= share.memory_bytes
        self._exclusive = False
        self._toggle(share)
        return self._ends.pop(job)

    def free_at(self, time: float) -> Amount:
        """Return what is free once the jobs that must have ended by then have."""
        timeline = self._future()
        return timeline[bisect_right(timeline, time, key=itemgetter(0)) - 1][1]

    def ready_at(self, need: Amount) -> float:
        """Return by when the need will be covered: -inf if it is now, inf if never."""
        if self.free.covers(need):
            return -inf
        for time, free in self._future():
            if free.covers(need):
                return time
        return inf

    def releases(self) -> list[tuple[float, int]]:
        """Return by when how many slots will come free, starting with those that are."""
        ends = [(self._ends[job], len(share.slots)) for job, share in self.shares.items()]
        if self._exclusive:
            return [(ends[0][0], self.capacity.slots)]
        return [(0.0, max(self.free.slots, 0)), *ends]

    def _idle_gpus(self) -> Iterator[int]:
        return (gpu for gpu in self.node.gpu_numbers if not self._busy_gpus >> gpu & 1)

    def _future(self) -> list[tuple[float, Amount]]:
        if not self._timeline:
            free = self.capacity
            slots, gpus, memory_bytes = free.slots, free.gpus, free.memory_bytes
            for job, end in sorted(self._ends.items(), key=itemgetter(1), reverse=True):
                self._timeline.append((end, free))
                share = self.shares[job]
                slots -= len(share.slots)
                gpus -= len(share.gpus)
                memory_bytes -= share.memory_bytes
                free = Amount(slots, gpus, memory_bytes, False)
            self._timeline.append((-inf, self.free))
            self._timeline.reverse()
        return self._timeline

    def _toggle(self, share: Share) -> None:
        for slot in share.slots:
            self._busy_slots ^= 1 << slot
        for gpu in share.gpus:
            self._busy_gpus ^= 1 << gpu
        self._recount()

    def _recount(self) -> None:
        self._timeline: list[tuple[float, Amount]] = []
        self.free = Amount(
            0 if self._exclusive else self.capacity.slots - self._busy_slots.bit_count(),
            self.capacity.gpus - self._busy_gpus.bit_count(),
            self.capacity.memory_bytes - self.used_memory_bytes,
            not self.shares,
        )
