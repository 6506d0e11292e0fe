"""One user's dealings with the engine, one at a time. A dead mount holds up that user alone.

Exactly once:
1. A job's bundle is written; then its handover is committed; only then is it submitted.
2. A run starts only if its wrapper creates its mark, and we can create that first.
3. So when a run is recalled, or the engine does not list it, we try to. If that works, the run has
   not started and never will, whatever became of its submission, and the job can go anew.
   If it does not, the mark says how the run went.
"""

import asyncio
import logging
import time
from collections import defaultdict
from itertools import islice
from signal import SIGUSR2
from typing import NamedTuple

from gridmill.engines import bundles, sandboxes
from gridmill.engines.bundles import Visit
from gridmill.engines.interface import Consignment, EngineError, Receipt, Slip, Standing
from gridmill.engines.marks import Mark
from gridmill.engines.packer import Bundle, Packer, lots_of
from gridmill.model.errors import RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.job import Handover, Job, Owner
from gridmill.model.outcome import Cause, Outcome
from gridmill.model.text import to_text
from gridmill.server.core import delegation
from gridmill.server.core.cluster import Cluster

_TICKET_CHARACTERS = 16
_GATHERING_SECONDS = 0.5
"""After a handover. Jobs that come in a stream then share bundles, and the engine's commands."""
_PAUSE_SECONDS = 2.0

log = logging.getLogger(__name__)


class Poll(NamedTuple):
    began: float
    standings: dict[tuple[int, Slip], Standing]

    def standing(self, job: Job) -> Standing | None:
        handover = _handover(job)
        return self.standings.get((job.owner.uid, (_ticket(handover.folder), handover.position)))


