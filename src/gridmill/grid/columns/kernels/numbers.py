"""Kernels for numbers. NumPy's 64-bit integers wrap just as the language's do."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from gridmill.grid.classad import lists, numbers
from gridmill.grid.classad.functions import Operation
from gridmill.grid.classad.operators import BINARY, UNARY
from gridmill.grid.classad.values import ERROR, SMALLEST_INTEGER
from gridmill.grid.columns.column import Array, Column, Mask, Part
from gridmill.grid.columns.kernels.registry import Result, kernel_of, kernel_of_each


def _on_items(summary: Operation) -> Operation:
    return lambda *items: summary(items)


ON_ITEMS: dict[Operation, Operation] = {
    summary: _on_items(summary)
    for summary in (lists.total, lists.average, lists.smallest, lists.largest)
}
"""`max(a, b)` for `max({a, b})` and so on, which saves making a list for each row."""


def are_numbers(*parts: Part) -> bool:
    return all(part.kind in (int, float, bool) for part in parts)


def _in_common(*parts: Part) -> tuple[type, list[Array]]:
    """Return the type in which these numbers are combined, and them in that type."""
    kind = float if any(part.kind is float for part in parts) else int
    return kind, [part.data.astype(kind, copy=False) for part in parts]


def _failing_where(failed: Mask, part: Part) -> Result:
    if not failed.any():
        return part
    error = Part.of(type(ERROR), [ERROR])
    return Column([part, error], np.where(failed, len(part), np.arange(len(part))))


@kernel_of_each(
    {
        BINARY["+"]: np.add,
        BINARY["-"]: np.subtract,
        BINARY["*"]: np.multiply,
        BINARY["/"]: np.divide,
        BINARY["%"]: np.fmod,
    }
)
def _arithmetic(calculate: np.ufunc, left: Part, right: Part) -> Result:
    if not are_numbers(left, right):
        return None
    kind, (first, second) = _in_common(left, right)
    with np.errstate(all="ignore"):
        if kind is float:
            if calculate is np.fmod:
                return None
            result = calculate(first, second)
            return _failing_where(result == np.inf, Part(float, result))
        if calculate not in (np.divide, np.fmod):
            return Part(int, calculate(first, second))
        if first.min() == SMALLEST_INTEGER:
            return None
        remainder = np.fmod(first, second)
        result = remainder if calculate is np.fmod else (first - remainder) // second
        return _failing_where(second == 0, Part(int, result))


@kernel_of_each(
    {
        UNARY["~"]: np.invert,
        BINARY["&"]: np.bitwise_and,
        BINARY["|"]: np.bitwise_or,
        BINARY["^"]: np.bitwise_xor,
        BINARY["<<"]: lambda bits, count: bits << count % 64,
        BINARY[">>"]: lambda bits, count: bits >> count % 64,
    }
)
def _bitwise(calculate: Callable[..., Array], *parts: Part) -> Result:
    if any(part.kind is not int for part in parts):
        return None
    return Part(int, calculate(*(part.data for part in parts)))


@kernel_of(UNARY["-"])
def _negative(part: Part) -> Result:
    return Part(part.kind, -part.data) if part.kind in (int, float) else None


@kernel_of_each({numbers.real: float, numbers.boolean: bool})
def _converted(kind: type, part: Part) -> Result:
    return Part(kind, part.data.astype(kind)) if are_numbers(part) else None


@kernel_of_each(
    {
        numbers.integer: np.trunc,
        numbers.floor: np.floor,
        numbers.ceiling: np.ceil,
        numbers.nearest: np.rint,
    }
)
def _rounded(to_integer: np.ufunc, part: Part) -> Result:
    if part.kind is not float:
        return part if part.kind is int else None
    fits = (part.data >= -(2.0**63)) & (part.data < 2.0**63)
    return _failing_where(~fits, Part(int, to_integer(np.where(fits, part.data, 0)).astype(int)))


@kernel_of(numbers.power)
def _power(base: Part, exponent: Part) -> Result:
    if not are_numbers(base, exponent):
        return None
    are_whole = base.kind is exponent.kind is int
    if are_whole and exponent.data.min() < 0:
        return None
    # NumPy's own power may differ from the C library's in the last digit.
    arrays = np.broadcast_arrays(base.data, exponent.data)
    try:
        result = Part.of(float, map(math.pow, *(array.tolist() for array in arrays)))
    except (OverflowError, ValueError):
        return None
    return _rounded(np.trunc, result) if are_whole else result


@kernel_of_each({ON_ITEMS[lists.smallest]: np.less, ON_ITEMS[lists.largest]: np.greater})
def _extreme(beats: np.ufunc, *parts: Part) -> Result:
    if any(part.kind not in (int, float) for part in parts):
        return None
    kind, arrays = _in_common(*parts)
    return Part(kind, reduce(lambda best, each: np.where(beats(each, best), each, best), arrays))


@kernel_of_each({ON_ITEMS[lists.total]: False, ON_ITEMS[lists.average]: True})
def _total(averaged: bool, *parts: Part) -> Result:
    if any(part.kind not in (int, float) for part in parts):
        return None
    total: Result = parts[0]
    for part in parts[1:]:
        total = _arithmetic(np.add, total, part) if isinstance(total, Part) else None
    if not isinstance(total, Part):
        return None
    return _arithmetic(np.divide, total, Part.of(float, [len(parts)])) if averaged else total
