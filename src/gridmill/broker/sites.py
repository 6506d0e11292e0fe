"""The sites that a broker can use."""

import asyncio
from typing import TYPE_CHECKING

from gridmill.broker.site import Site
from gridmill.link.exchange import Connection
from gridmill.link.home import Home
from gridmill.link.sockets import connect_to

if TYPE_CHECKING:
    from gridmill.broker.pairings import Link


class Sites:
    def __init__(self, home: Home, identity: str = "") -> None:
        """By `identity` its own site tells it from the brokers of standbys."""
        self._home = home
        self._sites = {"": Site("", self._connect_locally, identity)}
        self._links: dict[str, Link] = {}
        self._version: tuple[int, int] | None = None

    def current(self) -> dict[str, Site]:
        """Return them by name: the broker's own under "", and those paired with it at this moment.

        It costs one `stat`. A site stays the same object until it is unpaired or paired anew.
        """
        try:
            found = self._home.pairings.stat()
        except FileNotFoundError:
            return self._sites
        if (version := (found.st_ino, found.st_ctime_ns)) != self._version:
            self._reload()
            self._version = version
        return self._sites

    def close(self) -> None:
        """Drop the links to paired sites."""
        for link in self._links.values():
            link.close()

    def _reload(self) -> None:
        from gridmill.broker import pairings  # A broker with no other site needs no network.

        paired, sites = pairings.load(self._home), dict(self._sites)
        for name, link in list(self._links.items()):
            if paired.get(name) != link.pairing:
                link.close()
                del self._links[name], sites[name]
        for name in paired.keys() - sites.keys():
            self._links[name] = pairings.Link(paired[name])
            sites[name] = Site(name, self._links[name].connect)
        self._sites = sites

    async def _connect_locally(self) -> Connection:
        connection = connect_to(self._home.site_socket)
        if connection is None:
            raise ConnectionRefusedError("the server is not running")
        return await asyncio.open_unix_connection(sock=connection)
