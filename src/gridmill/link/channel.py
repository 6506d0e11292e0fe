"""A message stream that never blocks, for the node's single-threaded processes."""

import socket
from typing import Generic

from msgspec import msgpack

from gridmill.link.frames import Message, Unpacker, pack

_READ_BYTES = 64 * 1024


class Channel(Generic[Message]):
    def __init__(self, connection: socket.socket, decoder: msgpack.Decoder[Message]) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.at_end = False
        """The other end has gone, and everything that it sent has been received."""
        self._unpacker = Unpacker(decoder)
        self._outbox = bytearray()

    def fileno(self) -> int:
        return self.socket.fileno()

    def receive(self) -> list[Message]:
        try:
            data = self.socket.recv(_READ_BYTES)
        except BlockingIOError:
            return []
        except ConnectionError:
            data = b""
        self.at_end = not data
        return self._unpacker.feed(data)

    def send(self, message: object) -> None:
        """Queue a message for the next `flush`."""
        self._outbox += pack(message)

    def flush(self) -> bool:
        """Write what the socket will take now. Return whether nothing is left."""
        if self._outbox:
            try:
                del self._outbox[: self.socket.send(self._outbox)]
            except BlockingIOError:
                pass
            except ConnectionError:
                self._outbox.clear()  # `receive` reports the end, once it has read up to it.
        return not self._outbox
