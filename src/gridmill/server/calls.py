"""The server's side of the Python interface."""

import asyncio
import os
from collections.abc import Callable

from msgspec import msgpack

from gridmill import __version__
from gridmill.link import api, dial
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job, State
from gridmill.server.connection import Connection
from gridmill.server.dialect import Dialect
from gridmill.server.session import Failure, Session

_SCRIPTS_PER_TURN = 200

_encode = msgpack.Encoder().encode


class Calls:
    def __init__(self, dialect: Dialect, agent_pid: Callable[[str], int | None]) -> None:
        self._dialect = dialect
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
        match request:
            case api.Submit():
                return await self._submit(session, request)
            case api.Query():
                return await _query(connection, session, request)
            case api.Wait(ids):
                finished = await _wait(connection, session, request)
                return await _query(connection, session, api.Query(ids if finished else []))
            case api.Cancel(ids):
                _raise_any(await session.cancel(ids, finished_ok=True))
            case api.Hold(ids):
                _raise_any(await session.set_holds(ids, add="u"))
            case api.Release(ids):
                _raise_any(await session.set_holds(ids, remove="u"))
            case api.GetStatus():
                return self._status(session)
        return None

    async def _submit(self, session: Session, request: api.Submit) -> api.Submitted:
        limits.enforce(len(request.scripts), limits.JOBS_PER_REQUEST, "jobs in one request")
        limits.enforce(len(request.key or ""), limits.TEXT_CHARACTERS, "characters in a key")
        read = self._dialect.drafter(request, session)
        drafts = {}
        for position, script in enumerate(request.scripts):
            if script not in drafts:
                try:
                    drafts[script] = read(script)
                except RefusedError as error:
                    where = f"scripts[{position}]: " if len(request.scripts) > 1 else ""
                    raise RefusedError(error.fault, where + error.detail) from None
                if len(drafts) % _SCRIPTS_PER_TURN == 0:
                    await asyncio.sleep(0)
        ids = await session.submit([drafts[script] for script in request.scripts], request.key)
        notices = dict.fromkeys(notice for draft in drafts.values() for notice in draft.notices)
        return api.Submitted(ids, list(notices))

    def _status(self, session: Session) -> api.Status:
        cluster = session.cluster()
        jobs = dict.fromkeys(State, 0)
        for (_, state), count in cluster.jobs.counts.items():
            jobs[state] += count
        nodes = [
            api.NodeInfo(
                name,
                load.state,
                self._agent_pid(name),
                load.node.slots,
                load.used_slots,
                load.node.memory_bytes,
                load.used_memory_bytes,
            )
            for name, load in cluster.loads.items()
        ]
        return api.Status(api.ServerInfo(os.getpid(), cluster.site.name, __version__), nodes, jobs)


async def _query(connection: Connection, session: Session, request: api.Query) -> object:
    """Send every piece of the list, and return the empty one that ends it."""
    if request.ids is None:
        pieces = session.jobs(tasks=request.tasks)
    else:
        limits.enforce(len(request.ids), limits.JOBS_PER_REQUEST, "jobs in one request")
        pieces = session.expanded(map(session.job, request.ids), tasks=request.tasks)
    async for piece in pieces:
        infos = [_info(job, session.server_name) for job in piece]
        connection.write(dial.frame(dial.REPLY, _encode(api.Reply(infos, more=True))))
        await connection.drain()
    return []


async def _wait(connection: Connection, session: Session, request: api.Wait) -> bool:
    """Return whether all the jobs finished in time."""
    limits.enforce(len(request.ids), limits.JOBS_PER_REQUEST, "jobs in one request")
    pieces = session.expanded(map(session.job, request.ids))
    keys = [job.key async for piece in pieces for job in piece if job.state is not State.FINISHED]
    if not keys:
        return True
    finished = asyncio.create_task(session.wait(keys))
    hung_up = asyncio.create_task(connection.hung_up())
    try:
        done, _ = await asyncio.wait(
            [finished, hung_up],
            timeout=request.timeout_seconds,
            return_when=asyncio.FIRST_COMPLETED,
        )
    finally:
        finished.cancel()
        hung_up.cancel()
        await asyncio.gather(finished, hung_up, return_exceptions=True)
    if hung_up in done:
        raise ConnectionResetError
    if finished in done:
        finished.result()
    return finished in done


def _raise_any(failures: list[Failure]) -> None:
    if failures:
        first, others = failures[0], len(failures) - 1
        detail = (
            first.detail if first.fault is Fault.UNKNOWN_JOB else f"{first.job_id}: {first.detail}"
        )
        raise RefusedError(first.fault, detail + (f" (and {others} more)" if others else ""))


def _info(job: Job, server: str) -> api.JobInfo:
    run, outcome = job.run, job.outcome
    return api.JobInfo(
        id=job.id(server),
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
        comment=outcome.detail if outcome else "",
        cpu_seconds=run.usage.cpu_seconds if run else 0.0,
        peak_memory_bytes=run.usage.peak_memory_bytes if run else 0,
        outputs=run.outputs if run else (),
    )
