"""The broker's process: its lock, its socket, and its parts put together."""

import asyncio
import gc
import logging
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from gridmill.broker import limits
from gridmill.broker.engine import Engine, give_way
from gridmill.broker.liaisons import Liaisons
from gridmill.broker.requests import Requests
from gridmill.broker.sites import Sites
from gridmill.broker.store import open_store
from gridmill.link.home import Home
from gridmill.link.locks import take_lock
from gridmill.link.process import wait_until
from gridmill.link.reserve import make_room
from gridmill.link.sockets import BACKLOG, listen_at
from gridmill.link.stopping import cancel_on
from gridmill.model.errors import SetupError
from gridmill.model.offer import Offer
from gridmill.server.access import Access
from gridmill.server.private import PrivateDoor
from gridmill.server.store.database import StoreError

_HANDOVER_SECONDS = 30.0
"""The broker of the last server may not yet have noticed that it is gone."""
_TICK_SECONDS = 0.5
_SWEEP_SECONDS = 600.0
_YOUNG_OBJECTS = 20_000

log = logging.getLogger(__name__)


def serve(home: Home, lifeline: socket.socket, ldif: Callable[[Offer], str]) -> None:
    """Run until SIGTERM, or until the server's end of the lifeline is closed."""
    if not wait_until(lambda: take_lock(home.broker_lock), _HANDOVER_SECONDS):
        raise SetupError(f"another broker is running in {home.path}")
    gc.set_threshold(_YOUNG_OBJECTS)
    make_room(home)
    store = open_store(home.broker_database)
    with closing(store.database), suppress(asyncio.CancelledError):
        asyncio.run(_run(home, lifeline, Engine(store, ldif)))
    log.info("stopped")


async def _run(home: Home, lifeline: socket.socket, engine: Engine) -> None:
    gc.freeze()
    loop, stop = asyncio.get_running_loop(), cancel_on(signal.SIGTERM)
    loop.add_reader(lifeline, lambda: (loop.remove_reader(lifeline), stop()))
    with closing(Sites(home, engine.store.identity)) as sites:
        async with asyncio.TaskGroup() as tasks:
            liaisons = Liaisons(engine, sites, tasks)
            liaisons.update()
            access = Access(os.geteuid(), for_all_users=False)
            door = partial(PrivateDoor, access, Requests(engine, liaisons).protocol)
            await loop.create_unix_server(door, sock=listen_at(home.broker_socket), backlog=BACKLOG)
            for work in (liaisons.dispatch(), _keep_time(engine, liaisons), _sweep(engine)):
                tasks.create_task(work)
            with suppress(ConnectionError):
                lifeline.send(b"!")
            log.info("serving %s, with %d jobs", home.path, len(engine.ledger.jobs))


async def _keep_time(engine: Engine, liaisons: Liaisons) -> None:
    trouble = ""
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        liaisons.update()
        try:
            with engine.changing():
                engine.dispatcher.tick()
        except StoreError as error:
            if trouble != str(error):
                log.error("no job can move until the state can be written: %s", error)
            trouble = str(error)
        else:
            trouble = ""


async def _sweep(engine: Engine) -> None:
    while True:
        with suppress(StoreError):
            await engine.forget(time.time() - limits.KEPT_JOB_SECONDS)
            while unneeded := engine.inputs.unneeded(time.time()):
                engine.inputs.drop(unneeded)
                await give_way()
        await asyncio.sleep(_SWEEP_SECONDS)
