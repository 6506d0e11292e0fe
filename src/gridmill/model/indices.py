"""Sets of array indices, kept as ranges so that a million tasks cost what one does."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from operator import itemgetter
from typing import Self

from msgspec import Struct


class IndexSet(Struct, frozen=True, gc=False, array_like=True):
    """Ascending `(first, last, step)` spans, none of which reaches into the next."""

    spans: tuple[tuple[int, int, int], ...] = ()
    size: int = 0

    @classmethod
    def of(cls, ranges: Iterable[range]) -> Self:
        """Return the union of ascending ranges."""
        ordered = sorted(filter(None, ranges), key=itemgetter(0))
        if any(left[-1] >= right[0] for left, right in pairwise(ordered)):
            ordered = _as_ranges(sorted(set(chain.from_iterable(ordered))))
        spans = tuple((span[0], span[-1], span.step) for span in ordered)
        return cls(spans, sum(map(len, ordered)))

    @classmethod
    def of_ascending(cls, indices: list[int]) -> Self:
        return cls.of(_as_ranges(indices))

    @property
    def first(self) -> int:
        return self.spans[0][0]

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(range(first, last + 1, step) for first, last, step in self.spans)

    def __contains__(self, index: int) -> bool:
        position = self._position(index)
        if position < 0:
            return False
        first, last, step = self.spans[position]
        return index <= last and (index - first) % step == 0

    def __str__(self) -> str:
        return ",".join(
            str(first) if first == last else f"{first}-{last}" + (f":{step}" if step > 1 else "")
            for first, last, step in self.spans
        )

    def without(self, index: int) -> "IndexSet":
        """Return this set less one of its members."""
        position = self._position(index)
        first, last, step = self.spans[position]
        halves = ((first, index - step, step), (index + step, last, step))
        kept = tuple(half for half in halves if half[0] <= half[1])
        return IndexSet(self.spans[:position] + kept + self.spans[position + 1 :], self.size - 1)

    def difference(self, other: "IndexSet") -> "IndexSet":
        """This takes a step per span, or per index where a span with gaps cuts another."""
        if len(other) == 1:  # A command may name thousands of tasks, one by one.
            return self.without(other.first) if other.first in self else self
        kept: list[range] = []
        for first, last, step in self.spans:
            rest = range(first, last + 1, step)
            for position in range(max(other._position(first), 0), other._position(last) + 1):
                low, high, gap = other.spans[position]
                start, end = bisect_left(rest, low), bisect_right(rest, high)
                kept.append(rest[:start])
                if gap > 1 and low < high:
                    kept += _as_ranges([index for index in rest[start:end] if (index - low) % gap])
                rest = rest[end:]
            kept.append(rest)
        return IndexSet.of(kept)

    def _position(self, index: int) -> int:
        return bisect_right(self.spans, index, key=itemgetter(0)) - 1


def _as_ranges(ascending: list[int]) -> list[range]:
    ranges = []
    start = 0
    while start < len(ascending):
        end = start + 1
        step = ascending[end] - ascending[start] if end < len(ascending) else 1
        while end < len(ascending) and ascending[end] - ascending[end - 1] == step:
            end += 1
        ranges.append(range(ascending[start], ascending[end - 1] + 1, step))
        start = end
    return ranges
