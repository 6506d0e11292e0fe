"""Waiting for an engine to catch up with a command, so that its answer is the whole truth."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

from gridmill.model.ids import JobKey
from gridmill.model.site import Site
from gridmill.server.core import delegation
from gridmill.server.session import Session

_PATIENCE_SECONDS = 15.0
_POLL_SECONDS = 0.01


async def until_recalled(session: Session, keys: Collection[JobKey]) -> None:
    """Return once each of these jobs has been taken back from its engine, or is known to run."""
    engine = session.services.engine
    if not engine.cluster.delegated.handed:
        return
    numbers = {key.number for key in keys}

    def is_settled() -> bool:
        cluster = engine.cluster
        return not any(
            job.key.number in numbers and delegation.is_recalled(cluster, job)
            for job in cluster.delegated.jobs()
        )

    await _until(is_settled)


async def new_troubles(session: Session, before: Site) -> list[str]:
    """Return what is wrong with the engines that queues have been given since `before`."""
    changed = [
        queue
        for name, queue in session.site.queues.items()
        if queue.is_delegated and queue.target != getattr(before.queues.get(name), "target", None)
    ]
    await _until(lambda: all(q.target in session.cluster().delegated.surveys for q in changed))
    troubles = {queue.name: session.cluster().delegated.trouble(queue) for queue in changed}
    return [f"the jobs of queue {name} will wait: {why}" for name, why in troubles.items() if why]


async def _until(condition: Callable[[], bool]) -> None:
    """What has been committed takes effect in the end, so the caller need not wait for ever."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while not condition():
                await asyncio.sleep(_POLL_SECONDS)
