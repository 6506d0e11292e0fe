"""Sets of nodes as the bits of an integer, so that combining thousands takes one operation."""

from collections.abc import Iterable, Iterator

_TO_DIGITS = bytes.maketrans(b"\0\1", b"01")
_TO_FLAGS = bytes.maketrans(b"01", b"\0\1")


def mask_of(flags: Iterable[bool]) -> int:
    return int(bytes(flags)[::-1].translate(_TO_DIGITS) or b"0", 2)


def flags_of(mask: int) -> bytes:
    """Return a byte for each position up to the highest that is set, for `compress`."""
    return format(mask, "b").encode()[::-1].translate(_TO_FLAGS)


def positions(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
