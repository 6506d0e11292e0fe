"""The server process: its lock, its sockets, and its parts put together."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, closing, suppress
from functools import partial

from msgspec.structs import replace

from gridmill.link.accounts import Accounts
from gridmill.link.descriptors import raise_file_limit
from gridmill.link.home import Home
from gridmill.link.locks import lock_holder, readiness, take_lock
from gridmill.link.reserve import KEPT_FOR_STARTS_BYTES, make_room
from gridmill.link.sockets import BACKLOG, listen_at
from gridmill.link.stopping import cancel_on
from gridmill.link.systemd import announce_started
from gridmill.model.errors import SetupError
from gridmill.model.site import new_site
from gridmill.server.access import Access
from gridmill.server.accounting import AccountingLog
from gridmill.server.brokerlink import BrokerLink
from gridmill.server.calls import Calls
from gridmill.server.clients import Clients
from gridmill.server.dialect import Dialects
from gridmill.server.engine import Engine
from gridmill.server.filelines import FileLine, FileLines
from gridmill.server.housekeeping import keep_house
from gridmill.server.nodelink import NodeLink, NodeLinks
from gridmill.server.private import PrivateDoor
from gridmill.server.programs import Programs, run_on_node
from gridmill.server.recorder import Recorder
from gridmill.server.role import Role
from gridmill.server.session import Services
from gridmill.server.store import Store
from gridmill.server.store.sqlite import open_file
from gridmill.server.turns import Turns

_YOUNG_OBJECTS = 5_000
"""Jobs hold no cycles, so the collector can leave them alone for much longer than usual."""

Delegate = Callable[[NodeLinks, Programs, Home, Role], Coroutine[None, None, None]]
"""Looks after the queues that run on an engine, for as long as the server runs."""

log = logging.getLogger(__name__)


def serve(home: Home, role: Role, dialects: Dialects, delegate: Delegate) -> None:
    """Run until SIGTERM."""
    lock = take_lock(home.server_lock)
    if lock is None:
        holder = lock_holder(home.server_lock)
        raise SetupError(f"a server (pid {holder}) is already running in {home.path}")
    os.set_inheritable(lock, True)  # A server that is deposed starts anew, and is never not there.
    make_room(home)
    raise_file_limit()
    gc.set_threshold(_YOUNG_OBJECTS)
    with suppress(asyncio.CancelledError):
        asyncio.run(_run(home, role, dialects, delegate))
    log.info("stopped")


async def _run(home: Home, role: Role, dialects: Dialects, delegate: Delegate) -> None:
    cancel_on(signal.SIGTERM, signal.SIGINT)
    with ExitStack() as stack:
        if role.database:
            from gridmill.server.standby import stand_by

            store = await stand_by(home, role)
        else:
            store = open_file(home.database, new_site(role.name))
        stack.enter_context(closing(store))
        links, programs = await _open(home, role, store, dialects, stack)
        stack.callback(asyncio.create_task(delegate(links, programs, home, role)).cancel)
        take_lock(readiness(home.server_lock))
        announce_started()
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            await programs.finish_mail()
            raise


async def _open(
    home: Home, role: Role, store: Store, dialects: Dialects, stack: ExitStack
) -> tuple[NodeLinks, Programs]:
    """Start serving, and leave on the stack what it takes to stop."""
    loop, programs = asyncio.get_running_loop(), Programs()
    accounting = AccountingLog(home.accounting, store)
    stack.callback(accounting.checkpoint)
    gc.disable()  # It would go over the jobs again and again while they are loaded.
    engine = Engine(store, Recorder(accounting, programs, dialects.accounting_line, dialects.mail))
    gc.freeze()
    gc.enable()
    engine.nodes = links = NodeLinks(engine, dialects, Accounts(), role.name)
    stack.callback(engine.stop)
    site = engine.cluster.site
    if (settings := dialects.revived(site.settings)) is not site.settings:
        engine.edit().configure(replace(site, settings=settings))

    lines = FileLines(links)
    if role.for_all_users and os.geteuid() != 0:
        programs.run = partial(run_on_node, links)
    access = Access(os.geteuid(), for_all_users=role.for_all_users)
    services = Services(
        engine,
        access,
        links.accounts,
        programs,
        role.name,
        lines.tasks,
        links.ask,
        Turns(engine),
        partial(make_room, home, KEPT_FOR_STARTS_BYTES),
    )
    broker = stack.enter_context(closing(BrokerLink(home)))
    clients = Clients(services, dialects, Calls(dialects, links.agent_pid, broker, home.path))
    stack.callback(asyncio.create_task(keep_house(engine, accounting)).cancel)
    if role.listen or role.database:
        from gridmill.server import network

        await network.take_office(engine, home, role)
        if role.listen:
            await network.listen(role, clients, links, lines, stack)

    file_line, node_link = partial(FileLine, lines, role.name), partial(NodeLink, links, role.name)
    for protocol, listener in (
        (partial(PrivateDoor, access, file_line), listen_at(home.files_socket)),
        (partial(PrivateDoor, access, node_link), listen_at(home.node_socket)),
        (partial(PrivateDoor, access, clients.broker_protocol), listen_at(home.site_socket)),
        (clients.protocol, listen_at(home.socket, role.socket_mode)),
    ):
        door = await loop.create_unix_server(protocol, sock=listener, backlog=BACKLOG)
        stack.callback(door.close)
    # Without its socket, clients know that the server was stopped and did not crash.
    stack.callback(home.socket.unlink, missing_ok=True)
    log.info("serving %s as %s", home.path, site.name)
    return links, programs
