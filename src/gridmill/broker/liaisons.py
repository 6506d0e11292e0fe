"""A liaison for each site that is paired, and the loop that gives them jobs."""

import asyncio
import time
from contextlib import suppress

from gridmill.broker.engine import Engine, give_way
from gridmill.broker.liaison import Liaison
from gridmill.broker.site import Site
from gridmill.broker.sites import Sites
from gridmill.server.store.database import StoreError

_TURN_SECONDS = 0.005
_GATHERING_SECONDS = 0.05
"""While more jobs are being matched, those that have been wait this long to travel together."""


class Liaisons:
    def __init__(self, engine: Engine, sites: Sites, tasks: asyncio.TaskGroup) -> None:
        self._engine = engine
        self._sites = sites
        self._tasks = tasks
        self._running: dict[str, tuple[Liaison, asyncio.Task[None]]] = {}

    def site(self, name: str) -> Site:
        return self._running[name][0].site

    def update(self) -> None:
        """Follow the pairings. A site that is paired anew under its old name keeps its jobs."""
        sites, dispatcher = self._sites.current(), self._engine.dispatcher
        for name, (liaison, task) in list(self._running.items()):
            if sites.get(name) is not liaison.site:
                del self._running[name]
                task.cancel()
        for name in sorted(sites.keys() - self._running.keys()):
            dispatcher.withdraw(name, f"{name or 'this site'}: it has not answered yet")
            liaison = Liaison(self._engine, sites[name])
            self._running[name] = liaison, self._tasks.create_task(liaison.run())
        with suppress(StoreError), self._engine.changing():
            for name in (dispatcher.lanes.keys() | dispatcher.attempts.keys()) - sites.keys():
                dispatcher.withdraw(name, None)

    async def refresh(self) -> None:
        """Return once the market is as the sites are now, as far as they answer promptly."""
        self.update()
        await asyncio.gather(*(liaison.refresh() for liaison, _ in self._running.values()))

    async def dispatch(self) -> None:
        engine, sent_at = self._engine, 0.0
        await self.refresh()
        while True:
            await engine.stirred.wait()
            is_busy, turn_ends_at = True, time.monotonic() + _TURN_SECONDS
            with suppress(StoreError), engine.changing():
                while is_busy and time.monotonic() < turn_ends_at:
                    is_busy = engine.dispatcher.step()
                has_much_to_store = is_busy and bool(engine.ledger.changed)
            if not is_busy:
                engine.stirred.clear()
            if not is_busy or time.monotonic() - sent_at >= _GATHERING_SECONDS:
                sent_at = time.monotonic()
                for liaison, _ in self._running.values():
                    liaison.send()
            await (give_way() if has_much_to_store else asyncio.sleep(0))
