"""Withdrawing attempts, and dropping what no broker needs any longer."""

import asyncio
import time
from collections.abc import Sequence

from gridmill.model.ids import JobKey
from gridmill.model.job import State
from gridmill.model.units import DAY_SECONDS
from gridmill.server.core import control
from gridmill.server.core.cluster import Cluster
from gridmill.server.engine import Engine
from gridmill.server.store import attempts

_ROWS_PER_SLICE = 500
_KEY_SECONDS = DAY_SECONDS
"""A released key is still known for this long, in case a request with it is on its way."""
_INPUT_SECONDS = 3600.0
"""An input file is kept for at least this long after it was last named, for the jobs to come."""


async def withdraw(engine: Engine, broker: str, keys: Sequence[str], *, release: bool) -> None:
    """Cancel these attempts. A key that is unknown is recorded, so that it can never be run."""
    engine.flush()
    known = engine.store.attempts.entries(broker, keys)
    unknown = {key: attempts.NO_JOB for key in keys if key not in known}
    held = {key: entry.number for key, entry in known.items() if not entry.is_released}

    def act(cluster: Cluster) -> None:
        for number in held.values():
            job = cluster.jobs.get(JobKey(number))
            if job and job.state is not State.FINISHED:
                control.cancel(cluster, job, None, "its broker")
        engine.write(attempts.adding(broker, unknown))
        if release:
            engine.write(*attempts.releasing(broker, held | unknown, cluster.now))

    engine.attempt(act)
    await engine.committed()


async def release_all(engine: Engine, broker: str) -> None:
    for standings in engine.store.attempts.standings(broker, _ROWS_PER_SLICE):
        await withdraw(engine, broker, [each.key for each in standings], release=True)


async def sweep(engine: Engine) -> None:
    stored, now = engine.store.attempts, time.time()
    while old := stored.released_before(now - _KEY_SECONDS, _ROWS_PER_SLICE):
        engine.write(*attempts.forgetting(old))
        await engine.committed()
    unused = stored.inputs_unused_since(now - _INPUT_SECONDS)
    for broker in stored.brokers() if unused else ():
        for standings in stored.standings(broker, _ROWS_PER_SLICE):
            unfinished = (each.job for each in standings if each.job and not each.job.outcome)
            for sandbox in filter(
                None, (engine.details(job.details).sandbox for job in unfinished)
            ):
                unused -= {file.stored_as for file in sandbox.inputs}
            await asyncio.sleep(0)
    while unused:
        engine.flush()  # A job that has come meanwhile has marked its files as used.
        unused &= stored.inputs_unused_since(now - _INPUT_SECONDS)
        some = [unused.pop() for _ in range(min(len(unused), _ROWS_PER_SLICE))]
        engine.write(*attempts.dropping_inputs(some))
        await engine.committed()
