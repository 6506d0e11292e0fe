"""What a host that has joined remembers of its cluster."""

import msgspec
from msgspec import Struct

from gridmill.link.durable import write_durably
from gridmill.link.home import Home
from gridmill.link.reserve import make_room
from gridmill.model.errors import SetupError


class Membership(Struct, frozen=True):
    """Stored as JSON. A new field needs a default."""

    server_key: str
    addresses: list[str]
    """Of the server and its standbys, as they give them."""
    epoch: int = 0
    """The highest that a server has shown. One with a lower epoch has been replaced."""


def load(home: Home) -> Membership | None:
    try:
        return msgspec.json.decode(home.membership.read_bytes(), type=Membership)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise SetupError(
            f"{home.membership} is damaged ({error}); remove it, and join again"
        ) from None


def leave(home: Home) -> None:
    """A key that has been revoked is never used again."""
    home.membership.unlink(missing_ok=True)
    home.host_key.unlink(missing_ok=True)


def save(home: Home, membership: Membership) -> None:
    make_room(home)
    write_durably(home.membership, msgspec.json.encode(membership))
