"""The installation's own broker: keeping its process running, and passing users' requests to it.

It is started when it is first needed, and from then on with every server. It ends when its server
does, since the two hold the ends of one socket pair. So an upgrade or a takeover needs no rule.
"""

import asyncio
import logging
import socket
from contextlib import closing

from msgspec import msgpack

from gridmill.link import api, dial
from gridmill.link.broker import Relayed, read_frame
from gridmill.link.home import Home
from gridmill.link.logs import last_words
from gridmill.link.process import spawn_daemon
from gridmill.link.results import BrokerProcess
from gridmill.link.sockets import connect_to
from gridmill.link.threads import in_thread
from gridmill.model.errors import Fault, RefusedError
from gridmill.server.connection import Connection
from gridmill.server.session import Session

_MODULE = "gridmill.cli.brokerdaemon"
_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10.0

log = logging.getLogger(__name__)


class BrokerLink:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._pid: int | None = None
        self._trouble = ""
        self._has_tried = asyncio.Event()
        self._keeper = asyncio.create_task(self._keep()) if home.broker_database.exists() else None

    def process(self) -> BrokerProcess | None:
        return None if self._pid is None else BrokerProcess(self._pid)

    async def relay(self, client: Connection, session: Session, request: api.ToBroker) -> None:
        """Raise `ConnectionError` if the broker dies meanwhile, so that the client tries again."""
        site = session.latest_site
        sources = site.settings.grid_sources
        if not (request.starts_it or self._keeper or sources or self._home.pairings.exists()):
            return
        standing = session.services.access.standing(session.caller, site)
        relayed = Relayed(standing, session.request_id, request.request, sources)
        await client.in_time(self._exchange(client, msgpack.encode(relayed)), None)

    def close(self) -> None:
        if self._keeper:
            self._keeper.cancel()

    async def _exchange(self, client: Connection, message: bytes) -> None:
        self._keeper = self._keeper or asyncio.create_task(self._keep())
        await self._has_tried.wait()
        if self._trouble:
            raise RefusedError(Fault.SYSTEM, f"the broker did not start: {self._trouble}")
        if (connection := connect_to(self._home.broker_socket)) is None:
            raise ConnectionResetError
        reader, writer = await asyncio.open_unix_connection(sock=connection)
        with closing(writer):
            writer.write(dial.frame(dial.CALL, message))
            while True:
                kind, body = await read_frame(reader)
                if kind == dial.REFUSAL:
                    raise RefusedError(*msgpack.decode(body, type=tuple[Fault, str]))
                if kind == dial.EXIT:
                    return
                client.write(dial.frame(kind, body))
                await client.drain()

    async def _keep(self) -> None:
        pause_seconds = _PAUSE_SECONDS
        while True:
            try:
                await self._run()
            except OSError as error:
                self._trouble = str(error)
            log.warning("the broker has stopped: %s", self._trouble or "see its log")
            if self._trouble:
                self._has_tried.set()
            pause_seconds = 2 * pause_seconds if self._trouble else _PAUSE_SECONDS
            await asyncio.sleep(pause_seconds := min(pause_seconds, _LONGEST_PAUSE_SECONDS))

    async def _run(self) -> None:
        """Return once it has ended, with `_trouble` set if it never got ready."""
        self._trouble, log_path = "", self._home.state / "broker.log"
        self._has_tried.clear()
        ours, theirs = socket.socketpair()
        receive = asyncio.get_running_loop().sock_recv
        with ours:
            with theirs:
                lifeline = theirs.fileno()
                process = spawn_daemon(_MODULE, [str(lifeline)], self._home, log_path, [lifeline])
            ours.setblocking(False)
            self._pid = process.pid
            if is_ready := await receive(ours, 1):
                self._has_tried.set()
                await receive(ours, 1)
                self._has_tried.clear()
            self._pid = None
        if await in_thread(process.wait) >= 0 and not is_ready:
            self._trouble = last_words(log_path)
