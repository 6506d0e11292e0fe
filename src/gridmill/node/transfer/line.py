"""A blocking connection, through the server, between a job's node and a courier."""

import os
import select
from _blake2 import blake2b
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeVar

from gridmill.link import files
from gridmill.link.dial import LENGTH_BYTES
from gridmill.link.frames import pack
from gridmill.link.home import Home
from gridmill.link.sockets import connect_to
from gridmill.model.text import printable, to_text
from gridmill.node.identity import as_node

Expected = TypeVar("Expected")

CHUNK_BYTES = 128 * 1024
_LARGEST_MESSAGE_BYTES = 2 * CHUNK_BYTES
_IDLE_SECONDS = 600.0


class TransferError(Exception):
    def __init__(self, reason: str, path: bytes | None = None) -> None:
        self.reason = printable(reason)
        self.path = path
        """The file on the other host that is at fault. None if that host was not reached."""
        super().__init__(printable(f"{to_text(path)}: {reason}") if path else self.reason)


class Line:
    def __init__(self, home: Home, seconds: float) -> None:
        with as_node():
            connection = connect_to(home.files_socket)
        if connection is None:
            raise TransferError("the server is out of touch")
        connection.settimeout(seconds)
        self._socket = connection
        self._reader = connection.makefile("rb")

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def send(self, message: files.Message) -> None:
        with _as_broken_line():
            self._socket.sendall(pack(message))

    def send_all(self, messages: Iterable[files.Message]) -> None:
        """Stop as soon as the other end says that it has failed."""
        for message in messages:
            if select.select([self._socket], [], [], 0)[0]:
                self.expect(files.Failed)
            self.send(message)

    def receive(self) -> files.Message:
        with _as_broken_line():
            message = read_message(self._reader)
        if isinstance(message, files.Failed):
            raise TransferError(message.reason, message.path)
        return message

    def expect(self, kind: type[Expected]) -> Expected:
        message = self.receive()
        if not isinstance(message, kind):
            raise TransferError(f"the other host sent {type(message).__name__} out of turn")
        return message

    def until_end(self) -> Iterator[files.Message]:
        while not isinstance(message := self.receive(), files.End):
            yield message

    def fail(self, reason: str, path: bytes) -> None:
        """Tell the other end, and wait for it to hang up: or it might never read why."""
        with suppress(TransferError, OSError):
            self.send(files.Failed(reason, path))
            while self._reader.read(CHUNK_BYTES):
                pass


@contextmanager
def meeting(
    home: Home, first: files.Visit | files.Answer, seconds: float = _IDLE_SECONDS
) -> Iterator[Line]:
    """Yield a line with the other party on it. No step on it may take longer than `seconds`."""
    line = Line(home, seconds)
    try:
        line.send(first)
        line.expect(files.Met)
        yield line
    finally:
        line.close()


def read_message(stream: BinaryIO) -> files.Message:
    """Raise `ValueError` if the stream ends, or holds something else."""
    size = int.from_bytes(stream.read(LENGTH_BYTES))
    return files.MESSAGES.decode(stream.read(size if size <= _LARGEST_MESSAGE_BYTES else 0))


def chunks_of(descriptor: int, size: int, offset: int = 0) -> Iterator[files.Chunk]:
    """Yield no more than the size that a file had: it may grow, or be one of /proc's."""
    end = offset + size
    while data := os.pread(descriptor, min(CHUNK_BYTES, end - offset), offset):
        offset += len(data)
        yield files.Chunk(data)


def digest_of(descriptor: int, offset: int, size: int) -> bytes:
    digest = blake2b()
    for chunk in chunks_of(descriptor, size, offset):
        digest.update(chunk.data)
    return digest.digest()


@contextmanager
def _as_broken_line() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise TransferError("the other host does not answer") from None
    except (OSError, ValueError):
        raise TransferError("the connection to the other host broke") from None
