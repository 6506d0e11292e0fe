"""The scripts and details of a large submission, kept small until they are stored."""

import zlib
from collections.abc import Iterator

from msgspec import msgpack

from gridmill.model.limits import KIB

_BLOBS_PER_BUNDLE = 1000
_SMALL_BYTES = 8 * KIB


class Bundles:
    """Blobs by digest. Small ones that come together are much alike, and compress well."""

    def __init__(self) -> None:
        self.compressed: list[bytes] = []
        self._small: dict[bytes, bytes] = {}
        self._large: dict[bytes, bytes] = {}
        """One that every job has would otherwise be in every bundle."""

    def add(self, digest: bytes, data: bytes) -> None:
        (self._small if len(data) <= _SMALL_BYTES else self._large)[digest] = data
        if len(self._small) == _BLOBS_PER_BUNDLE:
            self.compressed.append(zlib.compress(msgpack.encode(self._small), zlib.Z_BEST_SPEED))
            self._small = {}

    def loose(self) -> dict[bytes, bytes]:
        return self._small | self._large


def blobs_in(bundle: bytes) -> Iterator[tuple[bytes, bytes]]:
    yield from msgpack.decode(zlib.decompress(bundle)).items()
