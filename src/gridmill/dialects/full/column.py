"""One value for each of some jobs.

The jobs of a long listing have most of their attributes in common. A column whose values are all
the same holds just one, so whatever is worked out from such columns is worked out once.
"""

from collections.abc import Callable, Iterable
from itertools import repeat
from operator import attrgetter
from typing import Any


class Column:
    """`jobs.run.usage` is the column of the jobs' `run.usage`, with None where there is no run."""

    def __init__(self, values: list[Any]) -> None:
        first = values[0]
        self.is_constant = first == values[-1] and values.count(first) == len(values)
        self.values = [first] if self.is_constant else values

    def __getattr__(self, field: str) -> "Column":
        column = self.__dict__[field] = self.map(attrgetter(field))
        return column

    def map(self, function: Callable[..., object], *others: "Column") -> "Column":
        """Apply a function to each value that is not None, and those beside it in `others`."""
        if self.is_constant and self.values[0] is None:
            return self
        if all(self.values) or None not in self.values:
            return Column(list(map(function, *_aligned(self, *others))))
        rows = zip(*_aligned(self, *others), strict=False)
        return Column([None if row[0] is None else function(*row) for row in rows])

    def map_distinct(self, function: Callable[..., object], *others: "Column") -> "Column":
        """The same, for a costly function of values that can be hashed and tend to recur."""
        rows = list(zip(*_aligned(self, *others), strict=False))
        results = {row: None if row[0] is None else function(*row) for row in set(rows)}
        return Column(list(map(results.__getitem__, rows)))

    def where(self, condition: "Column") -> "Column":
        return condition.map(lambda holds, value: value if holds else None, self)

    def otherwise(self, default: object) -> "Column":
        return Column([value or default for value in self.values])

    def members(self) -> dict[str, "Column"]:
        """Turn a column of mappings into a column for each of their keys, in sorted order."""
        keys = sorted(set[str]().union(*self.values))
        return {key: Column([each.get(key) for each in self.values]) for key in keys}


def _aligned(*columns: Column) -> list[Iterable[Any]]:
    size = max([len(each.values) for each in columns])
    return [repeat(each.values[0], size) if each.is_constant else each.values for each in columns]
