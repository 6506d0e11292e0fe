"""The server's end of its connections to node agents, on its own host or through a link."""

import asyncio
import logging
import os
from contextlib import suppress
from typing import Any, cast

from msgspec.structs import replace

from gridmill.link.accounts import Accounts
from gridmill.link.frames import ProtocolError, Unpacker, pack
from gridmill.link.node import (
    NODE_PROTOCOL,
    REPORTS,
    Attend,
    Confirm,
    Confirmed,
    Ended,
    Execute,
    Executed,
    Health,
    Hello,
    Measured,
    Meet,
    Order,
    Rejected,
    Report,
    Started,
)
from gridmill.link.tasks import Tasks
from gridmill.model import limits
from gridmill.model.chunks import LABEL
from gridmill.model.errors import RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.job import Job
from gridmill.model.outcome import Cause
from gridmill.model.text import printable
from gridmill.server.core import health, runs, sisters
from gridmill.server.core.cluster import Effect
from gridmill.server.dialect import Dialects
from gridmill.server.engine import Engine
from gridmill.server.orders import Orders

_GPU_NUMBERS = frozenset(range(limits.NODE_GPUS))

log = logging.getLogger(__name__)


class NodeLinks:
    def __init__(
        self, engine: Engine, dialects: Dialects, accounts: Accounts, own_host: str
    ) -> None:
        self.engine = engine
        self.accounts = accounts
        self.own_host = own_host
        self.orders = Orders(engine, dialects, own_host)
        self.named: dict[str, NodeLink] = {}
        """The connection on which each node last said hello."""
        self.open: set[NodeLink] = set()
        self.starts: dict[JobKey, asyncio.Future[None]] = {}
        """Each is done, and removed, when its job may have started on a node."""

    def deliver(self, effects: list[Effect]) -> None:
        frames: dict[NodeLink, list[bytes]] = {}
        for node, message in effects:
            if link := self.named.get(node):
                if isinstance(message, Rejected):
                    link.reject(message.reason)
                    continue
                frames.setdefault(link, []).append(link.packed(message))
        for link, batch in frames.items():
            link.transport.write(b"".join(batch))

    def on_host(self, host: str) -> "NodeLink | None":
        """Return the link to a host's node: to any one of them, where a site is rehearsed."""
        if host in self.named or host != self.own_host:
            return self.named.get(host)
        return next((link for link in self.named.values() if link.host == host), None)

    async def ask(
        self, host: str, order: Attend | Execute | Meet | Confirm, seconds: float
    ) -> object:
        """Return what comes of an errand, or None if nothing does in time."""
        link, ticket = self.on_host(host), os.urandom(16)
        if link is None:
            return None
        link.awaited[ticket] = answer = asyncio.get_running_loop().create_future()
        try:
            link.send(replace(order, ticket=ticket))
            await asyncio.wait([answer], timeout=seconds)
        finally:
            del link.awaited[ticket]
        return answer.result() if answer.done() else None

    def answer(self, host: str, ticket: bytes, result: object) -> bool:
        """Return whether anyone was waiting for this from one of a host's nodes."""
        links = self.named.values() if host == self.own_host else [self.named.get(host)]
        return any(link and link.host == host and link.answer(ticket, result) for link in links)

    def note_start(self, key: JobKey) -> None:
        if awaited := self.starts.pop(key, None):
            awaited.set_result(None)

    def agent_pid(self, node: str) -> int | None:
        return self.named[node].pid if node in self.named else None

    def start_afresh(self) -> None:
        for link in list(self.open):
            link.hang_up()


