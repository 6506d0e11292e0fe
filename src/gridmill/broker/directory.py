"""The CEs that are known only from the server's `grid_sources`: listed, and never submitted to.

They cannot change where a job goes. So they are kept apart from the market, whose matches they
would slow down, and are read in a thread when someone asks about them.
"""

import asyncio
import time
from functools import cached_property, partial

from gridmill import grid
from gridmill.grid.glue.sources import pieces_of
from gridmill.link.threads import in_thread

_FRESH_SECONDS = 120.0
"""As often as a BDII updates itself."""


class Listing:
    """What the sources said at one moment. Making one, or its snapshot, can take seconds."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.texts: dict[str, str] = {}
        self.troubles: list[str] = []
        for name in names:
            try:
                source = grid.LdifFile(name) if name.startswith("/") else grid.LdapServer(name)
                self.texts[name] = "".join(pieces_of(source))
            except grid.SourceError as error:
                self.troubles.append(str(error))

    @cached_property
    def snapshot(self) -> grid.Snapshot:
        return grid.Snapshot(grid.LdifText(text, name) for name, text in self.texts.items())


class Directory:
    def __init__(self) -> None:
        self._latest: tuple[tuple[str, ...], float, asyncio.Future[Listing]] | None = None

    async def listing(self, names: tuple[str, ...]) -> Listing:
        latest = self._latest
        if latest is None or latest[0] != names or time.monotonic() - latest[1] > _FRESH_SECONDS:
            latest = self._latest = names, time.monotonic(), in_thread(partial(Listing, names))
        listing = await asyncio.shield(latest[2])
        if listing.troubles and latest is self._latest:
            self._latest = None
        return listing
