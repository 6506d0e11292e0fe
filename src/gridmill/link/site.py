"""What a broker and a site's server say to each other.

Each request has a connection of its own, which is to the server's socket for brokers or a stream
on a link. So a sandbox on its way holds up nothing else.
"""

import asyncio
from typing import Generic

from msgspec import Struct, msgpack

from gridmill.link.api import Explanation
from gridmill.link.dial import LENGTH_BYTES
from gridmill.link.frames import Message, ProtocolError, pack
from gridmill.model import limits
from gridmill.model.attempt import Attempt, Piece, Refusal, Report, Terms

PIECE_BYTES = 128 * 1024


class _Message(Struct, frozen=True, gc=False, tag=True):
    pass


class Hello(_Message, frozen=True):
    """Precedes each request. It tells apart the brokers on the hosts of a site's own servers."""

    broker: str


class Describe(_Message, frozen=True):
    pass


class Submit(_Message, frozen=True):
    """Answered with any number of `Need`, and then `Submitted`."""

    attempts: list[Attempt]


class Content(_Message, frozen=True):
    """The next part of a file that is needed. One with no data ends that file."""

    data: bytes


class Follow(_Message, frozen=True):
    """Answered with `News` of all attempts, `Done`, and then `News` of those that change."""


class Cancel(_Message, frozen=True):
    keys: list[str]


class Fetch(_Message, frozen=True):
    """Answered with any number of `Pieces`, and then `Done`."""

    keys: list[str]


class Release(_Message, frozen=True):
    keys: list[str]


class Why(_Message, frozen=True):
    key: str


class Described(_Message, frozen=True):
    terms: Terms


class Need(_Message, frozen=True):
    digests: list[bytes]


class Submitted(_Message, frozen=True):
    refusals: dict[str, Refusal]


class News(_Message, frozen=True):
    reports: list[Report]


class Pieces(_Message, frozen=True):
    pieces: list[Piece]


class Explained(_Message, frozen=True):
    explanation: Explanation


class Done(_Message, frozen=True):
    pass


class Failed(_Message, frozen=True):
    """In place of any reply."""

    reason: str


Request = Hello | Describe | Submit | Content | Follow | Cancel | Fetch | Release | Why
Reply = Described | Need | Submitted | News | Pieces | Explained | Done | Failed
REQUESTS: msgpack.Decoder[Request] = msgpack.Decoder(Request)
REPLIES: msgpack.Decoder[Reply] = msgpack.Decoder(Reply)

BROKEN = (OSError, EOFError, ProtocolError)
"""What an `Exchange` raises."""


class Exchange(Generic[Message]):
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        decoder: msgpack.Decoder[Message],
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._decode = decoder.decode

    async def send(self, *messages: Request | Reply) -> None:
        self._writer.write(b"".join(map(pack, messages)))
        await self._writer.drain()

    async def receive(self) -> Message:
        size = int.from_bytes(await self._reader.readexactly(LENGTH_BYTES))
        if size > limits.REQUEST_BYTES:
            raise ProtocolError(f"a frame of {size:,} bytes is over the limit")
        try:
            return self._decode(await self._reader.readexactly(size))
        except (ValueError, RecursionError) as error:
            raise ProtocolError(str(error)) from None

    def close(self) -> None:
        self._writer.close()
