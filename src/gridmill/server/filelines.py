"""Joining a job's node to a courier on another host, for one of that job's files."""

import asyncio
from collections import defaultdict
from typing import TYPE_CHECKING

from gridmill.link import files
from gridmill.link.frames import ProtocolError, Unpacker, pack
from gridmill.link.node import Attend
from gridmill.model.details import Output
from gridmill.model.job import Job
from gridmill.server.core import runs
from gridmill.server.line import ANSWER_SECONDS, Line
from gridmill.server.nodelink import NodeLinks
from gridmill.server.orders import destination_of, host_of

if TYPE_CHECKING:
    from gridmill.server.tasklines import TaskLines

_COURIERS_PER_USER = 8
"""On one host. A user's dead mount holds up that user alone."""


class FileLines:
    def __init__(self, links: NodeLinks) -> None:
        self._links = links
        self._engine = links.engine
        self._tasks: TaskLines | None = None
        self._turns = defaultdict[tuple[str, int], asyncio.Semaphore](
            lambda: asyncio.Semaphore(_COURIERS_PER_USER)
        )

    def on_answer(self, courier: "FileLine", ticket: bytes) -> None:
        courier.ticket = ticket
        if not self._links.answer(courier.host, ticket, courier):
            courier.transport.close()

    def tasks(self) -> "TaskLines":
        from gridmill.server.tasklines import TaskLines  # Many sites have no use for it.

        self._tasks = self._tasks or TaskLines(self._links)
        return self._tasks

    async def on_visit(self, visitor: "FileLine", visit: files.Visit) -> None:
        """Join a job's node to a courier for one of that job's files, for as long as both stay."""
        try:
            job = self._job_of(visitor, visit)
            sandbox = self._engine.details(job.details).sandbox
            if sandbox and visit.item.kind != "output":
                from gridmill.server.brokers.sandboxes import serve_node

                await serve_node(self._engine, job, sandbox, visit.item, visitor.transport)
                return
            host, order = self._order_for(job, visit)
            async with self._turns[host, order.owner.uid]:
                courier = await self._links.ask(host, order, ANSWER_SECONDS)
                if not isinstance(courier, FileLine):
                    raise _UnreachedError(f"{host} is out of touch")
                visitor.join(courier, pack(files.Met()))
                await visitor.closed
        except _UnreachedError as error:
            visitor.transport.write(pack(files.Failed(str(error))))
        finally:
            visitor.transport.close()

    def _job_of(self, visitor: "FileLine", visit: files.Visit) -> Job:
        cluster = self._engine.cluster
        job = cluster.jobs.get(visit.run.job)
        node = job.run.shares[0].node if job and job.run else ""
        link = self._links.named.get(node)
        if not (
            job and link and link.host == visitor.host and runs.current(cluster, node, visit.run)
        ):
            raise _UnreachedError("the server does not have this run on this node")
        return job

    def _order_for(self, job: Job, visit: files.Visit) -> tuple[str, Attend]:
        details = self._engine.details(job.details)
        layout = self._links.orders.layout(job, details)
        destination = destination_of(visit.item, details, layout)
        if destination is None:
            raise _UnreachedError("the job has no such file on another host")
        has_variables = b"$" in destination.output.path
        variables = self._engine.environment(details) | layout.variables if has_variables else {}
        site, own_host = self._engine.view().site, self._links.own_host
        host, submit_host = (
            host_of(each, job, site, own_host) for each in (destination.output, Output())
        )
        if host != own_host and host not in site.trust.hosts:
            raise _UnreachedError(f"{host} is no longer one of the cluster's hosts")
        item, umask = visit.item, details.umask
        return host, Attend(
            b"", job.owner, item, destination, variables, umask, host == submit_host
        )


class _UnreachedError(Exception):
    pass


class FileLine(Line):
    """A connection to the socket for files. Its first message says what it is for."""

    def __init__(self, lines: FileLines, host: str) -> None:
        super().__init__(host)
        self._lines = lines
        self._unpacker: Unpacker[files.Message] | None = Unpacker(files.MESSAGES)
        self._visit: asyncio.Task[None] | None = None

    def data_received(self, data: bytes) -> None:
        if self._unpacker is None:
            super().data_received(data)
            return
        try:
            messages = self._unpacker.feed(data)
        except ProtocolError:
            messages = [files.End()]
        for first in messages[:1]:
            self._unpacker = None
            if isinstance(first, files.Visit):
                self._visit = asyncio.create_task(self._lines.on_visit(self, first))
            elif isinstance(first, files.Reach):
                self._visit = asyncio.create_task(self._lines.tasks().on_reach(self, first))
            elif isinstance(first, files.Answer):
                self._lines.on_answer(self, first.ticket)
            else:
                self.transport.close()
