"""What a server says to its broker. Users reach the broker only through the server.

Each request has a connection of its own. The broker answers with any number of `dial.REPLY` frames,
which are for the client as they are, and then with `dial.EXIT` or `dial.REFUSAL`.
"""

import asyncio

from msgspec import Struct

from gridmill.link.dial import LENGTH_BYTES


class Standing(Struct, frozen=True):
    """Who is asking, and what `server/access.py` lets them do with JDL jobs."""

    uid: int
    name: str
    host: str
    objection: str
    """Why they may not submit, if they may not."""
    is_trusted: bool
    """They are taken for the owner of their uid's jobs."""
    is_operator: bool
    """They may see and cancel anyone's jobs, but not read their sandboxes."""
    vos: tuple[str, ...] | None
    """Those that they are in, in lower case. None: the site has no VOs."""

    def owns(self, uid: int) -> bool:
        return self.is_trusted and uid == self.uid

    def oversees(self, uid: int) -> bool:
        return self.is_operator or self.owns(uid)


class Relayed(Struct, frozen=True):
    standing: Standing
    request_id: bytes
    request: bytes
    sources: tuple[str, ...]
    """The server's `grid_sources`."""


async def read_frame(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    """Return its kind and body. The server has bounded what it passes on."""
    header = await reader.readexactly(LENGTH_BYTES + 1)
    size = int.from_bytes(header[:LENGTH_BYTES]) - 1
    return header[LENGTH_BYTES:], await reader.readexactly(size)
