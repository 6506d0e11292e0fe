"""The broker's dealings with one site: asking for its terms, sending, and following.

Every step can be repeated, so any failure has one answer: say that the site is out of touch, wait
a moment, and begin that step again.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from itertools import islice

from gridmill.broker.collector import Collector
from gridmill.broker.core.dispatch import JOBS_PER_SENDING
from gridmill.broker.engine import Engine
from gridmill.broker.site import Site
from gridmill.broker.slices import slices
from gridmill.model.attempt import Attempt, Report
from gridmill.model.errors import UnreachableError
from gridmill.server.store.database import StoreError

_BUSY_SECONDS = 1.0
_IDLE_SECONDS = 15.0
"""How often a site is asked for its terms, while jobs wait for a CE and while none do."""
_FRESH_SECONDS = 0.2
_COURTESY_SECONDS = 0.5
_FIRST_COURTESY_SECONDS = 3.0
"""How long new jobs wait for a site's answer, before they are matched without it."""
_ANSWER_SECONDS = 10.0
_RETRY_SECONDS = 0.5
_BURST_JOBS = 50
_REPORTS_PER_TURN = 1000

log = logging.getLogger(__name__)


class Liaison:
    def __init__(self, engine: Engine, site: Site) -> None:
        self.site = site
        self._name = site.name
        self._engine = engine
        self._dispatcher = engine.dispatcher
        self._lanes = engine.dispatcher.lanes[site.name]
        self._tasks = asyncio.TaskGroup()
        self._sending: set[int] = set()
        self._collector = Collector(engine, site)
        self._is_wanted = asyncio.Event()
        self._has_answered = asyncio.Event()
        self._asked_at = time.monotonic()
        self._is_new = True
        self._trouble = ""

    async def run(self) -> None:
        async with self._tasks:
            for step in (self._survey, self._follow, self._collector.collect):
                self._tasks.create_task(self._persist(step))

    async def refresh(self) -> None:
        """Return once its terms are fresh, or it has had a fair time to give them.

        One that is taking a burst is slow to answer, and is asked every second as it is.
        """
        if self._trouble or any(len(lane.allotted) > _BURST_JOBS for lane in self._lanes.values()):
            return
        if self._has_answered.is_set() and time.monotonic() - self._asked_at > _FRESH_SECONDS:
            self._has_answered.clear()
            self._asked_at = time.monotonic()
            self._is_wanted.set()
        seconds = _FIRST_COURTESY_SECONDS if self._is_new else _COURTESY_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(self._asked_at + seconds - time.monotonic()):
                await self._has_answered.wait()

    def send(self) -> None:
        """Make one request for each lane that has something for the site, and none under way.

        What is sent to a site that has just dropped out has to wait for its return. So nothing is
        sent while it is slow to give its terms.
        """
        is_slow = time.monotonic() - self._asked_at >= _COURTESY_SECONDS
        if self._name in self._engine.market.terms and (self._has_answered.is_set() or not is_slow):
            for uid, lane in self._lanes.items():
                if lane and uid not in self._sending:
                    self._sending.add(uid)
                    self._tasks.create_task(self._serve_lane(uid))

    async def _persist(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            await self._try(step)

    async def _try(self, step: Callable[[], Awaitable[None]]) -> None:
        try:
            await step()
        except StoreError:
            await asyncio.sleep(_RETRY_SECONDS)  # The daemon's clock reports a full disk.
        except UnreachableError as error:
            if not self._trouble:
                log.warning("out of touch: %s", error)
            self._trouble = str(error)
            self._dispatcher.withdraw(self._name, self._trouble)
            self._engine.stirred.set()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _survey(self) -> None:
        engine = self._engine
        self._is_wanted.clear()
        self._has_answered.clear()
        self._asked_at = time.monotonic()
        self._dispatcher.asking(self._name)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                terms = await self.site.terms()
        except TimeoutError:
            raise UnreachableError(f"{self._name or 'this site'}: it does not answer") from None
        finally:
            self._is_new = False
            self._has_answered.set()
        if self._trouble:
            self._trouble = ""
            log.info("in touch again with %s", self._name or "this site")
        engine.market.described(self._name, terms)
        engine.ledger.lines.reopen(time.time(), engine.market.version)
        engine.stirred.set()
        for _ in range(int(_IDLE_SECONDS / _BUSY_SECONDS)):
            with suppress(TimeoutError):
                async with asyncio.timeout(_BUSY_SECONDS):
                    await self._is_wanted.wait()
            is_in_touch = self._name in engine.market.terms
            if self._is_wanted.is_set() or engine.ledger.lines or not is_in_touch:
                return

    async def _serve_lane(self, uid: int) -> None:
        lane = self._lanes[uid]
        await self._try(partial(self._cancel if lane.to_cancel else self._submit, uid))
        self._sending.remove(uid)
        self._engine.stirred.set()

    async def _cancel(self, uid: int) -> None:
        """It goes in the lane so that it cannot overtake the attempt."""
        with self._engine.changing():
            to_cancel = self._lanes[uid].to_cancel
            keys = list(islice(to_cancel, JOBS_PER_SENDING))
        await self.site.cancel(keys)
        for key in keys:
            to_cancel.pop(key, None)

    async def _submit(self, uid: int) -> None:
        engine, ledger = self._engine, self._engine.ledger
        is_repeat = bool(self._lanes[uid].unconfirmed)
        with engine.changing():
            jobs = self._dispatcher.take(self._name, uid)
        attempts = [
            Attempt(
                key,
                ledger.batches[job.batch].id(job.number),
                ledger.want(job).submitter,
                job.queue,
                engine.store.work(job.number),
            )
            for key, job in jobs.items()
        ]
        read = partial(engine.inputs.read, uid)
        refusals = await self.site.submit(attempts, read, is_repeat=is_repeat)
        with engine.changing():
            self._dispatcher.answered(self._name, jobs, refusals)

    async def _follow(self) -> None:
        missing = self._dispatcher.following(self._name)
        async with aclosing(self.site.follow()) as news:
            async for reports in news:
                missing.difference_update(report.key for report in reports)
                for some in slices(reports, _REPORTS_PER_TURN):
                    self._hear(some)
                    await asyncio.sleep(0)
                with self._engine.changing():
                    self._dispatcher.lost(
                        self._name, sorted(missing), "the site no longer knows of it"
                    )
                missing.clear()

    def _hear(self, reports: list[Report]) -> None:
        with self._engine.changing():
            for report in reports:
                if self._dispatcher.observed(self._name, report) is None:
                    self._collector.release(report.key)
                elif report.ending:
                    self._collector.add(report.key, report.ending)
