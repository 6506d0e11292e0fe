"""The operators, as pure functions that have a result for all operands.

Nothing here raises: a clash of types is the value ERROR. So even `&&` and `?:` can be given
operands that were evaluated needlessly, which lets the columnar path reuse every one of them.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from gridmill.grid.classad.values import (
    ERROR,
    LARGEST_INTEGER,
    UNDEFINED,
    Ad,
    Record,
    Value,
    failure,
    fold,
    wrapped,
)

Binary: TypeAlias = Callable[[Value, Value], Value]

ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def _connective(decisive: bool) -> Binary:
    """Return `||` if true decides the result, and `&&` if false does."""

    def connect(left: Value, right: Value) -> Value:
        if left is decisive:
            return decisive
        if not all(isinstance(side, bool) or side is UNDEFINED for side in (left, right)):
            return ERROR
        return UNDEFINED if left is UNDEFINED and right is not decisive else right

    return connect


def conditional(condition: Value, if_true: Value, if_false: Value) -> Value:
    if isinstance(condition, bool):
        return if_true if condition else if_false
    return failure(condition)


def _comparison(holds: Callable[[Any, Any], bool]) -> Binary:
    def compare(left: Value, right: Value) -> Value:
        if isinstance(left, str) and isinstance(right, str):
            return holds(fold(left), fold(right))
        if isinstance(left, int) and isinstance(right, int):
            return holds(left, right)
        if isinstance(left, int | float) and isinstance(right, int | float):
            return holds(float(left), float(right))
        return failure(left, right)

    return compare


def _identical(left: Value, right: Value) -> Value:
    if isinstance(left, int | float) and isinstance(right, int | float):
        return BINARY["=="](left, right)
    if any(isinstance(left, kind) and isinstance(right, kind) for kind in (tuple, Ad)):
        return ERROR
    return left == right


def _arithmetic(
    on_integers: Callable[[int, int], Value], on_reals: Callable[[float, float], Value]
) -> Binary:
    def calculate(left: Value, right: Value) -> Value:
        if isinstance(left, int) and isinstance(right, int):
            result = on_integers(left, right)
            return wrapped(result) if isinstance(result, int) else result
        if isinstance(left, int | float) and isinstance(right, int | float):
            # As in the C++ library, only positive infinity counts as an error.
            result = on_reals(float(left), float(right))
            return ERROR if result == math.inf else result
        return failure(left, right)

    return calculate


def _quotient(left: int, right: int) -> Value:
    if not right:
        return ERROR
    size = abs(left) // abs(right)
    return min(size, LARGEST_INTEGER) if (left < 0) == (right < 0) else -size


def _remainder(left: int, right: int) -> Value:
    if not right:
        return ERROR
    size = abs(left) % abs(right)
    return -size if left < 0 else size


def _real_quotient(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _bitwise(combine: Callable[[int, int], int]) -> Binary:
    def calculate(left: Value, right: Value) -> Value:
        if type(left) is int and type(right) is int:
            return wrapped(combine(left, right))
        return failure(left, right)

    return calculate


def _negative(value: Value) -> Value:
    if type(value) is int:
        return wrapped(-value)
    return -value if isinstance(value, float) else failure(value)


def select(ad: Value, key: Value) -> Value:
    """Return `ad.key`. On a list of ads, that is a list."""
    if isinstance(ad, Record) and isinstance(key, str):
        return ad.values.get(key, UNDEFINED)
    if isinstance(ad, tuple):
        return tuple(select(item, key) for item in ad)
    return failure(ad)


def subscript(container: Value, index: Value) -> Value:
    if isinstance(container, tuple) and type(index) is int:
        return container[index] if 0 <= index < len(container) else ERROR
    if isinstance(container, Ad) and isinstance(index, str):
        return select(container, fold(index))
    return failure(container, index)


def make_list(*items: Value) -> Value:
    return items


UNARY: dict[str, Callable[[Value], Value]] = {
    "!": lambda value: not value if isinstance(value, bool) else failure(value),
    "-": _negative,
    "+": lambda value: value if type(value) in (int, float) else failure(value),
    "~": lambda value: ~value if type(value) is int else failure(value),
}
BINARY: dict[str, Binary] = {
    "?:": lambda left, right: right if left is UNDEFINED else left,
    "||": _connective(decisive=True),
    "&&": _connective(decisive=False),
    **{symbol: _comparison(holds) for symbol, holds in ORDERINGS.items()},
    "=?=": _identical,
    "=!=": lambda left, right: UNARY["!"](_identical(left, right)),
    "+": _arithmetic(operator.add, operator.add),
    "-": _arithmetic(operator.sub, operator.sub),
    "*": _arithmetic(operator.mul, operator.mul),
    "/": _arithmetic(_quotient, _real_quotient),
    "%": _arithmetic(_remainder, lambda left, right: ERROR),
    "&": _bitwise(operator.and_),
    "|": _bitwise(operator.or_),
    "^": _bitwise(operator.xor),
    "<<": _bitwise(lambda bits, count: bits << count % 64),
    ">>": _bitwise(lambda bits, count: bits >> count % 64),
    ">>>": _bitwise(lambda bits, count: bits % 2**64 >> count % 64),
}
