"""One value for each row, stored as a code into the values that occur.

Those values are kept in parts, one for each type, so that a kernel meets a plain array however
mixed the column is. Codes count through the parts in order. A value may be stored that no row
has, or stored twice: that costs time but changes no result.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, count
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gridmill.grid.classad.values import Special, Value, fold

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]

_DTYPES: dict[type, type] = {bool: np.bool_, int: np.int64, float: np.float64}


class Part:
    """Values of one type. Its cached properties are indexes, built when first needed."""

    def __init__(self, kind: type, data: Array) -> None:
        self.kind = kind
        self.data = data

    @classmethod
    def of(cls, kind: type, values: Iterable[Value]) -> Self:
        return cls(kind, np.fromiter(values, _DTYPES.get(kind, object)))

    def __len__(self) -> int:
        return len(self.data)

    @property
    def constant(self) -> Any:
        """The value, if there is just one; else None."""
        return self.data.item() if len(self.data) == 1 else None

    def take(self, indices: Indices) -> "Part":
        """Return the values at these indices. A single value stays single, to be broadcast."""
        # A column whose values all differ usually has them in order, and then keeps its indexes.
        if len(self) == 1 or np.array_equal(indices, np.arange(len(self))):
            return self
        return Part(self.kind, self.data.take(indices))

    @cached_property
    def is_ascii(self) -> bool:
        return "".join(self.data.tolist()).isascii()

    @cached_property
    def folded(self) -> Array:
        """The strings in lower case."""
        return np.fromiter(
            map(str.lower if self.is_ascii else fold, self.data.tolist()), object, len(self)
        )

    @cached_property
    def lengths(self) -> Indices:
        return np.fromiter(map(len, self.data.tolist()), np.int64, len(self))

    def equals_without_case(self, other: "Part") -> Mask:
        """Compare strings. Only those of the same length are worth bringing to lower case."""
        equal: Mask = self.lengths == other.lengths
        if 2 * np.count_nonzero(equal) > len(equal):
            equal &= self.folded == other.folded
        elif len(places := np.flatnonzero(equal)):
            equal[places] = self.take(places).folded == other.take(places).folded
        return equal

    @cached_property
    def lines(self) -> bytes | None:
        """The strings, one to a line, unless some are not ASCII or hold a newline."""
        text = "\n".join(self.data.tolist()) + "\n"
        return text.encode() if text.isascii() and text.count("\n") == len(self) else None

    @cached_property
    def items(self) -> "Column":
        """The items of all the lists, end to end."""
        return Column.of(list(chain.from_iterable(self.data)))

    @cached_property
    def owners(self) -> Indices:
        """For each of `items`, which list it is in."""
        return np.arange(len(self), dtype=np.int32).repeat(self.lengths)


class Column:
    __slots__ = ("codes", "parts")

    def __init__(self, parts: Sequence[Part], codes: Indices) -> None:
        self.parts = parts
        self.codes = codes

    @classmethod
    def of(cls, values: Sequence[Value]) -> Self:
        # Python holds 1, 1.0 and True equal, also inside lists, so those go by identity.
        kinds = set(map(type, values))
        keys: Sequence[object] = values if kinds <= {int, str, Special} else list(map(id, values))
        distinct = dict(zip(keys, values, strict=True))
        by_kind: defaultdict[type, dict[object, Value]] = defaultdict(dict)
        if len(kinds) == 1:
            by_kind[kinds.pop()] = distinct
        else:
            for key, value in distinct.items():
                by_kind[type(value)][key] = value
        code_of = dict(zip(chain.from_iterable(by_kind.values()), count()))
        codes = np.fromiter(map(code_of.__getitem__, keys), np.min_scalar_type(len(code_of)))
        return cls([Part.of(kind, found.values()) for kind, found in by_kind.items()], codes)

    @classmethod
    def whole(cls, part: Part) -> Self:
        """Return a column with one row for each value of a part."""
        return cls([part], np.arange(len(part)))

    @classmethod
    def repeated(cls, value: Value, rows: int) -> Self:
        return cls([Part.of(type(value), [value])], np.zeros(rows, np.uint8))

    @classmethod
    def joined(cls, columns: Sequence[Self]) -> Self:
        """Return the rows of several columns, end to end."""
        if len(columns) == 1:
            return columns[0]
        by_kind: defaultdict[type, list[tuple[int, Part]]] = defaultdict(list)
        for number, column in enumerate(columns):
            for part in column.parts:
                by_kind[part.kind].append((number, part))
        new_codes, stored = {}, 0
        for number, part in chain.from_iterable(by_kind.values()):
            new_codes[number, part.kind] = np.arange(stored, stored := stored + len(part))
        codes = [
            np.concatenate([new_codes[number, part.kind] for part in column.parts])[column.codes]
            for number, column in enumerate(columns)
        ]
        parts = [
            Part(kind, np.concatenate([part.data for _, part in found]))
            for kind, found in by_kind.items()
        ]
        return cls(parts, np.concatenate(codes))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> Value:
        code = int(self.codes[row])
        for part in self.parts:
            if code < len(part):
                break
            code -= len(part)
        value: Value = part.data.item(code)
        return value

    def take(self, rows: Indices) -> "Column":
        return Column(self.parts, self.codes.take(rows))

    def compacted(self) -> "Column":
        """Return the same rows without the values that none of them has."""
        used, codes = np.unique(self.codes, return_inverse=True)
        parts, first_code = [], 0
        for part in self.parts:
            own = used[(used >= first_code) & (used < first_code + len(part))].astype(np.intp)
            if len(own):
                parts.append(Part(part.kind, part.data.take(own - first_code)))
            first_code += len(part)
        return Column(parts, codes)

    def spread(self, by_part: Sequence[Array]) -> Array:
        """Return something for each row, given it for each value of each part."""
        return (by_part[0] if len(by_part) == 1 else np.concatenate(by_part)).take(self.codes)

    def tolist(self) -> list[Any]:
        if not self.parts:
            return []
        arrays = [part.data for part in self.parts]
        if len(arrays) > 1:
            arrays = [array.astype(object) for array in arrays]
        values: list[Any] = self.spread(arrays).tolist()
        return values

    def is_true(self) -> Mask:
        return self.is_exactly(True)

    def is_exactly(self, truth: bool) -> Mask:
        return self.spread(
            [
                part.data == truth if part.kind is bool else np.zeros(len(part), bool)
                for part in self.parts
            ]
        )

    def as_reals(self) -> Array:
        """Return the numbers, with NaN for any other value."""
        return self.spread(
            [
                part.data.astype(float) if part.kind in (int, float) else np.full(len(part), np.nan)
                for part in self.parts
            ]
        )
