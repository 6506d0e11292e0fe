"""Typed messages on an asyncio connection, for parties that speak in turn."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Generic, TypeVar

from msgspec import Struct, msgpack

from gridmill.link.dial import LENGTH_BYTES
from gridmill.link.frames import Message, ProtocolError, body_size, decoded, pack

Expected = TypeVar("Expected")
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

BROKEN = (OSError, EOFError, ProtocolError)
"""What an `Exchange` raises."""


def connection_on(transport: asyncio.Transport) -> Connection:
    """Take over an open transport, on which nothing has come that is still to be read."""
    reader = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    transport.set_protocol(protocol)
    protocol.connection_made(transport)
    return reader, asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())


async def in_time(
    reader: asyncio.StreamReader, waiting: Coroutine[Any, Any, None], timeout_seconds: float | None
) -> bool:
    """Return whether a wait ended before the timeout.

    Give it up if the client, which should be waiting for its reply, does anything else.
    """
    ended, hung_up = asyncio.create_task(waiting), asyncio.create_task(reader.read(1))
    try:
        await asyncio.wait(
            [ended, hung_up], timeout=timeout_seconds, return_when=asyncio.FIRST_COMPLETED
        )
        has_ended, has_hung_up = ended.done(), hung_up.done()
    finally:
        ended.cancel()
        hung_up.cancel()
        await asyncio.gather(ended, hung_up, return_exceptions=True)
    if has_hung_up:
        raise ConnectionResetError
    if has_ended:
        ended.result()
    return has_ended


class Exchange(Generic[Message]):
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        decoder: msgpack.Decoder[Message],
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._decoder = decoder

    async def send(self, *messages: Struct) -> None:
        self._writer.write(b"".join(map(pack, messages)))
        await self._writer.drain()

    async def receive(self) -> Message:
        size = body_size(await self._reader.readexactly(LENGTH_BYTES))
        return decoded(self._decoder, await self._reader.readexactly(size))

    async def expect(self, kind: type[Expected]) -> Expected:
        message = await self.receive()
        if not isinstance(message, kind):
            raise ProtocolError(f"{type(message).__name__} came out of turn")
        return message

    def close(self) -> None:
        self._writer.close()
