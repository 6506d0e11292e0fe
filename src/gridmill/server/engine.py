"""The core, made durable: group commit, and only then effects and replies."""

import asyncio
import logging
import time
from _blake2 import blake2b  # `hashlib` would load OpenSSL, 5 MB that nothing here uses.
from collections.abc import Callable
from functools import lru_cache
from math import inf
from typing import Protocol, TypeVar

from msgspec import msgpack

from gridmill.link.waiters import Waiters
from gridmill.model.details import Details, Environment, unpack_environment
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.job import Job, State
from gridmill.model.limits import KIB
from gridmill.model.site import Site
from gridmill.server.bulk import BulkReader
from gridmill.server.core import clock, dispatch
from gridmill.server.core.cluster import Changes, Cluster, Effect
from gridmill.server.recorder import Recorder
from gridmill.server.store import Attachments, Receipt, Store, StoreError
from gridmill.server.store.bundles import Bundles
from gridmill.server.store.database import Write
from gridmill.server.usage import BUCKET_SECONDS

Result = TypeVar("Result")

_DIGEST_BYTES = 20
_ERA_JOBS, _LARGEST_ERA_BYTES = 1024, 64 * KIB
_FEW_DETAILS = 4
"""So few are most likely those of arrays, whose payloads the nodes have already."""
_PROBE_SECONDS = 0.5
_LONGEST_SLEEP_SECONDS = 10.0
"""Timers go by the wall clock, which can be set while the loop sleeps."""
_SHORTEST_SLEEP_SECONDS = 0.05
_STEP_SECONDS = 1.0
"""If the wall clock gains or loses this much on the loop's, it has been set."""
_SLACK_SECONDS = 0.001
"""Between slices of long work, so that a request gets all the turns of the loop that it needs."""
_GATHERING_TURNS = 3
"""A commit waits for this many more turns of the loop, which take no time unless there is work.

A request needs several turns to be read, and several more to be answered. On a busy server it
would otherwise wait for a sync in each of them, and few requests would share one. Long work
goes on meanwhile, a slice each turn, so that its slices share a sync too.
"""
_ENOUGH_SHARERS = 16
"""Until so many requests await a commit, it counts its turns anew with each that joins them."""
_SLICES_SECONDS = 0.005
"""After this much of that work no slice begins until the commit, since replies wait for both."""

log = logging.getLogger(__name__)


class Nodes(Protocol):
    """Where effects go."""

    def deliver(self, effects: list[Effect]) -> None: ...

    def start_afresh(self) -> None:
        """Have every node say again what it runs: the server has gone back to its last commit."""


