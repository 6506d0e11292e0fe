"""The server's side of the Python interface."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

from msgspec import msgpack

from gridmill import __version__
from gridmill.link import api, dial
from gridmill.link.results import JobInfo, NodeInfo, ServerInfo, Status, Submitted, TaskCounts
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job, State
from gridmill.model.text import printable
from gridmill.server.brokerlink import BrokerLink
from gridmill.server.connection import Connection
from gridmill.server.core import offer
from gridmill.server.dialect import Dialects
from gridmill.server.engine import digest_of
from gridmill.server.operations import hosts, jobs, site, submitting
from gridmill.server.session import Failure, Session

_SCRIPTS_PER_TURN = 200
_NAMING_JOBS = (api.Query, api.Wait, api.Cancel, api.Hold, api.Release)

_encode = msgpack.Encoder().encode


class Calls:
    def __init__(
        self,
        dialects: Dialects,
        agent_pid: Callable[[str], int | None],
        broker: BrokerLink,
        home: Path,
    ) -> None:
        self._home = home
        self._broker = broker
        self._dialects = dialects
        self._agent_pid = agent_pid

    async def answer(self, connection: Connection, session: Session, request: api.Request) -> None:
        try:
            reply = api.Reply(await self._result(connection, session, request))
        except RefusedError as error:
            reply = api.Reply(refusal=(error.fault, error.detail))
        connection.write(dial.frame(dial.REPLY, _encode(reply)))
        await connection.drain()

    async def _result(
        self, connection: Connection, session: Session, request: api.Request
    ) -> object:
        if isinstance(request, _NAMING_JOBS):
            limits.enforce(len(request.ids or ()), limits.JOBS_PER_REQUEST, "jobs in one request")
        match request:
            case api.Submit():
                return await self._submit(session, request)
            case api.Check():
                return await self._dialects.check(request, session)
            case api.Query():
                return await _query(connection, session, request)
            case api.Wait(ids):
                finished = await _wait(connection, session, request)
                return await _query(connection, session, api.Query(ids if finished else []))
            case api.Cancel(ids):
                _raise_any(await jobs.cancel(session, ids, finished_ok=True))
            case api.Hold(ids):
                _raise_any(await jobs.set_holds(session, ids, add="u"))
            case api.Release(ids):
                _raise_any(await jobs.set_holds(session, ids, remove="u"))
            case api.Why(job_id):
                return session.explainer().explain(session.job(job_id))
            case api.Rerun():
                from gridmill.server.operations import resubmitting

                return await resubmitting.rerun(session, request)
            case api.GetVitals():
                from gridmill.server.operations import vitals

                return await vitals.examine(session, self._home)
            case api.GetStatus():
                return self._status(session)
            case api.Describe():
                return offer.describe(session.cluster(), __version__, os.uname().machine)
            case _ if isinstance(request, api.DisplayRequest):
                from gridmill.server.operations import displays

                return await displays.answer(session, request)
            case api.GetUsage():
                return await site.usage(session, request)
            case api.Drain(nodes, note, timeout_seconds):
                await site.mark_nodes(session, nodes, offline=True, note=lambda old: note or old)
                return await connection.in_time(site.until_empty(session, nodes), timeout_seconds)
            case api.RemoveNodes(nodes):
                await site.remove_nodes(session, nodes)
            case api.DeclareLost(nodes):
                await hosts.declare_lost(session, nodes)
            case api.IssueToken(lifetime_seconds):
                return await hosts.issue_token(session, lifetime_seconds)
            case api.Revoke(names):
                await hosts.revoke(session, names)
            case api.ReplaceKey():
                await hosts.replace_key(session)
            case api.InviteBroker() | api.MapToAccount() | api.RevokeBroker() | api.ListBrokers():
                from gridmill.server.operations import brokers

                return await brokers.answer(session, request)
            case api.ToBroker():
                await self._broker.relay(connection, session, request)
            case api.Import():
                return await self._dialects.adopt(request, session)
        return None

    async def _submit(self, session: Session, request: api.Submit) -> Submitted:
        limits.enforce(len(request.scripts), limits.JOBS_PER_REQUEST, "jobs in one request")
        # Where the caller is, and its own environment, may well differ when it tries again.
        words = request.keywords + request.options
        asked = (request.scripts, words, sorted(request.variables.items()))
        fingerprint = digest_of(_encode(asked)) if request.key else b""
        batch, notices = submitting.Batch(session), []
        try:
            notices = await self._read_into(batch, session, request)
        except RefusedError:
            # The jobs of an earlier try exist, even if the site would no longer take them.
            if not session.is_repeat(request.key):
                raise
        request.scripts.clear()  # The jobs can have the memory of all those copies.
        return Submitted(await batch.submit(request.key, fingerprint), notices)

    async def _read_into(
        self, batch: submitting.Batch, session: Session, request: api.Submit
    ) -> list[str]:
        """Return the notices, each once."""
        read = self._dialects.drafter(request, session)
        positions, notices = dict[bytes, int](), dict[str, None]()
        for position, script in enumerate(request.scripts):
            if (first := positions.setdefault(script, position)) != position:
                batch.repeat(first)
                continue
            try:
                batch.add(draft := await read(script))
            except RefusedError as error:
                where = f"scripts[{position}]: " if len(request.scripts) > 1 else ""
                raise RefusedError(error.fault, where + error.detail) from None
            notices |= dict.fromkeys(draft.notices)
            if len(positions) % _SCRIPTS_PER_TURN == 0:
                await asyncio.sleep(0)
        return list(map(printable, notices))

    def _status(self, session: Session) -> Status:
        cluster = session.cluster()
        counts = dict.fromkeys(State, 0) | cluster.jobs.by_state()
        nodes = [
            NodeInfo(
                name,
                load.state,
                self._agent_pid(name),
                load.node.slots,
                load.used_slots,
                load.node.memory_bytes,
                load.used_memory_bytes,
                load.trouble or load.node.note,
                cluster.conditions.of[name].containment,
                name in cluster.site.trust.hosts,
            )
            for name, load in cluster.loads.items()
        ]
        host, addresses = session.services.own_host, cluster.site.trust.addresses
        server = ServerInfo(os.getpid(), cluster.site.name, __version__, host, addresses)
        return Status(server, nodes, counts, self._broker.process())


async def _query(connection: Connection, session: Session, request: api.Query) -> object:
    """Send every piece of the list, and return the empty one that ends it."""
    if request.ids is None:
        pieces = session.jobs(tasks=request.tasks)
    else:
        pieces = session.expanded(map(session.job, request.ids), tasks=request.tasks)
    async for piece in pieces:
        infos = [_info(job, session) for job in piece]
        connection.write(dial.frame(dial.REPLY, _encode(api.Reply(infos, more=True))))
        await connection.drain()
    return []


async def _wait(connection: Connection, session: Session, request: api.Wait) -> bool:
    pieces = session.expanded(map(session.job, request.ids))
    keys = [job.key async for piece in pieces for job in piece if job.state is not State.FINISHED]
    return not keys or await connection.in_time(session.wait(keys), request.timeout_seconds)


def _raise_any(failures: list[Failure]) -> None:
    if failures:
        first, others = failures[0], len(failures) - 1
        detail = (
            first.detail if first.fault is Fault.UNKNOWN_JOB else f"{first.job_id}: {first.detail}"
        )
        raise RefusedError(first.fault, detail + (f" (and {others} more)" if others else ""))


def _info(job: Job, session: Session) -> JobInfo:
    run, outcome, array = job.run, job.outcome, job.array
    return JobInfo(
        id=job.id(session.server_name),
        name=job.spec.name,
        owner=job.owner.name,
        queue=job.spec.queue,
        state=job.shown_state,
        resources=dict(job.spec.resources),
        submitted_at=job.submitted_at,
        run_count=job.run_count,
        started_at=run.started_at if run else None,
        ended_at=outcome.ended_at if outcome else None,
        hosts=tuple(share.node for share in run.shares) if run else (),
        exit_status=outcome.exit_status if outcome else None,
        cause=outcome.cause if outcome else None,
        comment=session.comment(job) if run or outcome else "",
        cpu_seconds=run.usage.cpu_seconds if run else 0.0,
        peak_memory_bytes=run.usage.peak_memory_bytes if run else 0,
        exempt_cpu_seconds=run.usage.exempt_cpu_seconds if run else 0.0,
        exempt_memory_bytes=run.usage.exempt_memory_bytes if run else 0,
        outputs=run.outputs if run else (),
        error=job.error,
        # What a later run finds is, in part, the job's own.
        output_starts=run.output_starts if run and job.run_count == 1 else (),
        submit_host=job.spec.submit_host or session.server_name,
        tasks=TaskCounts.of(array) if array else None,
        is_interactive=job.spec.interactive,
    )
