"""Joining a command to the shepherd of a run, for tasks or a terminal: see `link.sessions`."""

import asyncio

from gridmill.link import dial, files, sessions
from gridmill.link.node import HangUp, Meet
from gridmill.model.ids import JobKey
from gridmill.model.job import Job
from gridmill.model.text import quoted
from gridmill.server.core.cluster import run_id
from gridmill.server.line import ANSWER_SECONDS, Line
from gridmill.server.nodelink import NodeLinks


async def on_reach(links: NodeLinks, caller: Line, reach: files.Reach) -> None:
    """A line that is closed without a word is asked for again, as its node may be back by then."""
    try:
        job = links.engine.view().jobs.get(reach.run.job)
        if not (job and job.run and run_id(job) == reach.run and not job.run.ending):
            _refuse(caller, "the job has ended")
            return
        nodes = [share.node for share in job.run.shares]
        origins = [
            link for link in map(links.named.get, nodes) if link and link.host == caller.host
        ]
        if not origins:
            return
        if (node := _named(nodes, reach.node)) is None:
            _refuse(caller, f"the job has no slot on {quoted(reach.node)}")
        elif node in job.run.lost:
            _refuse(caller, f"{node} has been given up")
        elif ticket := await _carry(links, caller, node, Meet(b"", reach.run), b""):
            # If the caller's whole host has lost its link, the command will be back.
            is_gone = caller.host == links.own_host or origins[0] in links.open
            if is_gone and (link := links.named.get(node)):
                link.send(HangUp(ticket, reach.run))
    finally:
        caller.transport.close()


class Terminals:
    def __init__(self, links: NodeLinks) -> None:
        self._links = links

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
            links.starts.pop(key, None)

    async def carry(self, transport: asyncio.Transport, job: Job) -> bool:
        """Take a command's connection over. Return whether it was the command that hung up."""
        assert job.run is not None
        caller = Line("")
        caller.connection_made(transport)
        transport.set_protocol(caller)
        meet = Meet(b"", run_id(job), is_terminal=True)
        first = dial.frame(dial.JOINED, b"")
        return bool(await _carry(self._links, caller, job.run.shares[0].node, meet, first))

    def _is_ready(self, key: JobKey) -> bool:
        job = self._links.engine.cluster.jobs.get(key)
        run = job.run if job else None
        return bool(run and run.session and run.shares[0].node in self._links.named)


async def _carry(links: NodeLinks, caller: Line, node: str, meet: Meet, first: bytes) -> bytes:
    """Return the line's ticket if the caller left first, and otherwise nothing."""
    shepherd = await links.ask(node, meet, ANSWER_SECONDS) if node in links.named else None
    if not isinstance(shepherd, Line):
        return b""
    caller.join(shepherd, b"")
    caller.transport.write(first + dial.frame(sessions.READY, b""))
    await asyncio.wait([caller.closed, shepherd.closed], return_when=asyncio.FIRST_COMPLETED)
    return shepherd.ticket if shepherd.was_hung_up_on else b""


def _named(nodes: list[str], name: str) -> str | None:
    """MPI launchers may drop a host's domain, or add it."""
    short = name.partition(".")[0].lower()
    alike = (node for node in nodes if node.partition(".")[0].lower() == short)
    return name if name in nodes else next(alike, None)


def _refuse(caller: Line, reason: str) -> None:
    caller.transport.write(dial.frame(dial.REFUSAL, reason.encode()))
