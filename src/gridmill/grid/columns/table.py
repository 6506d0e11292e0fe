"""Ads stored by attribute."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Self, TypeAlias

import numpy as np

from gridmill.grid.classad.values import UNDEFINED, Record, Value
from gridmill.grid.columns.column import Array, Column, Indices

Layers: TypeAlias = Sequence[Mapping[str, Value]]
"""An ad as layers, which many ads can share. An attribute comes from the last that defines it."""


class Table:
    def __init__(self, columns: Mapping[str, Column], rows: int) -> None:
        self.columns = columns
        self.rows = rows

    @classmethod
    def of(cls, ads: Sequence[Layers]) -> Self:
        """Return the table of ads that all have the same number of layers."""
        found: defaultdict[str, list[tuple[Array, Indices]]] = defaultdict(list)
        for level in zip(*ads, strict=True):
            layers = list({id(layer): layer for layer in level}.values())
            number_of = {id(layer): number for number, layer in enumerate(layers)}
            numbers = np.fromiter(map(number_of.__getitem__, map(id, level)), np.intp)
            for key, values in _by_key(layers).items():
                found[key].append((values, numbers))
        return cls({key: _overlaid(found[key]) for key in sorted(found)}, len(ads))

    def column(self, key: str) -> Column:
        found = self.columns.get(key)
        return Column.repeated(UNDEFINED, self.rows) if found is None else found

    def ad(self, row: int) -> Record:
        return Record(_Row(self.columns, row))


def _by_key(layers: Sequence[Mapping[str, Value]]) -> dict[str, Array]:
    """Return each layer's value for each key. Layers with the same keys are read off together."""
    alike: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for number, layer in enumerate(layers):
        alike[tuple(layer)].append(number)
    found: defaultdict[str, Array] = defaultdict(lambda: np.full(len(layers), UNDEFINED, object))
    for keys, numbers in alike.items():
        cells = chain.from_iterable(layers[number].values() for number in numbers)
        matrix = np.fromiter(cells, object).reshape(len(numbers), len(keys))
        places = np.array(numbers)
        for key, values in zip(keys, matrix.T, strict=True):
            found[key][places] = values
    return found


def _overlaid(levels: Sequence[tuple[Array, Indices]]) -> Column:
    """Return a column, given for each level its layers' values, and which layer each row has."""
    (values, numbers), *above = levels
    if not above:
        return _packed(Column.of(values.tolist())).take(numbers)
    values = values.take(numbers)
    for overriding, numbers in above:
        is_defined = (overriding != np.array(UNDEFINED)).take(numbers)
        values[is_defined] = overriding.take(numbers[is_defined])
    return Column.of(values.tolist())


def _packed(column: Column) -> Column:
    """Copy a column's strings next to each other in memory, where a scan finds them sooner."""
    for part in column.parts:
        if part.kind is str and part.lines is not None:
            part.data[:] = part.lines.decode().split("\n")[:-1]
    return column


class _Row(Mapping[str, Value]):
    """One row, read only as far as it is asked for."""

    def __init__(self, columns: Mapping[str, Column], row: int) -> None:
        self._columns = columns
        self._row = row

    def __getitem__(self, key: str) -> Value:
        if (value := self._columns[key][self._row]) is UNDEFINED:
            raise KeyError(key)
        return value

    def __iter__(self) -> Iterator[str]:
        return (key for key in self._columns if key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
