"""Standing in for the server on another host: its sockets here, and a link to whichever is active.

The sockets of the node exist only while there is a link, so that the agent waits as it does for
a local server. Clients are told why there is none, and try again.
"""

import asyncio
import logging
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from msgspec.structs import replace

from gridmill.link import dial
from gridmill.link.accounts import Accounts
from gridmill.link.address import Address
from gridmill.link.home import Home
from gridmill.link.network.greeting import Greeting, challenge
from gridmill.link.network.membership import Membership
from gridmill.link.network.streams import Purpose
from gridmill.link.network.uplink import Keys, LinkError, StrangerError, Uplink
from gridmill.link.sockets import BACKLOG, listen_at
from gridmill.link.splice import Forwarder
from gridmill.link.tasks import Tasks
from gridmill.model.errors import RefusedError
from gridmill.model.text import printable

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 1.0

log = logging.getLogger(__name__)


class Follower:
    """Finds the active server among those that a host knows, and never one that it has replaced."""

    def __init__(
        self,
        secret_key: str,
        greeting: Greeting,
        membership: Membership,
        given: Sequence[str] = (),
        save: Callable[[Membership], None] = lambda _: None,
    ) -> None:
        """`given` are addresses to try besides the servers' own, which may not work from here."""
        self.keys = Keys(secret_key, membership.server_key)
        self.troubles: dict[str, str] = {}
        """Why each address was of no use when it was last tried."""
        self._greeting = greeting
        self._membership = membership
        self._given = given
        self._save = save

    async def connect(self) -> Uplink:
        """Try every address, each at its own pace, until one welcomes us or calls us a stranger."""
        found: asyncio.Future[Uplink] = asyncio.get_running_loop().create_future()
        addresses = dict.fromkeys([*self._given, *self._membership.addresses])
        attempts = [asyncio.create_task(self._keep_trying(each, found)) for each in addresses]
        try:
            return await found
        finally:
            for attempt in attempts:
                attempt.cancel()

    async def _keep_trying(self, address: str, found: asyncio.Future[Uplink]) -> None:
        pause_seconds = _FIRST_PAUSE_SECONDS
        while not found.done():
            try:
                uplink = await Uplink.dial(Address.parse(address), self.keys, self._greeting)
                if found.done():
                    uplink.close("")
                else:
                    found.set_result(self._accepted(uplink))
            except StrangerError as error:
                if not found.done():
                    found.set_exception(error)
            except LinkError as error:
                if self.troubles.get(address) != str(error):
                    log.info("%s", printable(str(error)))
                self.troubles[address] = str(error)
                await asyncio.sleep(pause_seconds * random.uniform(0.5, 1))
                pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)

    def _accepted(self, uplink: Uplink) -> Uplink:
        welcome = uplink.welcome
        try:
            if welcome.epoch < self._membership.epoch:
                raise LinkError(f"the server at {uplink.address} has been replaced by another")
            self._remember(uplink)
        except (LinkError, OSError) as error:
            uplink.close("")
            raise LinkError(str(error)) from None
        uplink.on_servers = partial(self._on_servers, uplink)
        self.troubles.clear()
        return uplink

    def _on_servers(self, uplink: Uplink) -> None:
        try:
            self._remember(uplink)
        except OSError as error:
            uplink.close(str(error))

    def _remember(self, uplink: Uplink) -> None:
        addresses = uplink.servers or uplink.welcome.addresses
        membership = replace(self._membership, addresses=addresses, epoch=uplink.welcome.epoch)
        if membership != self._membership:
            self._save(membership)
            self._membership = membership


class Gateway:
    def __init__(self, home: Home) -> None:
        self.trouble = "looking for the server"
        """What clients are told while there is no link, unless the follower knows better."""
        self._home = home
        self._accounts = Accounts()
        self._follower: Follower | None = None
        self._uplink: Uplink | None = None
        self._tasks = Tasks()

    @property
    def is_linked(self) -> bool:
        return self._uplink is not None

    async def listen(self, socket_mode: int) -> asyncio.Server:
        """Open the clients' socket."""
        return await asyncio.get_running_loop().create_unix_server(
            lambda: _Arrival(self._on_client),
            sock=listen_at(self._home.socket, socket_mode),
            backlog=BACKLOG,
        )

    async def follow(self, follower: Follower) -> None:
        """Keep a link until cancelled, or raise `StrangerError`."""
        self._follower, loop = follower, asyncio.get_running_loop()
        paths = {Purpose.FILES: self._home.files_socket, Purpose.NODE: self._home.node_socket}
        while True:
            self._uplink = uplink = await follower.connect()
            log.info("linked to the server at %s", uplink.address)
            doors = []
            try:
                for purpose, path in paths.items():
                    arrival = partial(
                        _Arrival, partial(_Arrival.carry, uplink=uplink, purpose=purpose)
                    )
                    doors.append(await loop.create_unix_server(arrival, sock=listen_at(path)))
                self.trouble = await uplink.lost
            except OSError as error:
                self.trouble = str(error)
                await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
            finally:
                self._uplink = None
                for door in doors:
                    door.close()
                uplink.close("")
            log.warning("%s", printable(self.trouble))

    def _on_client(self, client: "_Arrival") -> None:
        self._tasks.start(self._carry_client(client))

    async def _carry_client(self, client: "_Arrival") -> None:
        _, uid = dial.peer_of(client.transport.get_extra_info("socket"))
        try:
            account = await self._accounts.of(uid)
        except RefusedError as error:
            client.turn_away(str(error))
            return
        follower, uplink = self._follower, self._uplink
        if not (follower and uplink):
            troubles = follower.troubles.values() if follower else ()
            client.turn_away("; ".join(troubles) or self.trouble)
            return
        number = client.carry(uplink, Purpose.CLIENT, uid, account.owner.name if account else "")
        if number and uplink.welcome.uses_munge:
            asked = challenge(follower.keys.server, uplink.welcome.nonce, number)
            client.transport.write(dial.frame(dial.CHALLENGE, asked))


class _Arrival(asyncio.Protocol):
    """A local connection, until it is joined to a stream."""

    transport: asyncio.Transport

    def __init__(self, on_arrival: Callable[["_Arrival"], object]) -> None:
        self._on_arrival = on_arrival
        self._early = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._on_arrival(self)

    def data_received(self, data: bytes) -> None:
        self._early += data
        self.transport.pause_reading()

    def carry(self, uplink: Uplink, purpose: Purpose, uid: int = 0, user: str = "") -> int:
        """Return the number of its stream, or 0 if either end has gone meanwhile."""
        if uplink.lost.done() or self.transport.is_closing():
            self.transport.close()
            return 0
        stream = uplink.streams.start(Forwarder(self.transport), purpose, uid, user)
        self.transport.set_protocol(Forwarder(stream))
        self.transport.resume_reading()
        stream.write(self._early)
        return stream.number

    def turn_away(self, reason: str) -> None:
        self.transport.write(dial.frame(dial.AWAY, printable(reason).encode()))
        self.transport.close()
