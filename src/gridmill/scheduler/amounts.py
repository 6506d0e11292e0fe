"""Amounts of a node: what it has free, or what a job needs of it."""

from msgspec import Struct

UNLIMITED_SECONDS = 1e12
"""The walltime of a job that has none. As a number, it orders such jobs by when they started."""
FORESEEABLE = UNLIMITED_SECONDS / 10
"""A later time than this, in the year 5138, is not worth telling."""


class Amount(Struct, frozen=True, gc=False, cache_hash=True):
    """A pass makes and reads thousands, which is quicker with a struct than with a named tuple."""

    slots: int
    gpus: int
    memory_bytes: int
    whole: bool
    """Of what is free: no job is there. Of a need: no other job may be."""

    def covers(self, need: "Amount") -> bool:
        return (
            need.slots <= self.slots
            and need.memory_bytes <= self.memory_bytes
            and need.gpus <= self.gpus
            and need.whole <= self.whole
        )

    def room_for(self, need: "Amount") -> int:
        """Return how many times it has the slots, GPUs and memory of a need."""
        count = self.slots // need.slots
        if need.gpus:
            count = min(count, self.gpus // need.gpus)
        if need.memory_bytes:
            count = min(count, self.memory_bytes // need.memory_bytes)
        return max(count, 0)

    def times(self, count: int) -> "Amount":
        """Return what so many chunks take of a node, which they share with each other."""
        return Amount(self.slots * count, self.gpus * count, self.memory_bytes * count, False)

    def within(self, other: "Amount") -> "Amount":
        return Amount(
            min(self.slots, other.slots),
            min(self.gpus, other.gpus),
            min(self.memory_bytes, other.memory_bytes),
            self.whole and other.whole,
        )

    def less(self, need: "Amount") -> "Amount":
        return Amount(
            0 if need.whole else self.slots - need.slots,
            self.gpus - need.gpus,
            self.memory_bytes - need.memory_bytes,
            False,
        )


class Bundle(Amount, frozen=True):
    """What some of a request's loose chunks need together, on one node."""

    chunks: tuple[int, ...]
