"""The server's end of its connections to node agents."""

import asyncio
import logging
from typing import cast

from gridmill.link.dial import peer_of
from gridmill.link.frames import ProtocolError, Unpacker, pack
from gridmill.link.node import (
    NODE_PROTOCOL,
    REPORTS,
    Ended,
    Hello,
    Measured,
    Order,
    Payload,
    Rejected,
    Report,
    Start,
    Started,
)
from gridmill.model.job import Job
from gridmill.server.access import Access
from gridmill.server.core import runs
from gridmill.server.core.cluster import Effect, run_id
from gridmill.server.core.control import kill_delay
from gridmill.server.dialect import Dialects
from gridmill.server.engine import Engine

log = logging.getLogger(__name__)


class NodeLinks:
    def __init__(self, engine: Engine, access: Access, dialects: Dialects) -> None:
        self.engine = engine
        self.access = access
        self.dialects = dialects
        self.named: dict[str, NodeLink] = {}
        """The connection on which each node last said hello."""
        self.open: set[NodeLink] = set()

    def deliver(self, effects: list[Effect]) -> None:
        frames: dict[NodeLink, list[bytes]] = {}
        for node, message in effects:
            if link := self.named.get(node):
                if isinstance(message, Rejected):
                    link.reject(message.reason)
                    continue
                frames.setdefault(link, []).extend(map(pack, link.orders_for(message)))
        for link, batch in frames.items():
            link.transport.write(b"".join(batch))

    def agent_pid(self, node: str) -> int | None:
        return self.named[node].pid if node in self.named else None

    def start_afresh(self) -> None:
        for link in list(self.open):
            link.hang_up()


class NodeLink(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, links: NodeLinks) -> None:
        self.pid = 0
        self._links = links
        self._engine = links.engine
        self._name = ""
        self._unpacker = Unpacker(REPORTS)
        self._payload_digest = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.pid, uid = peer_of(transport.get_extra_info("socket"))
        self._links.open.add(self)
        if not self._links.access.admits_node(uid):
            self.hang_up()

    def connection_lost(self, exc: Exception | None) -> None:
        self.hang_up()

    def hang_up(self) -> None:
        """Drop the node. Effects that are still to come must not reach its next connection."""
        self._links.open.discard(self)
        if self._links.named.get(self._name) is self:
            log.info("node %s has gone", self._name)
            del self._links.named[self._name]
            runs.on_disconnect(self._engine.cluster, self._name)
        self.transport.close()

    def data_received(self, data: bytes) -> None:
        try:
            for report in self._unpacker.feed(data):
                # While nothing can be committed, the node keeps its news, and tells it again.
                if self in self._links.open and not self._engine.trouble:
                    self._on_report(report)
        except ProtocolError as error:
            self.reject(f"it speaks another version of gridmill ({error})")

    def orders_for(self, message: Order | Job) -> list[Order]:
        if not isinstance(message, Job):
            return [message]
        job, cluster = message, self._engine.cluster
        details = self._engine.details(job.details)
        orders: list[Order] = []
        if job.details != self._payload_digest:
            self._payload_digest = job.details
            payload = Payload(
                self._engine.blob(details.script),
                self._engine.environment(details),
                details.arguments,
                details.shell,
                details.start_folder,
                details.umask,
            )
            orders.append(payload)
        start = Start(
            run_id(job),
            job.owner,
            self._links.dialects.layouts[job.spec.dialect](job, details, cluster.site.name),
            login_shell=cluster.site.settings.login_shell,
            append=job.run_count > 1,
            walltime_seconds=job.request.walltime_seconds,
            grace_seconds=kill_delay(cluster, job),
            overtime_seconds=cluster.site.kill_delay(job.spec.queue),
        )
        return [*orders, start]

    def _on_report(self, report: Report) -> None:
        if self._name and self._name not in self._engine.cluster.loads:
            return  # It has just been deleted, and is about to be told so.
        match report:
            case Hello() if not self._name:
                self._on_hello(report)
            case Ended() if self._name:
                runs.on_ended(self._engine.edit(), self._name, report)
            case Started() if self._name:
                runs.on_started(self._engine.cluster, self._name, report)
            case Measured() if self._name:
                runs.on_measured(self._engine.cluster, self._name, report)
            case _:
                raise ProtocolError(f"unexpected {type(report).__name__}")

    def _on_hello(self, hello: Hello) -> None:
        if hello.protocol != NODE_PROTOCOL:
            raise ProtocolError(f"protocol {hello.protocol}, not {NODE_PROTOCOL}")
        if earlier := self._links.named.get(hello.name):
            earlier.hang_up()
        self._engine.flush()
        if self._engine.trouble:
            return
        log.info("node %s has come, with %d runs", hello.name, len(hello.runs))
        self._name = hello.name
        self._links.named[hello.name] = self
        runs.on_hello(self._engine.edit(), hello)

    def reject(self, reason: str) -> None:
        log.warning("rejecting a node: %s", reason)
        self.transport.write(pack(Rejected(reason)))
        self.hang_up()
