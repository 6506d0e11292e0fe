"""What the server has shepherds do as a user: carry a job's files, and run the site's programs."""

import asyncio
import os
from collections import defaultdict
from contextlib import suppress
from typing import cast

from msgspec.structs import replace

from gridmill.link import files
from gridmill.link.frames import ProtocolError, Unpacker, pack
from gridmill.link.node import Attend, Execute, Ran
from gridmill.link.programs import TIMEOUT_SECONDS
from gridmill.link.splice import Forwarder
from gridmill.model.job import Owner
from gridmill.server.core import runs
from gridmill.server.nodelink import NodeLinks
from gridmill.server.orders import destination_of, host_of

_COURIERS_PER_USER = 8
"""On one host. A user's dead mount holds up that user alone."""
_ANSWER_SECONDS = 10.0
_RETURN_POLL_SECONDS = 0.05


class Errands:
    def __init__(self, links: NodeLinks) -> None:
        self._links = links
        self._engine = links.engine
        self._turns = defaultdict[tuple[str, int], asyncio.Semaphore](
            lambda: asyncio.Semaphore(_COURIERS_PER_USER)
        )

    async def execute(self, owner: Owner, command: list[bytes], stdin: bytes) -> Ran:
        await self._wait_for_own_node()
        order = Execute(b"", owner, command, stdin)
        ran = await self._ask(self._links.own_host, order, TIMEOUT_SECONDS + _ANSWER_SECONDS)
        if isinstance(ran, Ran):
            return ran
        return Ran(1, b"", ["the node on the server's host, which runs it, is out of touch"])

    async def _wait_for_own_node(self) -> None:
        """A restart of either daemon must not cost a submission or a mail."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                while not self._links.on_host(self._links.own_host):
                    await asyncio.sleep(_RETURN_POLL_SECONDS)

    def on_answer(self, courier: "FileLine", ticket: bytes) -> None:
        link = self._links.on_host(courier.host)
        if not (link and link.answer(ticket, courier)):
            courier.transport.close()

    async def on_visit(self, visitor: "FileLine", visit: files.Visit) -> None:
        """Join a job's node to a courier for one of that job's files, for as long as both stay."""
        try:
            host, order = self._order_for(visitor, visit)
            async with self._turns[host, order.owner.uid]:
                courier = await self._ask(host, order, _ANSWER_SECONDS)
                if not isinstance(courier, FileLine):
                    raise _UnreachedError(f"{host} is out of touch")
                visitor.join(courier)
                courier.join(visitor)
                await visitor.closed
        except _UnreachedError as error:
            visitor.transport.write(pack(files.Failed(str(error))))
        finally:
            visitor.transport.close()

    def _order_for(self, visitor: "FileLine", visit: files.Visit) -> tuple[str, Attend]:
        cluster = self._engine.view()
        job = cluster.jobs.get(visit.run.job)
        node = job.run.shares[0].node if job and job.run else ""
        link = self._links.named.get(node)
        if not (
            job and link and link.host == visitor.host and runs.current(cluster, node, visit.run)
        ):
            raise _UnreachedError("the server does not have this run on this node")
        details = self._engine.details(job.details)
        layout = self._links.orders.layout(job, details)
        destination = destination_of(visit.item, details, layout)
        if destination is None:
            raise _UnreachedError("the job has no such file on another host")
        has_variables = b"$" in destination.output.path
        variables = self._engine.environment(details) | layout.variables if has_variables else {}
        return (
            host_of(destination.output, job, cluster.site, self._links.own_host),
            Attend(b"", job.owner, visit.item, destination, variables, details.umask),
        )

    async def _ask(self, host: str, order: Attend | Execute, seconds: float) -> object:
        """Return what comes of an order, or None if nothing does in time."""
        link, ticket = self._links.on_host(host), os.urandom(16)
        if link is None:
            return None
        link.awaited[ticket] = answer = asyncio.get_running_loop().create_future()
        try:
            link.send(replace(order, ticket=ticket))
            await asyncio.wait([answer], timeout=seconds)
        finally:
            del link.awaited[ticket]
        return answer.result() if answer.done() else None


class _UnreachedError(Exception):
    pass


class FileLine(asyncio.Protocol):
    """A connection to the socket for files. Its first message says what it is for."""

    transport: asyncio.Transport

    def __init__(self, errands: Errands, host: str) -> None:
        self.host = host
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._errands = errands
        self._unpacker: Unpacker[files.Message] | None = Unpacker(files.MESSAGES)
        self._visit: asyncio.Task[None] | None = None
        self._forwarder = asyncio.Protocol()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def join(self, other: "FileLine") -> None:
        self._forwarder = Forwarder(other.transport)
        self.transport.write(pack(files.Met()))
        if self.closed.done():
            other.transport.close()

    def data_received(self, data: bytes) -> None:
        if self._unpacker is None:
            self._forwarder.data_received(data)
            return
        try:
            messages = self._unpacker.feed(data)
        except ProtocolError:
            messages = [files.End()]
        for first in messages[:1]:
            self._unpacker = None
            if isinstance(first, files.Visit):
                self._visit = asyncio.create_task(self._errands.on_visit(self, first))
            elif isinstance(first, files.Answer):
                self._errands.on_answer(self, first.ticket)
            else:
                self.transport.close()

    def pause_writing(self) -> None:
        self._forwarder.pause_writing()

    def resume_writing(self) -> None:
        self._forwarder.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forwarder.connection_lost(exc)
        if not self.closed.done():
            self.closed.set_result(None)
