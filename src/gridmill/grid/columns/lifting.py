"""Applying an operation on single values to columns.

With one column among the operands, the work is done on its distinct values and the rows are never
visited. With several, rows are grouped by their operands' types, and each group goes to the
operation's kernel. If there is none, or it declines, the operation itself is called once for each
distinct combination of values.
"""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from gridmill.grid.classad.functions import Operation
from gridmill.grid.classad.operators import BINARY
from gridmill.grid.classad.values import ERROR, UNDEFINED, Special, Value
from gridmill.grid.columns.column import Array, Column, Indices, Part
from gridmill.grid.columns.kernels import KERNELS

_FEWEST_ROWS_IN_A_GROUP = 100
_TRUTHS: tuple[Value, ...] = (False, True, UNDEFINED, ERROR)
_TRUTH_PARTS = (Part.of(bool, _TRUTHS[:2]), Part.of(Special, _TRUTHS[2:]))
_TRUTH_TABLES: dict[Operation, Array] = {
    connective: np.array(
        [_TRUTHS.index(connective(left, right)) for left in _TRUTHS for right in _TRUTHS], np.uint8
    )
    for connective in (BINARY["&&"], BINARY["||"])
}


def lift(operation: Operation, *operands: Value | Column) -> Column:
    """Return the operation's result for each row. At least one operand is a column with rows."""
    columns = [operand for operand in operands if isinstance(operand, Column)]
    if len(columns) == 1:
        pieces = [_on_values(operation, operands, part) for part in columns[0].parts]
        return Column.joined(pieces).take(columns[0].codes)
    if operation in _TRUTH_TABLES:
        left, right = map(_truths, columns)
        return Column(_TRUTH_PARTS, _TRUTH_TABLES[operation].take(left * len(_TRUTHS) + right))
    rows = len(columns[0])
    columns = [
        each if isinstance(each, Column) else Column.repeated(each, rows) for each in operands
    ]
    mixed = [_part_numbers(column) for column in columns if len(column.parts) > 1]
    if not mixed:
        return _on_rows(operation, columns)
    return _by_groups(operation, columns, _combinations(mixed)[1])


def _by_groups(operation: Operation, columns: Sequence[Column], group_of: Indices) -> Column:
    """Work on each group of rows by itself, and put the results back in the order of the rows."""
    sizes = np.bincount(group_of)
    order = group_of.astype(np.min_scalar_type(len(sizes))).argsort(kind="stable")
    groups = np.split(order, sizes.cumsum()[:-1])
    pieces = [_on_rows(operation, [column.take(rows) for column in columns]) for rows in groups]
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return Column.joined(pieces).take(places)


def _on_values(operation: Operation, operands: Sequence[Value | Column], part: Part) -> Column:
    """Return a row for each value of `part`, which takes the place of the one column."""
    parts = [part if isinstance(each, Column) else Part.of(type(each), [each]) for each in operands]
    if (result := _by_kernel(operation, parts, len(part))) is not None:
        return result
    values = [part.data.tolist() if isinstance(each, Column) else repeat(each) for each in operands]
    return Column.of(list(map(operation, *values)))


def _on_rows(operation: Operation, columns: Sequence[Column]) -> Column:
    """Return the result for columns whose rows each lie in a single part."""
    parts = [_gathered(column) for column in columns]
    if (result := _by_kernel(operation, parts, len(columns[0]))) is not None:
        return result
    examples, combination_of = _combinations([column.codes for column in columns])
    if operation in KERNELS:
        # Many kernels need a constant, such as a pattern, which a column is within each group.
        for column in columns:
            values_found, group_of = _combinations([column.codes])
            if 1 < len(values_found) <= len(examples) // _FEWEST_ROWS_IN_A_GROUP:
                return _by_groups(operation, columns, group_of)
    values = [column.take(examples).tolist() for column in columns]
    return Column.of(list(map(operation, *values))).take(combination_of)


def _by_kernel(operation: Operation, parts: Sequence[Part], rows: int) -> Column | None:
    kernel = KERNELS.get(operation)
    result = kernel(*parts) if kernel else None
    if isinstance(result, Part):
        result = Column.whole(result)
    if result is not None and len(result) < rows:
        return result.take(np.zeros(rows, np.intp))
    return result


def _gathered(column: Column) -> Part:
    first_code = 0
    for part in column.parts:
        if column.codes[0] < first_code + len(part):
            break
        first_code += len(part)
    codes = column.codes - first_code
    return part.take(codes[:1] if codes.min() == codes.max() else codes)


def _part_numbers(column: Column) -> Indices:
    parts = enumerate(column.parts)
    return column.spread([np.full(len(part), number, np.uint8) for number, part in parts])


def _combinations(codes: Sequence[Indices]) -> tuple[Indices, Indices]:
    """Return a row for each distinct combination of codes, and which of those each row has."""
    rows = len(codes[0])
    combined, bound = np.zeros(rows, np.int64), 1
    for each in codes:
        radix = int(each.max()) + 1
        combined, bound = combined * radix + each, bound * radix
        if bound > rows:
            distinct, combined = np.unique(combined, return_inverse=True)
            bound = len(distinct)
    examples = np.full(bound, -1)
    examples[combined] = np.arange(rows)
    occurs = examples >= 0
    return examples[occurs], (occurs.cumsum() - 1)[combined]


def _truths(column: Column) -> Indices:
    """Return each row's index in `_TRUTHS`. A value that is no condition acts as ERROR does."""
    if column.parts is _TRUTH_PARTS:
        return column.codes
    undefined, error = np.uint8(_TRUTHS.index(UNDEFINED)), np.uint8(_TRUTHS.index(ERROR))
    return column.spread(
        [
            part.data.view(np.uint8)
            if part.kind is bool
            else np.where(part.data == np.array(UNDEFINED), undefined, error)
            for part in column.parts
        ]
    )
