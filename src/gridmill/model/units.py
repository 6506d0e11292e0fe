"""Durations, sizes and counts as people write them."""

import re
from datetime import datetime
from fractions import Fraction
from math import ceil

from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import quoted

_NUMBER = r"(?:[0-9]{1,19}(?:\.[0-9]{0,19})?|\.[0-9]{1,19})"
_DURATION = re.compile(rf"(?=.*[0-9])(?:{_NUMBER}?:){{0,3}}{_NUMBER}?")
_SIZE = re.compile(rf"({_NUMBER}) *(?:([kmgtpe])i?)?([bw]?)", re.IGNORECASE | re.ASCII)
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
DAY_SECONDS = 24 * 3600
_SECONDS_PER_FIELD = (1, 60, 3600, DAY_SECONDS)
_SIZE_PREFIXES = ("", "k", "m", "g", "t", "p", "e")
_WORD_BYTES = 8
LARGEST_COUNT = 2**31 - 1
LARGEST_SIZE = 2**62


def parse_duration(text: str) -> int:
    """Return the seconds in `[[[days:]hours:]minutes:]seconds`; an empty field is zero."""
    if _DURATION.fullmatch(text):
        fields = zip(reversed(text.split(":")), _SECONDS_PER_FIELD, strict=False)
        seconds = ceil(sum(_number(field or "0") * unit for field, unit in fields))
        if seconds <= LARGEST_COUNT:
            return seconds
    raise RefusedError(
        Fault.BAD_VALUE,
        f"{quoted(text)} is not a duration; write seconds (45), MM:SS (10:00), "
        "HH:MM:SS (120:00:00) or DD:HH:MM:SS",
    )


def format_duration(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{second:02d}"


def format_time(time: float) -> str:
    return datetime.fromtimestamp(time).strftime("%Y-%m-%d %H:%M:%S")


def parse_size(text: str) -> int:
    """Return the bytes in a size such as `2G`, `477MB` or `1.5gb`. Prefixes are powers of 1024."""
    if found := _SIZE.fullmatch(text):
        number, prefix, unit = found.groups(default="")
        scale = 1 << 10 * _SIZE_PREFIXES.index(prefix.lower())
        size = ceil(_number(number) * scale * (_WORD_BYTES if unit.lower() == "w" else 1))
        if size <= LARGEST_SIZE:
            return size
    raise RefusedError(
        Fault.BAD_VALUE,
        f"{quoted(text)} is not a size; write a number and b, kb, mb, gb or tb, such as 4gb",
    )


def format_kilobytes(size_bytes: int) -> str:
    """Return the size as PBS reports what is used."""
    return f"{size_bytes // 1024}kb"


def format_size(size_bytes: int) -> str:
    """Return the size exactly, in the largest unit that divides it."""
    power = 0
    while size_bytes and size_bytes % 1024 == 0:
        size_bytes //= 1024
        power += 1
    return f"{size_bytes}{_SIZE_PREFIXES[power]}b"


def rounded_size(size_bytes: int) -> str:
    """Return a size that was measured, rounded up to two to five digits."""
    unit = 1024
    while size_bytes >= 10 * 1024 * unit:
        unit *= 1024
    return format_size(-(-size_bytes // unit) * unit)


def parse_integer(text: str, lowest: int = 0, highest: int = LARGEST_COUNT) -> int:
    if _INTEGER.fullmatch(text) and lowest <= int(text) <= highest:
        return int(text)
    bounds = f"{lowest} or more" if highest == LARGEST_COUNT else f"from {lowest} to {highest}"
    raise RefusedError(Fault.BAD_VALUE, f"{quoted(text)} is not a whole number, {bounds}")


def parse_boolean(text: str) -> bool:
    if text.lower() in ("true", "t", "yes", "y", "1"):
        return True
    if text.lower() in ("false", "f", "no", "n", "0"):
        return False
    raise RefusedError(Fault.BAD_VALUE, f"{quoted(text)} is neither true nor false (y or n)")


def _number(text: str) -> int | Fraction:
    return Fraction(text) if "." in text else int(text)
