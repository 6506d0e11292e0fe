"""What a broker remembers of the sites that it is paired with, and its link to one of them."""

import asyncio

import msgspec
from msgspec import Struct

from gridmill.link.address import Address
from gridmill.link.durable import write_durably
from gridmill.link.exchange import Connection, connection_on
from gridmill.link.home import Home
from gridmill.link.network.greeting import Greeting
from gridmill.link.network.streams import Purpose
from gridmill.link.network.uplink import Keys, LinkError, RefusedHostError, Uplink
from gridmill.model.errors import SetupError


class Pairing(Struct, frozen=True):
    """Stored as JSON. A new field needs a default."""

    addresses: tuple[str, ...]
    """Of the site's server, and any standbys."""
    server_key: str
    secret_key: str
    """The broker's, which is another for each site."""

    async def dial(self, token: bytes = b"") -> Uplink:
        hail = Greeting(name="", is_broker=True, token=token)
        keys, troubles = Keys(self.secret_key, self.server_key), []
        for address in self.addresses:
            try:
                return await Uplink.dial(Address.parse(address), keys, hail)
            except RefusedHostError:
                raise
            except LinkError as error:
                troubles.append(str(error))
        raise LinkError("; ".join(troubles))


def load(home: Home) -> dict[str, Pairing]:
    try:
        return msgspec.json.decode(home.pairings.read_bytes(), type=dict[str, Pairing])
    except FileNotFoundError:
        return {}
    except msgspec.DecodeError as error:
        raise SetupError(f"{home.pairings} is damaged ({error})") from None


def save(home: Home, pairings: dict[str, Pairing]) -> None:
    write_durably(home.pairings, msgspec.json.encode(pairings))


class Link:
    """It is made when it is first needed, and again after it has broken."""

    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self._dialling: asyncio.Task[Uplink | LinkError] | None = None
        self._uplink: Uplink | None = None
        self._is_closed = False

    async def connect(self) -> Connection:
        if self._is_closed:
            raise ConnectionAbortedError("it is no longer paired")
        if self._dialling is None or (self._dialling.done() and not self._is_up):
            self._dialling = asyncio.create_task(self._dial())
        uplink = await asyncio.shield(self._dialling)
        if isinstance(uplink, LinkError):
            raise ConnectionError(str(uplink))
        if uplink.lost.done():
            raise ConnectionError(uplink.lost.result())
        return connection_on(uplink.streams.start(asyncio.Protocol(), Purpose.CLIENT))

    def close(self) -> None:
        self._is_closed = True
        if self._uplink:
            self._uplink.close("it is no longer paired")

    @property
    def _is_up(self) -> bool:
        return self._uplink is not None and not self._uplink.lost.done()

    async def _dial(self) -> Uplink | LinkError:
        """All who wait share one attempt, which goes on if they give up."""
        try:
            self._uplink = await self.pairing.dial()
        except LinkError as error:
            return error
        if self._is_closed:
            self.close()
        return self._uplink
