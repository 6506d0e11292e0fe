"""One client's connection: frames in and out, within its user's allowance."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, cast

from gridmill.link import dial
from gridmill.link.exchange import in_time
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError

Check = Callable[[bytes, bytes, bytes], Awaitable[None]]
"""Refuses a frame, given as its kind and body, unless the credential after it is good for it."""


class Allowances:
    """What each user's connections hold, so that no user can starve the others."""

    def __init__(self) -> None:
        self.connections: Counter[int] = Counter()
        self.request_bytes: Counter[int] = Counter()


class Connection:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        uid: int,
        allowances: Allowances,
        check: Check | None,
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._uid = uid
        self._allowances = allowances
        self._check = check
        self._held_bytes = 0
        allowances.connections[uid] += 1

    @property
    def transport(self) -> asyncio.Transport:
        return cast(asyncio.Transport, self._writer.transport)

    def check_allowance(self) -> None:
        connections = self._allowances.connections[self._uid]
        limits.enforce(connections, limits.CONNECTIONS_PER_USER, "connections for one user")

    async def receive(self) -> tuple[bytes, bytes]:
        """Return the next frame's kind and body."""
        kind, body = await self._read_frame()
        if self._check:
            seal_kind, credential = await self._read_frame()
            if seal_kind != dial.CREDENTIAL or len(credential) > limits.CREDENTIAL_BYTES:
                raise RefusedError(Fault.UNAUTHORIZED, "the request has no MUNGE credential")
            await self._check(kind, body, credential)
        return kind, body

    async def _read_frame(self) -> tuple[bytes, bytes]:
        """Its size is checked before it is read."""
        header = await self._reader.readexactly(dial.LENGTH_BYTES + 1)
        size = int.from_bytes(header[: dial.LENGTH_BYTES]) - 1
        if size < 0:
            raise RefusedError(Fault.USAGE, "this is not a gridmill request")
        self._held_bytes += size
        self._allowances.request_bytes[self._uid] += size
        limits.enforce(self._held_bytes, limits.REQUEST_BYTES, "bytes in one request")
        limits.enforce(
            self._allowances.request_bytes[self._uid],
            limits.REQUEST_BYTES_PER_USER,
            "bytes in one user's open requests",
        )
        return header[dial.LENGTH_BYTES :], await self._reader.readexactly(size)

    def end_request(self) -> None:
        self._allowances.request_bytes[self._uid] -= self._held_bytes
        self._held_bytes = 0

    def write(self, frames: bytes) -> None:
        self._writer.write(frames)

    async def drain(self) -> None:
        """Wait for a slow reader, which so holds up only itself."""
        await self._writer.drain()

    async def in_time(
        self, waiting: Coroutine[Any, Any, None], timeout_seconds: float | None
    ) -> bool:
        return await in_time(self._reader, waiting, timeout_seconds)

    def close(self) -> None:
        self.end_request()
        self._allowances.connections[self._uid] -= 1
        self._writer.close()
