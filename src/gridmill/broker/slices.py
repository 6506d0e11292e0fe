"""Cutting up work on many things, so that each request or turn has a bounded share."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, cast

Items = TypeVar("Items", bound=Sequence[Any])


def slices(items: Items, size: int) -> Iterator[Items]:
    return (cast(Items, items[start : start + size]) for start in range(0, len(items), size))