class Engine:
    nodes: Nodes
    """Set by the daemon before the loop's next turn."""

    def __init__(self, store: Store, recorder: Recorder) -> None:
        self._recorder = recorder
        self.store = store
        self.bulk = BulkReader(store)
        self.cluster = self._load()
        self.turns = 0
        """How many times the cluster may have changed."""
        self.trouble = ""
        """Why the store cannot be written. While it is set, nothing changes."""
        self.site_watchers: list[Callable[[Site], None]] = []
        """Each is called with the site once a change to it has been committed."""
        self.job_watchers: list[Callable[[list[Job]], None]] = []
        """Each is called with the jobs that a commit has changed."""
        self.details = lru_cache(maxsize=1024)(self._details)
        self._loop = asyncio.get_running_loop()
        self._advance_after = 0.0
        self._advanced_seconds = 0.0
        self._is_unfinished = False
        """The core has more to do at once."""
        self._attachments = Attachments()
        self._read_ahead: dict[bytes, bytes] = {}
        """While effects are delivered: the blobs that they need."""
        self._commit: asyncio.Future[str] | None = None
        """Is given the trouble, or nothing, when what has changed so far has been committed."""
        self._awaiting_commit: list[asyncio.Future[str]] = []
        """So are these, which unlike a shield of that take no further turn of the loop."""
        self._timer: asyncio.TimerHandle | None = None
        self._next_probe: asyncio.TimerHandle | None = None
        self.fresh_details: set[bytes] | None = None
        """While unused blobs are being looked for, collects the details of jobs that change."""
        self._waiters = Waiters()
        self._clock_lead = time.time() - self._loop.time()
        clock.release_put_off(self.edit())

    def edit(self) -> Cluster:
        """Return the cluster for an event. What it changes is committed within a few turns."""
        if self.trouble:
            raise _unwritable(self.trouble)
        if self._commit is None:
            self._commit = self._loop.create_future()
            self._loop.call_soon(self._gather, self._commit, _GATHERING_TURNS)
        self.cluster.now = now = time.time()
        if abs(step := now - self._loop.time() - self._clock_lead) > _STEP_SECONDS:
            self._clock_lead += step
            clock.on_step(self.cluster, step)
        return self.cluster

    def notice(self, event: Callable[[Cluster], None]) -> None:
        """Apply an event that changes nothing which is stored, even while nothing can be."""
        event(self.cluster if self.trouble else self.edit())

    def attempt(self, event: Callable[[Cluster], Result]) -> Result:
        """Apply an event. If it is refused, drop what it attached; if it breaks, undo it."""
        cluster, blobs = self.edit(), self._attachments.blobs
        attached_before = len(blobs)
        try:
            return event(cluster)
        except RefusedError:
            while len(blobs) > attached_before:
                blobs.popitem()
            raise
        except Exception as error:
            self._undo(error)
            raise _unwritable(self.trouble) from None

    async def committed(self) -> None:
        """Return once all changes so far are on disk, or refuse if they have been undone."""
        if self._commit:
            self._awaiting_commit.append(own := self._loop.create_future())
            if self._attachments.bundles:
                self.flush()
            if trouble := await own:
                raise _unwritable(trouble)

    def view(self) -> Cluster:
        """Return the cluster for reading, with nothing in it that a crash could take back."""
        self.flush()
        self.cluster.now = time.time()
        return self.cluster

    def flush(self) -> None:
        if self._commit is None:
            return
        try:
            self._advance()
            changes, site = self.cluster.take_changes(), self.cluster.site
            lines = self._recorder.before_commit(changes.records, site)
            self._attachments.accounting = lines
            self.store.commit(changes, self._attachments)
        except Exception as error:
            self._undo(error)
        else:
            self.bulk.keep(self._attachments.blobs)
            self._attachments = Attachments()
            self._end_turn()
            self._announce(changes)
            self._recorder.after_commit(changes.records, lines, site)
            self._set_timer()

    def resume(self) -> None:
        """Take changes again, if they have been refused since a commit failed."""
        if self._next_probe:
            self._next_probe.cancel()
            self._next_probe, self.trouble = None, ""
            self.edit()
            self.nodes.start_afresh()

    def stop(self) -> None:
        """Commit what has changed, and then change nothing more."""
        self.flush()
        self.trouble = "it is stopping"
        self.nodes.start_afresh()

    def attach(self, data: bytes) -> bytes:
        """Store `data` with the next commit, unless it has been. Return its digest."""
        digest = blob_digest(data, self.cluster.next_number)
        self._attachments.blobs[digest] = data
        return digest

    def attach_all(self, bundles: Bundles) -> None:
        """`committed` must follow in the same turn, since `blob` does not look into bundles."""
        self._attachments.blobs |= bundles.loose()
        self._attachments.bundles += bundles.compressed

    def write(self, *writes: Write) -> None:
        """Have these made with the next commit, in their order."""
        self.edit()
        self._attachments.writes += writes

    def blob(self, digest: bytes) -> bytes:
        at_hand = self._attachments.blobs.get(digest, self._read_ahead.get(digest))
        return self.store.blob(digest) if at_hand is None else at_hand

    def environment(self, details: Details) -> Environment:
        return unpack_environment(self.blob(details.environment))

    def receipt(self, key: bytes, uid: int) -> Receipt | None:
        return self._attachments.receipts.get((key, uid)) or self.store.receipt(key, uid)

    def keep_receipt(self, key: bytes, uid: int, receipt: Receipt) -> None:
        self._attachments.receipts[key, uid] = receipt

    async def finished(self, key: JobKey) -> None:
        """Return once this job's end has been committed."""
        while (job := self.view().jobs.find(key)) and job.state is not State.FINISHED:
            await self._waiters.wait(key.number)

    def _gather(self, commit: asyncio.Future[str], turns: int, sharers: int = 1) -> None:
        if commit.done():
            return
        if sharers < len(self._awaiting_commit) < _ENOUGH_SHARERS:
            turns, sharers = _GATHERING_TURNS, len(self._awaiting_commit)
        if not turns:
            self.flush()
            return
        self._loop.call_soon(self._gather, commit, turns - 1, sharers)
        try:
            if self._is_unfinished:
                self._advance()
        except Exception as error:
            self._undo(error)

    def _advance(self) -> None:
        """Should scheduling ever raise, it pauses, so that the job at fault can be deleted."""
        if self._is_unfinished and self._advanced_seconds > _SLICES_SECONDS:
            return
        self._is_unfinished, began = False, time.monotonic()
        if began >= self._advance_after:
            self._advance_after = began + _LONGEST_SLEEP_SECONDS
            self._is_unfinished = dispatch.advance(self.cluster)
            self._advance_after = 0.0
            self._advanced_seconds += time.monotonic() - began

    def _details(self, digest: bytes) -> Details:
        return msgpack.decode(self.blob(digest), type=Details)

    def _load(self) -> Cluster:
        site = self.store.site()
        now, settings = time.time(), site.settings
        listed_seconds = max(map(site.keep_completed, [*site.queues, ""]))
        jobs = self.store.listed_jobs(ended_after=now - listed_seconds)
        cluster = Cluster(site, jobs, self.store.next_number(), self.store.job)
        remembered_seconds = settings.fairshare_interval * settings.fairshare_depth
        for piece in self.store.usage(now - remembered_seconds - BUCKET_SECONDS, None):
            for used in piece:
                ended_at = min(now, used.bucket + BUCKET_SECONDS - 1)
                cluster.scheduler.ledger.charge(used.party, ended_at, used.slot_seconds)
        return cluster

    def _end_turn(self) -> None:
        self.turns += 1
        self._advanced_seconds = 0.0
        if self._commit:
            for each in (self._commit, *self._awaiting_commit):
                if not each.cancelled():
                    each.set_result(self.trouble)
            self._commit, self._awaiting_commit = None, []

    def _announce(self, changes: Changes) -> None:
        self._deliver(changes.effects)
        for watcher in self.site_watchers if changes.site else ():
            watcher(self.cluster.site)
        for job_watcher in self.job_watchers:
            job_watcher(changes.jobs)
        if self._waiters:
            for job in changes.jobs:
                if job.array or job.state is State.FINISHED:
                    self._waiters.wake(job.key.number)
        if self.fresh_details is not None:
            self.fresh_details.update(job.details for job in changes.jobs)

    def _deliver(self, effects: list[Effect]) -> None:
        """To start a job takes three blobs, each of which could be a round trip to the store."""
        digests = {message.details for _, message in effects if isinstance(message, Job)}
        if len(digests) > _FEW_DETAILS:
            self._read_ahead = self.store.blobs(digests)
            details = map(self.details, digests)
            parts = {part for each in details for part in (each.script, each.environment)}
            self._read_ahead = self.store.blobs(parts)
        self.nodes.deliver(effects)
        self._read_ahead = {}

    def _set_timer(self) -> None:
        now = time.time()
        due = min(dispatch.next_timer(self.cluster) or inf, now + _LONGEST_SLEEP_SECONDS)
        delay = _SLACK_SECONDS if self._is_unfinished else max(due - now, _SHORTEST_SLEEP_SECONDS)
        if self._timer is None or self._loop.time() + delay < self._timer.when() - _SLACK_SECONDS:
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_later(delay, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        if not self.trouble:
            self.edit()

    def _undo(self, error: Exception) -> None:
        """Go back to the last commit, as a restart would, and change nothing until it works."""
        log.error("cannot commit: %s", error, exc_info=not isinstance(error, StoreError))
        self.trouble = str(error) or type(error).__name__
        self._attachments = Attachments()
        self._end_turn()
        self.nodes.start_afresh()
        self.cluster = self._load()
        self._next_probe = self._loop.call_later(_PROBE_SECONDS, self._probe)

    def _probe(self) -> None:
        try:
            self.store.probe()
        except StoreError:
            self._next_probe = self._loop.call_later(_PROBE_SECONDS, self._probe)
        else:
            log.info("the store can be written again")
            self.resume()


def digest_of(data: bytes) -> bytes:
    return blake2b(data, digest_size=_DIGEST_BYTES).digest()


def blob_digest(data: bytes, job_number: int) -> bytes:
    """Return the name of a blob that comes at about the time of this job.

    Those of one era lie together in the store's index, so that adding to them writes a few pages
    however long the history. The price is a copy for each era, which large ones are spared.
    """
    era = job_number // _ERA_JOBS if len(data) <= _LARGEST_ERA_BYTES else 0
    return (era % 2**32).to_bytes(4) + digest_of(data)


def _unwritable(trouble: str) -> RefusedError:
    return RefusedError(
        Fault.SYSTEM, f"the server cannot write its state ({trouble}); nothing was changed"
    )
