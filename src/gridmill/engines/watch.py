"""Keeping an eye on the engine: one poll for all jobs, and now and then a look at its nodes."""

import asyncio
import logging
import time
from contextlib import suppress

from gridmill.engines.clerk import Clerk, Poll
from gridmill.engines.interface import EngineError
from gridmill.engines.packer import Packer
from gridmill.model.job import Job
from gridmill.model.partition import Partition
from gridmill.model.site import Site
from gridmill.model.text import quoted
from gridmill.server.core import delegation

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.33, 10.0
_QUIET_SHARE = 0.2
"""The pause between polls, as a share of the time for which nothing has happened."""
_PAUSE_PER_POLL, _PAUSE_PER_POLL_IF_NONE_WAITS = 10, 3
"""Our questions take only about a tenth of the engine's time while it has jobs of ours to start."""
_PAUSE_PER_WAITING_JOB_SECONDS, _LONGEST_BUSY_PAUSE_SECONDS = 0.005, 2.0
"""While the engine has plenty to go on with, its time is better spent on that."""
_SURVEY_SECONDS = 2.0

log = logging.getLogger(__name__)


class Watch:
    def __init__(self, packer: Packer) -> None:
        self._packer = packer
        self._state, self._engine = packer.links.engine, packer.engine
        self._clerks: dict[int, Clerk] = {}
        self._news = asyncio.Event()
        self._news_at = time.monotonic()
        self._surveyed_at = 0.0

    async def keep(self) -> None:
        self._state.site_watchers.append(self._on_site)
        self._state.job_watchers.append(self._on_jobs)
        while True:
            self._news.clear()
            try:
                if time.monotonic() > self._surveyed_at + _SURVEY_SECONDS:
                    await self._survey()
                pause_seconds = await self._poll()
            except EngineError as error:
                self._publish(dict.fromkeys(self._targets(), str(error)))
                self._wake_clerks(None)
                self._surveyed_at, pause_seconds = 0.0, _SURVEY_SECONDS
            await self._rest(pause_seconds)

    async def _rest(self, least_seconds: float) -> None:
        await asyncio.sleep(max(least_seconds, _SHORTEST_PAUSE_SECONDS))
        more = min(_QUIET_SHARE * (time.monotonic() - self._news_at), _LONGEST_PAUSE_SECONDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), more)

    def _on_site(self, _: Site) -> None:
        self._surveyed_at = 0.0
        self._on_news()
        self._wake_clerks(None)

    def _on_jobs(self, jobs: list[Job]) -> None:
        cluster = self._state.cluster
        queues = {queue.name for queue in cluster.site.queues.values() if queue.is_delegated}
        urgent = {job.owner.uid for job in jobs if job.handover}
        urgent |= {cluster.jobs[key].owner.uid for key in cluster.delegated.signals}
        others = {job.owner.uid for job in jobs if job.spec.queue in queues} - urgent
        for uid in urgent:
            self._clerk(uid).wake()
        for uid in others:
            self._clerk(uid).wake_after_pause()
        if urgent or others:
            self._on_news()

    def _on_news(self) -> None:
        self._news_at = time.monotonic()
        self._news.set()

    def _targets(self) -> set[tuple[str, str]]:
        queues = self._state.cluster.site.queues.values()
        return {queue.target for queue in queues if queue.is_delegated}

    async def _survey(self) -> None:
        self._surveyed_at, targets = time.monotonic(), self._targets()
        partitions = await self._engine.survey() if targets else {}
        self._publish({target: _chosen(partitions, *target) for target in targets})

    def _publish(self, found: dict[tuple[str, str], Partition | str]) -> None:
        delegated = self._state.cluster.delegated
        for target, trouble in found.items():
            if isinstance(trouble, str) and trouble != delegated.surveys.get(target):
                log.warning("%s", trouble)
        if found != delegated.surveys:
            self._state.notice(lambda cluster: setattr(cluster.delegated, "surveys", found))

    async def _poll(self) -> float:
        """Return how long to leave the engine in peace."""
        began, uids = time.monotonic(), list(self._state.cluster.delegated.handed)
        standings = await self._engine.poll(uids, ended=False) if uids else {}
        self._wake_clerks(Poll(began, standings) if uids else None)
        waiting = sum(each.is_waiting for each in standings.values())
        pause_per_poll = _PAUSE_PER_POLL if waiting else _PAUSE_PER_POLL_IF_NONE_WAITS
        return max(
            min(pause_per_poll * (time.monotonic() - began), _LONGEST_PAUSE_SECONDS),
            min(_PAUSE_PER_WAITING_JOB_SECONDS * waiting, _LONGEST_BUSY_PAUSE_SECONDS),
        )

    def _wake_clerks(self, poll: Poll | None) -> None:
        cluster = self._state.cluster
        for uid in delegation.waiting_uids(cluster).union(cluster.delegated.handed):
            self._clerk(uid).wake(poll)

    def _clerk(self, uid: int) -> Clerk:
        if uid not in self._clerks:
            self._clerks[uid] = Clerk(uid, self._packer)
        return self._clerks[uid]


def _chosen(partitions: dict[str, Partition], engine: str, name: str) -> Partition | str:
    if name in partitions:
        return partitions[name]
    lack = f"no partition {quoted(name)}" if name else "no default partition"
    choice = ", ".join(sorted(filter(None, partitions))) or "none"
    return f"{engine.title()} has {lack}; for the queue's engine_queue there is {choice}"
