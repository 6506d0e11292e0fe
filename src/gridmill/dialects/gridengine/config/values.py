"""Grid Engine's times and sizes, as the site's attributes spell them. None is no limit."""

from gridmill.dialects.gridengine.resources import bytes_of, format_bytes, seconds_of
from gridmill.model.units import format_size, parse_size

INFINITY = "INFINITY"
UNLIMITED_SLOTS = 9_999_999
"""The most that Grid Engine takes. It has no word for no limit."""


def seconds(text: str) -> str | None:
    amount = seconds_of(text)
    return None if amount is None else str(amount)


def size(text: str) -> str | None:
    amount = bytes_of(text)
    return format_size(amount) if amount else None


def shown_size(text: str) -> str:
    return format_bytes(parse_size(text))
