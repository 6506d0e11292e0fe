"""Reading the blobs of many jobs, with few queries and little memory."""

from collections.abc import Callable, Iterator
from math import ceil
from typing import TypeVar

from gridmill.server.store import Store

Value = TypeVar("Value")

_RUN_BYTES = 512 * 1024
_BLOBS_PER_QUERY = 50


def read_in_runs(
    store: Store, digests: list[bytes | None], decode: Callable[[bytes], Value]
) -> Iterator[list[Value | None]]:
    """Yield a value for each digest, in lists whose blobs add up to no great size."""
    while digests:
        blobs, count = _leading(store, digests)
        some, digests = digests[:count], digests[count:]
        decoded = dict(zip(blobs, map(decode, blobs.values()), strict=True))
        values = list(map(decoded.get, some))
        size_bytes = sum(map(len, filter(None, map(blobs.get, some))))
        step = ceil(count / (1 + size_bytes // _RUN_BYTES))
        for start in range(0, count, step):
            yield values[start : start + step]


def _leading(store: Store, digests: list[bytes | None]) -> tuple[dict[bytes | None, bytes], int]:
    """Return the blobs of the first so many digests, and how many that is."""
    wanted = list(filter(None, dict.fromkeys(digests)))
    blobs: dict[bytes | None, bytes] = {}
    size_bytes = 0
    for start in range(0, len(wanted), _BLOBS_PER_QUERY):
        if size_bytes > _RUN_BYTES:
            return blobs, digests.index(wanted[start])
        some = wanted[start : start + _BLOBS_PER_QUERY]
        if len(some) > 1:  # A query of each length would be prepared, and kept, anew.
            some += some[:1] * (_BLOBS_PER_QUERY - len(some))
        found = store.blobs(some)
        size_bytes += sum(map(len, found.values()))
        blobs.update(found.items())
    return blobs, len(digests)
