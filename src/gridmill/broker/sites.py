"""The sites that a broker can use."""

import asyncio
import os

from gridmill.broker.site import Site
from gridmill.link.home import Home, connect_to, write_durably


class Sites:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._own = Site("", self._connect_locally, _identity(home))

    def current(self) -> dict[str, Site]:
        """Return them by name: the broker's own under "", and those paired with it at this moment.

        It costs one `stat`. A site stays the same object for as long as it is paired.
        """
        return {"": self._own}

    def close(self) -> None:
        """Drop the links to paired sites."""

    async def _connect_locally(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        connection = connect_to(self._home.site_socket)
        if connection is None:
            raise ConnectionRefusedError("the server is not running")
        return await asyncio.open_unix_connection(sock=connection)


def _identity(home: Home) -> str:
    if not home.broker_identity.exists():
        write_durably(home.broker_identity, os.urandom(8).hex().encode())
    return home.broker_identity.read_text()
