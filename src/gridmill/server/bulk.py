"""Reading the blobs of many jobs, with few queries and little memory."""

from collections.abc import Callable, Iterator, Mapping
from itertools import filterfalse, islice
from math import ceil
from typing import TypeVar

from gridmill.server.store import Store

Value = TypeVar("Value")

_RUN_BYTES = 256 * 1024
_BLOBS_PER_QUERY = 50
_SMALL_BYTES = 512
_MOST_RECENT_BLOBS = 16_384
"""About 6 MB of the usual details, if so many jobs have come with details of their own."""


class BulkReader:
    """Queries are a third of a full listing's cost, so small blobs lately used are kept at hand."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent: dict[bytes, bytes] = {}

    def keep(self, blobs: Mapping[bytes, bytes]) -> None:
        recent = self._recent
        recent.update(item for item in blobs.items() if len(item[1]) <= _SMALL_BYTES)
        if len(recent) > _MOST_RECENT_BLOBS:
            forgotten = len(recent) - _MOST_RECENT_BLOBS * 7 // 8
            self._recent = dict(islice(recent.items(), forgotten, None))

    def runs(
        self, digests: list[bytes | None], decode: Callable[[bytes], Value]
    ) -> Iterator[list[Value | None]]:
        """Yield a value for each digest, in lists whose blobs add up to no great size."""
        while digests:
            blobs, count = self._leading(digests)
            some, digests = digests[:count], digests[count:]
            decoded = dict(zip(blobs, map(decode, blobs.values()), strict=True))
            values = list(map(decoded.get, some))
            size_bytes = sum(map(len, filter(None, map(blobs.get, some))))
            step = ceil(count / (1 + size_bytes // _RUN_BYTES))
            for start in range(0, count, step):
                yield values[start : start + step]

    def _leading(self, digests: list[bytes | None]) -> tuple[dict[bytes | None, bytes], int]:
        """Return the blobs of at least the first so many digests, and how many that is."""
        recent, distinct = self._recent, list(filter(None, dict.fromkeys(digests)))
        blobs: dict[bytes | None, bytes] = {key: recent[key] for key in distinct if key in recent}
        wanted, size_bytes = list(filterfalse(blobs.__contains__, distinct)), 0
        for start in range(0, len(wanted), _BLOBS_PER_QUERY):
            if size_bytes > _RUN_BYTES:
                return blobs, digests.index(wanted[start])
            some = wanted[start : start + _BLOBS_PER_QUERY]
            if len(some) > 1:  # A query of each length would be prepared, and kept, anew.
                some += some[:1] * (_BLOBS_PER_QUERY - len(some))
            found = self._store.blobs(some)
            size_bytes += sum(map(len, found.values()))
            blobs.update(found.items())
            self.keep(found)
        return blobs, len(digests)
