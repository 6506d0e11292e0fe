"""The functions on strings. Lengths and offsets count bytes of UTF-8, as in the C++ library."""

import math
import re
from collections.abc import Callable, Iterator

from gridmill.grid import limits
from gridmill.grid.classad.values import (
    ERROR,
    LARGEST_INTEGER,
    UNDEFINED,
    Ad,
    Special,
    Value,
    fold,
    literal,
    upper,
)
from gridmill.model.text import to_bytes, to_text

_SEPARATORS = ", "


def string(value: Value) -> str | Special:
    match value:
        case str() | Special():
            return value
        case Ad():
            return ERROR
        case tuple():
            return _joined(_pieces(value))
    return _spelled(value)


def _spelled(value: Value) -> str:
    """Return a value that is no list as the C++ library prints it."""
    match value:
        case float() if not math.isfinite(value):
            return 'real("{}")'.format("NaN" if math.isnan(value) else f"{value:F}")
        case float() if value:
            return f"{value:.15E}"
    return literal(value)


def _pieces(items: tuple[Value, ...]) -> Iterator[str]:
    yield "{ "
    for position, item in enumerate(items):
        if position:
            yield ","
        yield from _pieces(item) if isinstance(item, tuple) else (_spelled(item),)
    yield " }"


def strcat(*values: Value) -> Value:
    return _joined(map(string, values))


def _joined(texts: Iterator[str | Special]) -> str | Special:
    """Join strings, giving up as soon as they are too long."""
    pieces, length = [], 0
    for piece in texts:
        if isinstance(piece, Special):
            return piece
        if (length := length + len(piece)) > limits.STRING_CHARACTERS:
            return ERROR
        pieces.append(piece)
    return "".join(pieces)


def substr(text: Value, offset: Value, length: Value = LARGEST_INTEGER) -> Value:
    """Return part of a string. A negative offset or length counts from the end."""
    if isinstance(text, str) and type(offset) is int and type(length) is int:
        return to_text(to_bytes(text)[offset:][:length])
    return UNDEFINED if UNDEFINED in (text, offset, length) else ERROR


def to_lower(value: Value) -> Value:
    return fold(text) if isinstance(text := string(value), str) else text


def to_upper(value: Value) -> Value:
    return upper(text) if isinstance(text := string(value), str) else text


def _ordering(normalised: Callable[[Value], Value]) -> Callable[[Value, Value], Value]:
    def compare(left: Value, right: Value) -> Value:
        left, right = normalised(left), normalised(right)
        if isinstance(left, str) and isinstance(right, str):
            return (left > right) - (left < right)
        return UNDEFINED if UNDEFINED in (left, right) else ERROR

    return compare


strcmp, stricmp = _ordering(string), _ordering(to_lower)


def string_list(text: str, separators: str = _SEPARATORS) -> list[str]:
    """Return the items of a list that is written as one string."""
    items = re.split(f"[{re.escape(separators)}]", text) if separators else [text]
    return [item for item in map(str.strip, items) if item]


def string_list_member(item: Value, text: Value, separators: Value = _SEPARATORS) -> Value:
    if not all(isinstance(each, str) or each is UNDEFINED for each in (item, text, separators)):
        return ERROR
    if not isinstance(text, str):
        return UNDEFINED if item is UNDEFINED else False
    return item in string_list(text, separators if isinstance(separators, str) else _SEPARATORS)
