"""A connection that the server joins to another, and whose bytes it then only passes on."""

import asyncio
from typing import cast

from gridmill.link.splice import Forwarder

ANSWER_SECONDS = 10.0


class Line(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, host: str) -> None:
        self.host = host
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.ticket = b""
        """Of the order that it answers, if any."""
        self.was_hung_up_on = False
        """The other party left first."""
        self._other: Line | None = None
        self._forwarder = asyncio.Protocol()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def join(self, other: "Line", greeting: bytes) -> None:
        for one, far in ((self, other), (other, self)):
            one._other, one._forwarder = far, Forwarder(far.transport)
            one.was_hung_up_on = far.closed.done()
            one.transport.write(greeting)
        if self.closed.done() or other.closed.done():
            self.transport.close()
            other.transport.close()

    def data_received(self, data: bytes) -> None:
        self._forwarder.data_received(data)

    def pause_writing(self) -> None:
        self._forwarder.pause_writing()

    def resume_writing(self) -> None:
        self._forwarder.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forwarder.connection_lost(exc)
        if self._other and not self._other.closed.done():
            self._other.was_hung_up_on = True
        if not self.closed.done():
            self.closed.set_result(None)
