"""Joining a command to the shepherd of a run, for tasks or a terminal: see `link.sessions`.

A line that is closed without a word is asked for again, so any passing trouble is answered so.
"""

import asyncio
from collections import Counter

from gridmill.link import dial, files, sessions
from gridmill.link.node import HangUp, Meet
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.job import Job
from gridmill.model.text import host_named, quoted
from gridmill.server.core.cluster import run_id
from gridmill.server.line import ANSWER_SECONDS, Line
from gridmill.server.nodelink import NodeLinks


class TaskLines:
    def __init__(self, links: NodeLinks) -> None:
        self._links = links
        self._open = Counter[tuple[int, str]]()
        """By uid and host. Each is a stream on that host's link, which has only so many."""

    async def on_reach(self, caller: Line, reach: files.Reach) -> None:
        try:
            await self._put_through(caller, reach)
        except RefusedError as error:
            caller.transport.write(dial.frame(dial.REFUSAL, str(error).encode()))
        finally:
            caller.transport.close()

    async def until_ready(self, key: JobKey) -> None:
        """Return once an interactive job's node awaits its terminal, or the job has ended."""
        links = self._links
        finished = asyncio.create_task(links.engine.finished(key))
        try:
            while not (finished.done() or self._is_ready(key)):
                started = links.starts.setdefault(key, asyncio.get_running_loop().create_future())
                await asyncio.wait([started, finished], return_when=asyncio.FIRST_COMPLETED)
        finally:
            finished.cancel()
            links.note_start(key)

    async def carry_terminal(self, transport: asyncio.Transport, host: str, job: Job) -> bool:
        """Take a command's connection over. Return whether the command has gone for good."""
        assert job.run is not None
        caller = Line(host)
        caller.connection_made(transport)
        transport.set_protocol(caller)
        meet = Meet(b"", run_id(job), is_terminal=True)
        return bool(await self._carry(caller, job.run.shares[0].node, meet))

    async def _put_through(self, caller: Line, reach: files.Reach) -> None:
        links = self._links
        job = links.engine.view().jobs.get(reach.run.job)
        if not (job and job.run and run_id(job) == reach.run and not job.run.ending):
            raise RefusedError(Fault.WRONG_STATE, "the job has ended")
        nodes = [share.node for share in job.run.shares if share.node not in job.run.lost]
        if not any(link and link.host == caller.host for link in map(links.named.get, nodes)):
            return
        if (node := host_named(reach.node, nodes)) is None:
            raise RefusedError(Fault.BAD_HOST, f"the job has no slot on {quoted(reach.node)}")
        ends = Counter((job.owner.uid, host) for host in {caller.host, node})
        most = max(self._open[each] for each in ends) + 1
        limits.enforce(most, limits.TASK_LINES, "launchers of one user to or from one host")
        self._open.update(ends)
        try:
            ticket = await self._carry(caller, node, Meet(b"", reach.run))
        finally:
            self._open.subtract(ends)
        if ticket and (link := links.named.get(node)):
            link.send(HangUp(ticket, reach.run))

    async def _carry(self, caller: Line, node: str, meet: Meet) -> bytes:
        """Return the line's ticket if its command has gone for good, and otherwise nothing."""
        links = self._links
        origin = None if caller.host == links.own_host else links.named.get(caller.host)
        shepherd = await links.ask(node, meet, ANSWER_SECONDS) if node in links.named else None
        if not isinstance(shepherd, Line):
            return b""
        caller.join(shepherd, b"")
        joined = dial.frame(dial.JOINED, b"") * meet.is_terminal
        caller.transport.write(joined + dial.frame(sessions.READY, b""))
        await asyncio.wait([caller.closed, shepherd.closed], return_when=asyncio.FIRST_COMPLETED)
        # If its whole host has lost its link, the command will be back.
        is_gone = shepherd.was_hung_up_on and (origin is None or origin in links.open)
        return shepherd.ticket if is_gone else b""

    def _is_ready(self, key: JobKey) -> bool:
        job = self._links.engine.cluster.jobs.get(key)
        run = job.run if job else None
        return bool(run and run.session and run.shares[0].node in self._links.named)
