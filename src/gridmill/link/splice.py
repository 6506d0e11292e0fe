"""Joining two connections, so that each gets what the other sends, at the slower one's pace."""

import asyncio


class Forwarder(asyncio.Protocol):
    """The protocol of one connection, which passes everything on to the other."""

    def __init__(self, other: asyncio.Transport) -> None:
        self._other = other

    def data_received(self, data: bytes) -> None:
        if not self._other.is_closing():
            self._other.write(data)

    def pause_writing(self) -> None:
        self._other.pause_reading()

    def resume_writing(self) -> None:
        self._other.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._other.close()
