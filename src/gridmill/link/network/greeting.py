"""The first frame each way on a link, and the two proofs by which a new host is admitted.

CURVE has by then proved both sides' keys. `Heading` and `Refusal` must stay as they are in every
version, so that any two can tell each other that they do not match.
"""

import base64
import os
import struct
from typing import NamedTuple, Self

from msgspec import Struct, msgpack
from zmq.utils import z85

from gridmill import __version__
from gridmill.link import dial
from gridmill.link.node import NODE_PROTOCOL
from gridmill.model.errors import SetupError
from gridmill.model.text import quoted

PROTOCOL = f"1.{NODE_PROTOCOL}.{dial.PROTOCOL[0]}"
"""Of the link itself, and of the nodes and clients whose streams it carries."""

_TOKEN_PREFIX = "gridmill-"
_TOKEN = struct.Struct("32s16s")


class Heading(Struct, frozen=True, kw_only=True):
    protocol: str = PROTOCOL
    version: str = __version__


class Greeting(Heading, frozen=True, kw_only=True):
    name: str
    boot_id: str = ""
    """Tells apart two machines that were made from one image, key and all."""
    is_passing: bool = False
    """It only asks to join, or whether it has: the link that its daemon may have is to stay."""
    token: bytes = b""
    credential: bytes = b""
    """Of a host that is joining: a token's secret, or root's credential for `admission`."""
    uses_munge: bool = False
    submit_only: bool = False
    own_key: str = ""
    address: str = ""
    """Of a standby, which connects with the server's key: its host's key, and where it listens."""
    is_broker: bool = False
    """It is another site's broker, which has the name that its token was made for."""


class Welcome(Struct, frozen=True, tag=True):
    name: str
    """The host's name, which may be fuller than the one that it gave."""
    epoch: int
    addresses: list[str]
    uses_munge: bool
    nonce: bytes


class Refusal(Struct, frozen=True, tag=True):
    reason: str
    is_stranger: bool = False
    """The host's key is not, or no longer, one of the cluster's. Trying again will not help."""


HEADING = msgpack.Decoder(Heading)
GREETING = msgpack.Decoder(Greeting)
ANSWER: msgpack.Decoder[Welcome | Refusal] = msgpack.Decoder(Welcome | Refusal)


def mismatch(theirs: Heading) -> str:
    """Return why the server cannot work with a host's version, if it cannot."""
    if theirs.protocol == PROTOCOL and theirs.version.split(".")[:2] == __version__.split(".")[:2]:
        return ""
    return (
        f"it runs gridmill {quoted(theirs.version)} (protocol {quoted(theirs.protocol)}), and the "
        f"server '{__version__}' (protocol '{PROTOCOL}'); install the same version on both"
    )


def challenge(server_key: str, nonce: bytes, stream: int) -> bytes:
    """Return what binds a client's credentials to one server and one connection."""
    return b"%b %b %d" % (server_key.encode(), nonce.hex().encode(), stream)


def admission(server_key: str, host_key: str) -> bytes:
    """Return what root's credential says, to have one server admit one host."""
    return f"gridmill admit {server_key} {host_key}".encode()


class Token(NamedTuple):
    """The server's key proves the server to a new host, and the secret the host to the server."""

    server_key: str
    secret: bytes

    @classmethod
    def new(cls, server_key: str) -> Self:
        return cls(server_key, os.urandom(16))

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            packed = base64.urlsafe_b64decode(text.strip().removeprefix(_TOKEN_PREFIX))
            server_key, secret = _TOKEN.unpack(packed)
        except (ValueError, struct.error):
            raise SetupError("that is not a token as `gridmill token` prints it") from None
        return cls(z85.encode(server_key).decode(), secret)

    def __str__(self) -> str:
        packed = _TOKEN.pack(z85.decode(self.server_key), self.secret)
        return _TOKEN_PREFIX + base64.urlsafe_b64encode(packed).decode()
