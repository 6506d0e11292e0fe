"""The values of the language.

Scalars are Python's own, and lists are tuples. Since `True == 1 == 1.0` in Python, code that must
tell them apart compares types.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import Enum
from string import ascii_lowercase, ascii_uppercase
from typing import Final, TypeAlias


class Special(Enum):
    UNDEFINED = "undefined"
    """An attribute is missing."""
    ERROR = "error"
    """Types clash, or an operation has no result."""

    # Enum's own hash is written in Python, and these are hashed once for each gap in a column.
    __hash__ = object.__hash__


UNDEFINED: Final = Special.UNDEFINED
ERROR: Final = Special.ERROR
SMALLEST_INTEGER: Final = -(2**63)
LARGEST_INTEGER: Final = 2**63 - 1


class Ad(ABC):
    """A set of named attributes. A key is a name after `fold`."""

    __slots__ = ()

    @abstractmethod
    def __len__(self) -> int: ...


Value: TypeAlias = bool | int | float | str | Special | Ad | tuple["Value", ...]


class Record(Ad):
    """An ad whose attributes are values already, as those of a CE are."""

    __slots__ = ("values",)

    def __init__(self, values: Mapping[str, Value]) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)


_TO_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)
_TO_UPPER = str.maketrans(ascii_lowercase, ascii_uppercase)


def fold(text: str) -> str:
    """Return the text in lower case. Only ASCII letters have case in ClassAds."""
    return text.lower() if text.isascii() else text.translate(_TO_LOWER)


def upper(text: str) -> str:
    return text.upper() if text.isascii() else text.translate(_TO_UPPER)


def wrapped(number: int) -> int:
    """Return what is left of a number in 64 bits."""
    return (number - SMALLEST_INTEGER) % 2**64 + SMALLEST_INTEGER


def failure(*values: Value) -> Special:
    """Return the result of an operator whose operands are not of the types that it needs."""
    return UNDEFINED if UNDEFINED in values and ERROR not in values else ERROR


def literal(value: Value) -> str:
    """Return a value as one would type it."""
    match value:
        case bool():
            return "true" if value else "false"
        case int() | float():
            return repr(value)
        case str():
            return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
        case Special():
            return value.value
        case tuple():
            return "{" + ", ".join(map(literal, value)) + "}"
        case Ad():
            return "[...]"