class NodeLink(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, links: NodeLinks, host: str) -> None:
        self.host = host
        self.pid = 0
        self.awaited: dict[bytes, asyncio.Future[Any]] = {}
        """By ticket, the errands that this node has been sent and has not answered."""
        self._links = links
        self._engine = links.engine
        self._name = ""
        self._unpacker = Unpacker(REPORTS)
        self._payload_digest = b""
        self._inquiries = Tasks()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._links.open.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.hang_up()

    def hang_up(self) -> None:
        """Drop the node. Effects that are still to come must not reach its next connection."""
        self._links.open.discard(self)
        if self._links.named.get(self._name) is self:
            log.info("node %s has gone", self._name)
            del self._links.named[self._name]
            self._engine.notice(lambda cluster: runs.on_disconnect(cluster, self._name))
        for ticket in self.awaited:
            self.answer(ticket, None)
        self.transport.close()

    def reject(self, reason: str) -> None:
        log.warning("rejecting a node on %s: %s", self.host, printable(reason))
        self.send(Rejected(reason))
        self.hang_up()

    def send(self, order: Order) -> None:
        """Send what does not have to wait for a commit."""
        self.transport.write(pack(order))

    def answer(self, ticket: bytes, result: object) -> bool:
        """Return whether anyone was still waiting."""
        waiting = self.awaited.get(ticket)
        if waiting is None or waiting.done():
            return False
        waiting.set_result(result)
        return True

    def packed(self, message: Order | Job) -> bytes:
        if not isinstance(message, Job):
            return pack(message)
        orders, payload = self._links.orders, b""
        if message.details != self._payload_digest:
            self._payload_digest = message.details
            payload = orders.packed_payload(message.details)
        return payload + pack(orders.start(message, self._name, self.host))

    def data_received(self, data: bytes) -> None:
        try:
            for report in self._unpacker.feed(data):
                # While nothing can be committed, the node keeps its news, and tells it again.
                if self in self._links.open and not self._engine.trouble:
                    self._on_report(report)
        except ProtocolError as error:
            self.reject(f"it speaks another version of gridmill ({error})")

    def _on_report(self, report: Report) -> None:
        name, engine = self._name, self._engine
        if name and not ((load := engine.cluster.loads.get(name)) and load.connected):
            return  # It has just been deleted or revoked, and is about to be told so.
        match report:
            case Hello() if not name:
                self._on_hello(report)
            case Ended() if name and report.outcome.cause is Cause.NO_ACCOUNT:
                self._inquiries.start(self._on_no_account(report))
            case Ended() if name:
                runs.on_ended(engine.edit(), name, report)
            case Started() if name:
                # Only where a run spans nodes can an order follow from this.
                may_order = report.run in engine.cluster.conditions.musters
                runs.on_started(engine.edit() if may_order else engine.cluster, name, report)
                self._links.note_start(report.run.job)
            case Measured() if name:
                if runs.on_measured(engine.cluster, name, report):
                    sisters.stop_for_cpu_time(engine.edit(), engine.cluster.jobs[report.run.job])
            case Health(complaint) if name:
                health.on_check(engine.edit(), name, printable(complaint[: limits.TEXT_CHARACTERS]))
            case Executed(ticket, ran) if name:
                self.answer(ticket, ran)
            case Confirmed(ticket) if name:
                self.answer(ticket, report)
            case _:
                raise ProtocolError(f"unexpected {type(report).__name__}")

    async def _on_no_account(self, report: Ended) -> None:
        """If the owner has no account here either, the node is not at fault, and the job fails."""
        if job := self._engine.cluster.jobs.get(report.run.job):
            with suppress(RefusedError):
                account = await self._links.accounts.of(job.owner.uid)
                if account is None or account.owner.name != job.owner.name:
                    outcome = replace(report.outcome, cause=Cause.LAUNCH_FAILED)
                    report = replace(report, outcome=outcome)
        if self in self._links.open and not self._engine.trouble:
            runs.on_ended(self._engine.edit(), self._name, report)

    def _on_hello(self, hello: Hello) -> None:
        if hello.protocol != NODE_PROTOCOL:
            raise ProtocolError(f"protocol {hello.protocol}, not {NODE_PROTOCOL}")
        if objection := self._objection_to(hello):
            self.reject(objection)
            return
        if earlier := self._links.named.get(hello.name):
            earlier.hang_up()
            self._engine.flush()
        elif self._engine.cluster.has_effects_for(hello.name):
            self._engine.flush()
        if self._engine.trouble:
            return
        log.info("node %s has come, with %d runs", hello.name, len(hello.runs))
        self._name, self.pid = hello.name, hello.pid
        self._links.named[hello.name] = self
        runs.on_hello(self._engine.edit(), hello)

    def _objection_to(self, hello: Hello) -> str:
        hosts, declared = self._engine.cluster.site.trust.hosts, hello.declared
        if self.host == self._links.own_host:
            is_taken = hello.name != self.host and hello.name in hosts
            return f"another host has joined as {hello.name}" if is_taken else ""
        if hello.name != self.host or self.host not in hosts:
            return f"this host has joined as {self.host}, and can be no other node"
        if hosts[self.host].submit_only and declared.slots:
            return "it has joined as a submit host; to give it slots, have it join again"
        is_possible = (
            0 <= declared.slots <= limits.NODE_SLOTS
            and 0 <= declared.gpus <= limits.NODE_GPUS
            and declared.found_gpus == tuple(sorted(_GPU_NUMBERS.intersection(declared.found_gpus)))
            and hello.memory_bytes >= 0
            and all(map(LABEL.fullmatch, declared.properties))
        )
        return "" if is_possible else "no node can have what it declares"
