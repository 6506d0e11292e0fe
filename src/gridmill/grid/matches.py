"""The result of a match."""

import random
from collections.abc import Iterator, Sequence
from typing import overload

import numpy as np
from msgspec import Struct

from gridmill.grid.columns.column import Array, Column


class Match(Struct, frozen=True, gc=False):
    ce: str
    rank: int | float


class Matches(Sequence[Match]):
    """The CEs that match, best first, and those of equal rank in the order of their ids.

    It is immutable, since like jobs share it, and equal to a list of the same matches.
    `unranked` holds the CEs that meet the requirements, but are left out for want of a rank.
    """

    def __init__(
        self, ces: Array, ranks: Column, fuzzy_factor: float | None, unranked: tuple[str, ...] = ()
    ) -> None:
        self.unranked = unranked
        self._ces = ces
        self._ranks = ranks
        self._fuzzy_factor = fuzzy_factor

    @classmethod
    def of(cls, ces: Sequence[str], ranks: Sequence[float], fuzzy_factor: float) -> "Matches":
        """Return these CEs in the order given, to `choose` from."""
        return cls(np.array(ces, object), Column.of(ranks), fuzzy_factor)

    def __len__(self) -> int:
        return len(self._ces)

    def __iter__(self) -> Iterator[Match]:
        return map(Match, self._ces.tolist(), self._ranks.tolist())

    @overload
    def __getitem__(self, index: int) -> Match: ...
    @overload
    def __getitem__(self, index: slice) -> "Matches": ...
    def __getitem__(self, index: int | slice) -> "Match | Matches":
        if isinstance(index, slice):
            ranks = Column(self._ranks.parts, self._ranks.codes[index])
            return Matches(self._ces[index], ranks, self._fuzzy_factor, self.unranked)
        [rank] = self._ranks.take(np.array([index])).tolist()
        return Match(self._ces[index], rank)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Matches | list | tuple) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"Matches({list(self)})"

    def choose(self, generator: random.Random | None = None) -> Match:
        """Draw the CE to submit to, as gLite did. Raises IndexError if there is none.

        It is one of those with the best rank. With FuzzyRank, any may be drawn, and the better
        ones more often.
        """
        if not self:
            raise IndexError("no CE matches")
        ranks = self._ranks.as_reals()
        if self._fuzzy_factor is None:
            weights = ranks == ranks.max()
        else:
            with np.errstate(all="ignore"):
                advantages = np.nan_to_num(self._fuzzy_factor * (ranks - ranks.mean()))
            weights = np.arctan(advantages) + np.pi / 2
        totals = weights.cumsum()
        point = (generator or random).random() * totals[-1]
        return self[min(int(totals.searchsorted(point, side="right")), len(self) - 1)]


NO_MATCHES = Matches(np.empty(0, object), Column.of([]), None)
