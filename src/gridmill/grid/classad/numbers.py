"""The functions that make numbers and booleans out of other values."""

import math
import re
from collections.abc import Callable

from gridmill.grid.classad.values import (
    ERROR,
    LARGEST_INTEGER,
    SMALLEST_INTEGER,
    UNDEFINED,
    Special,
    Value,
    failure,
    fold,
)

_INTEGER = re.compile(r"\s*[+-]?[0-9]{1,19}\s*")
_REAL = re.compile(r"\s*[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|nan)\s*", re.I | re.A)
_BOOLEANS: dict[str, Value] = {"true": True, "false": False}


def _number(value: Value) -> int | float | Special:
    if isinstance(value, int | float):
        return value
    if isinstance(value, str) and _REAL.fullmatch(value):
        return int(value) if _INTEGER.fullmatch(value) else float(value)
    return failure(value)


def _whole(number: Value, to_integer: Callable[[float], int]) -> Value:
    if isinstance(number, int | float) and SMALLEST_INTEGER <= number <= LARGEST_INTEGER:
        return to_integer(number)
    return ERROR


def integer(value: Value) -> Value:
    return UNDEFINED if value is UNDEFINED else _whole(_number(value), math.trunc)


def _rounding(to_integer: Callable[[float], int]) -> Callable[[Value], Value]:
    return lambda value: _whole(value if type(value) is int else real(value), to_integer)


floor, ceiling, nearest = _rounding(math.floor), _rounding(math.ceil), _rounding(round)


def real(value: Value) -> Value:
    number = _number(value)
    return number if isinstance(number, Special) else float(number)


def boolean(value: Value) -> Value:
    if isinstance(value, str):
        return _BOOLEANS.get(fold(value), UNDEFINED)
    return bool(value) if isinstance(value, int | float) else failure(value)


def power(base: Value, exponent: Value) -> Value:
    """Raise to a power. As in the C++ library, whole numbers go by way of reals too."""
    if not (isinstance(base, int | float) and isinstance(exponent, int | float)):
        return ERROR
    try:
        result = math.pow(base, exponent)
    except (OverflowError, ValueError):
        return ERROR
    return integer(result) if type(base) is type(exponent) is int and exponent >= 0 else result