class Clerk:
    def __init__(self, uid: int, packer: Packer) -> None:
        self._uid = uid
        self._packer = packer
        self._state = packer.links.engine
        self._engine, self._programs = packer.engine, packer.programs
        self._task: asyncio.Task[None] | None = None
        self._has_news = False
        self._poll: Poll | None = None
        """One that it has yet to go through."""
        self._bundles: dict[bytes, Owner] = {}
        self._submitted_at: dict[bytes, float] = {}
        """By folder: a poll that began earlier says nothing of that bundle."""
        self._complaints: dict[bytes, Receipt] = {}
        self._cancel_at: dict[tuple[bytes, int], float] = {}
        """Of the runs that are being stopped."""
        self._jobs_at_once = delegation.WINDOW_JOBS
        self._paused_until = 0.0
        self._alarm: asyncio.TimerHandle | None = None

    def wake(self, poll: Poll | None = None) -> None:
        self._poll, self._has_news = poll or self._poll, True
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work())

    def wake_after_pause(self) -> None:
        """Nothing can be done about a new job any sooner."""
        if self._alarm is None:
            seconds = self._paused_until - time.monotonic()
            self._alarm = asyncio.get_running_loop().call_later(seconds, self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self.wake()

    async def _work(self) -> None:
        while self._has_news:
            self._has_news = False
            for step in (self._follow, self._pass_on_orders, self._hand_over, self._clear_up):
                try:
                    await step()
                except (EngineError, RefusedError) as error:
                    log.warning("for uid %d: %s", self._uid, error)  # The next poll tries again.
                except Exception:
                    log.exception("for uid %d", self._uid)

    def _jobs(self) -> list[Job]:
        return self._state.cluster.delegated.jobs_of(self._uid)

    async def _follow(self) -> None:
        """Look at the marks of the runs that have been recalled, have started or have gone."""
        poll, self._poll, cluster = self._poll, None, self._state.cluster
        visits = []
        for job in self._jobs():
            handover = _handover(job)
            self._bundles[handover.folder] = job.owner
            is_polled = poll and poll.began > self._submitted_at.get(handover.folder, 0)
            standing = poll.standing(job) if poll else None
            if standing:
                reason = standing.words * standing.is_waiting
                delegation.on_seen(cluster, job, standing.engine_id, reason)
            if (is_polled and not standing) or delegation.is_recalled(cluster, job):
                visits.append(Visit(job, withdraw=True))
            elif standing and not standing.is_waiting and not (job.run and job.run.session):
                visits.append(Visit(job, withdraw=False))
        if visits:
            await self._state.committed()
            await self._visit(visits)

    async def _visit(self, visits: list[Visit]) -> None:
        unclear, withdrawn = list[Visit](), list[str]()
        for (job, withdraw), mark in await self._read_marks(visits):
            is_recalled = delegation.is_recalled(self._state.cluster, job)
            if is_recalled and (mark.is_withdrawn or mark.is_missing):
                withdrawn += filter(None, [_handover(job).engine_id])
            if (is_recalled and mark.is_withdrawn) or not mark.needs_engine:
                await self._settle(job, mark, None)
            elif withdraw:
                unclear.append(Visit(job, withdraw=False))
        if withdrawn:
            await self._engine.cancel(visits[0].job.owner, withdrawn)
        if unclear:
            poll = Poll(0, await self._engine.poll([self._uid], ended=True))
            # A run that ended just before that answer has since finished its mark.
            for (job, _), mark in await self._read_marks(unclear):
                await self._settle(job, mark, poll.standing(job))

    async def _read_marks(self, visits: list[Visit]) -> list[tuple[Visit, Mark]]:
        """Take in what they say of the runs, and return the jobs as they are then."""
        marks = await bundles.read_marks(self._programs, visits)
        cluster, found = self._state.edit(), []
        for visit, mark in zip(visits, marks, strict=False):
            if job := _current(cluster, visit.job):
                run = mark.run(job, cluster.now)
                job = delegation.on_run(cluster, job, run) if run else job
                found.append((visit._replace(job=job), mark))
        return found

    async def _settle(self, job: Job, mark: Mark, standing: Standing | None) -> None:
        handover = _handover(job)
        outcome = mark.outcome(standing, handover.target[0].title(), time.time())
        if outcome is None:
            return
        if job.run and (sandbox := self._state.details(job.details).sandbox):
            try:
                await sandboxes.harvest(self._packer.links, job, sandbox)
            except EngineError as error:
                log.warning("for job %d: %s", job.key.number, error)
                if not job.run.stop:
                    return
        cluster = self._state.edit()
        receipt = self._complaints.get(handover.folder)
        if receipt and outcome.cause is Cause.NOT_STARTED:
            cause = Cause.LAUNCH_FAILED if receipt.is_final else Cause.POSTPONED
            outcome = Outcome(cause, cluster.now, detail=receipt.complaint)
        self._cancel_at.pop((handover.folder, handover.position), None)
        if current := _current(cluster, job):
            delegation.on_ended(cluster, current, outcome, may_have_obeyed=mark.may_have_obeyed)

    async def _pass_on_orders(self) -> None:
        """A cancellation is repeated until the run has gone; a signal is sent at most once."""
        signals, now = self._state.cluster.delegated.signals, time.monotonic()
        by_signal: defaultdict[int, list[str]] = defaultdict(list)
        doomed: list[str] = []
        jobs = [job for job in self._jobs() if job.run and _handover(job).engine_id]
        for job in jobs:
            handover, stop = _handover(job), job.run and job.run.stop
            numbers, name = signals.pop(job.key, []), (handover.folder, handover.position)
            if stop and job.spec.notify and name not in self._cancel_at:
                numbers.append(SIGUSR2)
                self._cancel_at[name] = now + stop.grace_seconds
            elif stop and self._cancel_at.get(name, 0) <= now:
                doomed.append(handover.engine_id)
                self._cancel_at[name] = now + _PAUSE_SECONDS
            for number in numbers:
                by_signal[number].append(handover.engine_id)
        if by_signal or doomed:
            await self._state.committed()
        for number, engine_ids in by_signal.items():
            await self._engine.signal(jobs[0].owner, engine_ids, number)
        if doomed:
            await self._engine.cancel(jobs[0].owner, doomed)

    async def _hand_over(self) -> None:
        cluster = self._state.cluster
        if time.monotonic() < self._paused_until:
            self.wake_after_pause()
            return
        lots = lots_of(self._state, islice(delegation.due(cluster, self._uid), self._jobs_at_once))
        if not lots:
            return
        self._paused_until = time.monotonic() + _GATHERING_SECONDS
        written, failed = await self._packer.pack(lots)
        self._bundles |= {bundle.folder: bundle.lot.jobs[0].owner for bundle in written}
        cluster = self._state.edit()
        for lot, reason in failed:
            delegation.put_off(cluster, lot.jobs, reason)
        offers = [offer for bundle in written for offer in bundle.offers()]
        handed = {job.key: job for job in delegation.hand_over(cluster, offers)}
        await self._state.committed()
        is_well = not failed
        for owner in {job.owner for job in handed.values()}:
            own = [each for each in written if each.lot.jobs[0].owner == owner]
            is_well &= await self._submit(owner, own, handed)
        # A site may limit how many jobs a user has in the engine, and we are not told to what.
        if is_well:
            self._jobs_at_once = min(2 * self._jobs_at_once, delegation.WINDOW_JOBS)
        else:
            self._jobs_at_once = max(len(offers) // 2, 1)
            self._paused_until = time.monotonic() + _PAUSE_SECONDS

    async def _submit(self, owner: Owner, written: list[Bundle], handed: dict[JobKey, Job]) -> bool:
        """Return False if the engine could not take some of them for the moment."""
        going: list[tuple[bytes, list[Job], Consignment]] = []
        for lot, folder in written:
            if jobs := [handed[job.key] for job in lot.jobs if job.key in handed]:
                positions = [_handover(job).position for job in jobs]
                command = (folder + b"/wrapper", folder)
                consignment = Consignment(
                    _ticket(folder), positions, command, jobs[0], lot.partition
                )
                going.append((folder, jobs, consignment))
        receipts = await self._engine.submit(owner, [consignment for *_, consignment in going])
        for (folder, jobs, _), receipt in zip(going, receipts, strict=True):
            self._submitted_at[folder] = time.monotonic()
            if receipt.complaint:
                self._complaints[folder] = receipt
            for job, engine_id in zip(jobs, receipt.engine_ids, strict=False):
                if current := _current(self._state.cluster, job):
                    delegation.on_seen(self._state.cluster, current, engine_id, "")
        return all(receipt.is_final or not receipt.complaint for receipt in receipts)

    async def _clear_up(self) -> None:
        spent = self._bundles.keys() - {_handover(job).folder for job in self._jobs()}
        if not spent:
            return
        await self._state.committed()
        for folder in spent:
            owner = self._bundles.pop(folder)
            self._submitted_at.pop(folder, None)
            self._complaints.pop(folder, None)
        await bundles.remove(self._programs, owner, spent)


def _current(cluster: Cluster, job: Job) -> Job | None:
    """Return a job as it is now, unless it has been purged while we were waiting."""
    current = cluster.delegated.handed.get(job.owner.uid, {}).get(job.key)
    return current if current and _handover(current).folder == _handover(job).folder else None


def _handover(job: Job) -> Handover:
    assert job.handover is not None
    return job.handover


def _ticket(folder: bytes) -> str:
    return to_text(folder[-_TICKET_CHARACTERS:])
