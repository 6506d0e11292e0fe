"""What a broker and a site's server say to each other.

Each request has a connection of its own, which is to the server's socket for brokers or a stream
on a link. So a sandbox on its way holds up nothing else.
"""

from typing import Annotated

from msgspec import Meta, Struct, msgpack

from gridmill.link.results import Explanation
from gridmill.model import limits
from gridmill.model.attempt import Attempt, Key, Line, Piece, Refusal, Report, Terms

PIECE_BYTES = 128 * 1024

_Bounded = Meta(max_length=limits.ATTEMPTS_PER_REQUEST)
_Keys = Annotated[list[Key], _Bounded]


class _Message(Struct, frozen=True, gc=False, tag=True):
    pass


class Hello(_Message, frozen=True):
    """Precedes each request. It tells apart the brokers on the hosts of a site's own servers."""

    broker: Line


class Describe(_Message, frozen=True):
    pass


class Submit(_Message, frozen=True):
    """Answered with any number of `Need`, and then `Submitted`."""

    attempts: Annotated[list[Attempt], _Bounded]
    is_repeat: bool = False
    """An earlier request with these may yet arrive. So a refusal has to hold for that one too."""


class Content(_Message, frozen=True):
    """The next part of a file that is needed. One with no data ends that file."""

    data: bytes


class Follow(_Message, frozen=True):
    """Answered with `News` of all attempts, `Done`, and then `News` of those that change."""


class Cancel(_Message, frozen=True):
    keys: _Keys


class Fetch(_Message, frozen=True):
    """Answered with any number of `Pieces`, and then `Done`."""

    keys: _Keys


class Release(_Message, frozen=True):
    keys: _Keys


class Why(_Message, frozen=True):
    key: Key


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
