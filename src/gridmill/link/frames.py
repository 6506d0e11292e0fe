"""Typed messages as frames on a byte stream, with no I/O."""

from typing import Generic, TypeVar

from msgspec import msgpack

from gridmill.link.dial import LENGTH_BYTES
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.limits import REQUEST_BYTES
from gridmill.model.text import quoted

Message = TypeVar("Message")

UNDECODABLE = (ValueError, RecursionError)
"""What a decoder raises. It recurses even to skip a field that it does not know."""

_encode = msgpack.Encoder().encode


class ProtocolError(Exception):
    """The other end sent something that it should not have."""


def pack(message: object) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(LENGTH_BYTES) + body


def body_size(header: bytes | bytearray) -> int:
    size = int.from_bytes(header)
    if size > REQUEST_BYTES:
        raise ProtocolError(f"a frame of {size:,} bytes is over the limit")
    return size


def decoded(decoder: msgpack.Decoder[Message], body: bytes | bytearray) -> Message:
    try:
        return decoder.decode(body)
    except UNDECODABLE as error:
        raise ProtocolError(str(error)) from None


def encode_request(request: object) -> bytes:
    """Refuse what a caller has put in it that cannot travel, such as an argument in Latin-1."""
    try:
        return _encode(request)
    except UnicodeEncodeError as error:
        raise RefusedError(Fault.BAD_VALUE, f"{quoted(error.object)} is not UTF-8 text") from None
    except OverflowError:
        raise RefusedError(Fault.BAD_VALUE, "a number does not fit in 64 bits") from None


class Unpacker(Generic[Message]):
    """Takes bytes in pieces of any size, and gives back the whole messages in them."""

    def __init__(self, decoder: msgpack.Decoder[Message]) -> None:
        self._decoder = decoder
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        buffer = self._buffer
        buffer += data
        messages = []
        while len(buffer) >= LENGTH_BYTES:
            end = LENGTH_BYTES + body_size(buffer[:LENGTH_BYTES])
            if len(buffer) < end:
                break
            messages.append(decoded(self._decoder, buffer[LENGTH_BYTES:end]))
            del buffer[:end]
        return messages
