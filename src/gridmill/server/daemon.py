"""The server process: its lock, its sockets, and its parts put together."""

import asyncio
import gc
import logging
import os
import resource
import signal
from contextlib import closing

from gridmill.link.home import Home, listen_at, lock_holder, take_lock
from gridmill.link.locate import host_name
from gridmill.model.errors import SetupError
from gridmill.model.site import new_site
from gridmill.server.access import Access
from gridmill.server.accounting import AccountingLog
from gridmill.server.accounts import Accounts
from gridmill.server.calls import Calls
from gridmill.server.clients import Clients
from gridmill.server.dialect import Dialects
from gridmill.server.engine import Engine
from gridmill.server.housekeeping import keep_house
from gridmill.server.nodelink import NodeLink, NodeLinks
from gridmill.server.programs import Programs
from gridmill.server.recorder import Recorder
from gridmill.server.session import Services
from gridmill.server.store import Store
from gridmill.server.store.sqlite import open_file

_BACKLOG = 4096
_YOUNG_OBJECTS = 5_000
"""Jobs hold no cycles, so the collector can leave them alone for much longer than usual."""

log = logging.getLogger(__name__)


def serve(home: Home, dialects: Dialects) -> None:
    """Run until SIGTERM."""
    if not take_lock(home.server_lock):
        holder = lock_holder(home.server_lock)
        raise SetupError(f"a server (pid {holder}) is already running in {home.path}")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.set_threshold(_YOUNG_OBJECTS)
    with closing(open_file(home.database, new_site(host_name()))) as store:
        asyncio.run(_serve(home, store, dialects))


async def _serve(home: Home, store: Store, dialects: Dialects) -> None:
    loop = asyncio.get_running_loop()
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)

    access, programs = Access(os.geteuid()), Programs()
    accounting = AccountingLog(home.accounting, store)
    engine = Engine(store, Recorder(accounting, programs, dialects.accounting_line, dialects.mail))
    gc.freeze()
    engine.nodes = links = NodeLinks(engine, access, dialects)
    services = Services(engine, access, Accounts(), programs)
    clients = Clients(services, dialects, Calls(dialects, links.agent_pid))
    housekeeping = asyncio.create_task(keep_house(engine, accounting))

    for_nodes = await loop.create_unix_server(
        lambda: NodeLink(links), sock=listen_at(home.node_socket), backlog=_BACKLOG
    )
    listener = listen_at(home.socket, 0o666 if os.geteuid() == 0 else 0o600)
    for_clients = await asyncio.start_unix_server(clients.serve, sock=listener, backlog=_BACKLOG)
    log.info("serving %s as %s", home.path, engine.cluster.site.name)
    await stopping.wait()

    # Without its socket, clients know that the server was stopped and did not crash.
    home.socket.unlink(missing_ok=True)
    for_clients.close()
    for_nodes.close()
    engine.flush()
    links.start_afresh()
    housekeeping.cancel()
    accounting.checkpoint()
    log.info("stopped")
