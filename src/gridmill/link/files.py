"""What a job's node and a courier say to each other, through the server, about one file.

The node connects to the server's socket for files and says `Visit`. The server has a shepherd on
the file's host become the job's owner, connect too and say `Answer`. From then on it only passes
bytes. The courier is told by the server which file it is, so a node can reach no other.
"""

from math import inf

from msgspec import Struct, msgpack

from gridmill.link.node import Item, RunId

PROBE_PREFIX = b".gridmill-probe-"


class _Message(Struct, frozen=True, gc=False, tag=True):
    pass


class Visit(_Message, frozen=True):
    run: RunId
    item: Item


class Reach(_Message, frozen=True):
    """Instead of `Visit`: join me to this run's shepherd on a node, as `link.sessions` says."""

    run: RunId
    node: str


class Answer(_Message, frozen=True):
    ticket: bytes


class Met(_Message, frozen=True):
    """From the server to both."""


class Failed(_Message, frozen=True):
    reason: str
    path: bytes | None = None
    """None if the host was not reached."""


class Prepare(_Message, frozen=True):
    """Create an output file, unless it turns out to be the very file that the node would write."""

    truncate_after_seconds: float = inf
    """Empty it, unless it has been written to this lately."""
    probe: bytes = b""
    below_probe: bytes = b""
    """The name of a file that the node has just made, and the output's path from there."""
    will_append: bool = False
    """Chunks follow `Prepared`, up to `End`."""
    earlier: tuple[int, int] | None = None
    """The offset and size of an attempt whose success the node may not have heard of."""


class Prepared(_Message, frozen=True):
    path: bytes
    size: int = 0
    is_shared: bool = False
    is_folder: bool = False
    digest: bytes = b""
    """Of what is where that attempt went."""


class Put(_Message, frozen=True):
    """After `Prepared`: write the entries that follow at the path or, as a folder, `into` it."""

    into: bool


class Entry(_Message, frozen=True):
    """A staged file, whose chunks follow, or a folder."""

    path: bytes
    mode: int
    modified_ns: int
    is_one_of_several: bool


class Chunk(_Message, frozen=True):
    data: bytes


class Remarks(_Message, frozen=True):
    """Among the files of an output sandbox: why the job's script gave up, and what is left out."""

    failure: str = ""
    shortfall: str = ""


class End(_Message, frozen=True):
    """That was all; or, in reply, all of it is on disk."""


_First = Visit | Reach | Answer
Message = _First | Met | Failed | Prepare | Prepared | Put | Entry | Chunk | Remarks | End
MESSAGES: msgpack.Decoder[Message] = msgpack.Decoder(Message)
