"""Waiting to become the active server, and meanwhile being a gateway to the one that is."""

import asyncio
import logging
import os
import sys
from typing import NoReturn

from gridmill.link.home import Home
from gridmill.link.locks import readiness, take_lock
from gridmill.link.network.gateway import Follower, Gateway
from gridmill.link.network.greeting import Greeting
from gridmill.link.network.membership import Membership
from gridmill.link.network.wire import host_key, public_key
from gridmill.link.process import boot_id
from gridmill.link.systemd import announce_started
from gridmill.link.threads import in_thread
from gridmill.model.site import Site, new_site
from gridmill.server.role import Role
from gridmill.server.store import Store, StoreError
from gridmill.server.store.postgres import Election

_POLL_SECONDS = 0.2
_POLLS_PER_LOOK = 5

log = logging.getLogger(__name__)


async def stand_by(home: Home, role: Role) -> Store:
    """Return the store once this server holds the database's lock."""
    standby, election = _Standby(home, role), Election(role.database, _start_anew)
    try:
        while True:
            try:
                for poll in range(_POLLS_PER_LOOK):
                    if store := await in_thread(lambda: election.win(new_site(role.name))):
                        return store
                    if not poll and not standby.gateway.is_linked:
                        await standby.follow(await in_thread(election.site))
                    await asyncio.sleep(_POLL_SECONDS)
            except StoreError as error:
                await standby.explain(f"the server cannot reach its database: {error}")
                await asyncio.sleep(_POLL_SECONDS * _POLLS_PER_LOOK)
    finally:
        await standby.stop()


def _start_anew(reason: str) -> NoReturn:
    """Do as if killed and restarted: nothing more of the old process may reach anyone."""
    log.error("no longer the active server: %s", reason)
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


class _Standby:
    def __init__(self, home: Home, role: Role) -> None:
        self.gateway = Gateway(home)
        self._home = home
        self._role = role
        self._door: asyncio.Server | None = None
        self._following: asyncio.Task[None] | None = None
        self._known: tuple[str, list[str]] | None = None
        self._ready: int | None = None

    async def explain(self, trouble: str) -> None:
        if trouble != self.gateway.trouble:
            log.warning("%s", trouble)
        self.gateway.trouble = trouble
        self._door = self._door or await self.gateway.listen(self._role.socket_mode)
        announce_started()

    async def follow(self, site: Site | None) -> None:
        await self.explain("this server stands by, and has no link to the active one")
        self._ready = self._ready or take_lock(readiness(self._home.server_lock))
        if site is None or not site.trust.secret_key:
            return
        own, secret_key = self._role.advertised, site.trust.secret_key
        addresses = [each for each in site.trust.addresses if each != own]
        if self._known != (secret_key, addresses) or not self._following or self._following.done():
            self._known = (secret_key, addresses)
            await self._stop_following()
            hail = Greeting(
                name=self._role.name,
                boot_id=boot_id(),
                own_key=public_key(host_key(self._home)),
                address=own,
            )
            follower = Follower(secret_key, hail, Membership(public_key(secret_key), addresses))
            self._following = asyncio.create_task(self.gateway.follow(follower))

    async def stop(self) -> None:
        await self._stop_following()
        if self._door:
            self._door.close()
        if self._ready:
            os.close(self._ready)

    async def _stop_following(self) -> None:
        following, self._following = self._following, None
        if following:
            following.cancel()
            await asyncio.gather(following, return_exceptions=True)
