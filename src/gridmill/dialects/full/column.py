"""One value for each of some jobs.

The jobs of a long listing have most of their attributes in common. A column whose values are all
the same holds just one, so whatever is worked out from such columns is worked out once.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import repeat
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from gridmill.model.text import to_text


class Column:
    """`jobs.run.usage` is the column of the jobs' `run.usage`, with None where there is no run."""

    def __init__(self, values: Sequence[Any]) -> None:
        first = values[0]
        self.is_constant = first == values[-1] and values.count(first) == len(values)
        self.values = values[:1] if self.is_constant else values
        self._has_gaps = not all(self.values) and None in self.values

    def __getattr__(self, name: str) -> "Column":
        column = Column(self._fields[name]) if name in self._fields else self.map(attrgetter(name))
        setattr(self, name, column)
        return column

    @cached_property
    def _fields(self) -> dict[str, Sequence[Any]]:
        """Taking structs apart whole costs less than asking each for a third of its fields."""
        if self.is_constant or self._has_gaps or not isinstance(self.values[0], Struct):
            return {}
        columns = zip(*map(astuple, self.values), strict=True)
        return dict(zip(self.values[0].__struct_fields__, columns, strict=True))

    @cached_property
    def text(self) -> "Column":
        """Its bytes as text, decoded once for all the attributes that show them."""
        return self.map(to_text)

    def map(self, function: Callable[..., object], *others: "Column") -> "Column":
        """Apply a function to each value that is not None, and those beside it in `others`."""
        if self.is_constant and self._has_gaps:
            return self
        arguments = _aligned(self, *others) if others else [self.values]
        if not self._has_gaps:
            return Column(list(map(function, *arguments)))
        rows = zip(*arguments, strict=True)
        return Column([None if row[0] is None else function(*row) for row in rows])

    def map_distinct(self, function: Callable[..., object], *others: "Column") -> "Column":
        """The same, for a costly function of values that can be hashed and tend to recur."""
        if not all(each.is_constant for each in others):
            rows = Column(list(zip(*_aligned(self, *others), strict=True))).where(self)
            return rows.map_distinct(lambda row: function(*row))
        rest = [each.values[0] for each in others]
        results = {each: function(each, *rest) for each in set(self.values) - {None}}
        return Column(list(map(results.get, self.values)))

    def where(self, present: "Column") -> "Column":
        """Return this column, with None wherever the other has it."""
        return present.map(lambda _, value: value, self) if present._has_gaps else self

    def otherwise(self, default: "Column | str | None") -> "Column":
        """Return this column, with the default in place of None, 0 and whatever is empty."""
        if all(self.values):
            return self
        other = default if isinstance(default, Column) else Column([default])
        if self.is_constant:
            return other
        return Column([one or two for one, two in zip(*_aligned(self, other), strict=True)])

    def members(self) -> dict[str, "Column"]:
        """Turn a column of mappings into a column for each of their keys, in sorted order."""
        keys = sorted(set[str]().union(*self.values))
        return {key: Column([each.get(key) for each in self.values]) for key in keys}


def _aligned(*columns: Column) -> list[Iterable[Any]]:
    size = max([len(each.values) for each in columns])
    return [repeat(each.values[0], size) if each.is_constant else each.values for each in columns]
