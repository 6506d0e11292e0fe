"""The sockets that are for the installation's own daemons."""

import asyncio
from collections.abc import Callable

from gridmill.link.dial import peer_of
from gridmill.server.access import Access


class PrivateDoor(asyncio.Protocol):
    """Hands a connection on if it is an installer's, whatever has become of the socket's mode."""

    def __init__(self, access: Access, protocol: Callable[[], asyncio.Protocol]) -> None:
        self._access = access
        self._protocol = protocol

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        _, uid = peer_of(transport.get_extra_info("socket"))
        if uid in self._access.installers:
            transport.set_protocol(protocol := self._protocol())
            protocol.connection_made(transport)
        else:
            transport.close()
