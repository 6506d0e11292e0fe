"""Slow, regular work on the store, done in slices between other work."""

import asyncio
import logging
import time
from math import inf

from gridmill.model.errors import RefusedError
from gridmill.server.accounting import AccountingLog
from gridmill.server.engine import Engine
from gridmill.server.store import StoreError

_ROUND_SECONDS = 2.0
_SWEEP_SECONDS = 3600.0
_ROWS_PER_SLICE = 1000

log = logging.getLogger(__name__)


async def keep_house(engine: Engine, accounting: AccountingLog) -> None:
    receipts_swept_at, blobs_swept_at, has_purged = time.monotonic(), -inf, False
    sandboxes_swept_at = -inf
    while True:
        await asyncio.sleep(_ROUND_SECONDS)
        if engine.trouble:
            continue
        try:
            accounting.checkpoint()
            has_purged = await _purge_history(engine) or has_purged
            if has_purged and time.monotonic() - blobs_swept_at > _SWEEP_SECONDS:
                await _sweep_blobs(engine)
                blobs_swept_at, has_purged = time.monotonic(), False
            if time.monotonic() - receipts_swept_at > _SWEEP_SECONDS:
                engine.store.expire_receipts(time.time())
                receipts_swept_at = time.monotonic()
            if time.monotonic() - sandboxes_swept_at > _SWEEP_SECONDS:
                await _sweep_sandboxes(engine)
                sandboxes_swept_at = time.monotonic()
        except (StoreError, RefusedError) as error:
            log.warning("housekeeping has to wait: %s", error)


async def _purge_history(engine: Engine) -> bool:
    """Drop the jobs that are past `job_history_duration`, and return whether there were any."""
    purged = False
    while seconds := (cluster := engine.view()).site.settings.job_history_duration:
        listed_since = min((ends[0][0] for ends in cluster.finished.values() if ends), default=inf)
        if not engine.store.purge(min(time.time() - seconds, listed_since), _ROWS_PER_SLICE):
            break
        purged = True
        await asyncio.sleep(0)
    return purged


async def _sweep_sandboxes(engine: Engine) -> None:
    if engine.store.attempts.is_in_use():
        from gridmill.server.brokers.upkeep import sweep

        await sweep(engine)


async def _sweep_blobs(engine: Engine) -> None:
    """Drop the scripts, environments and details that no stored job refers to."""
    live: set[bytes] = set()

    def mark(digests: set[bytes]) -> None:
        for digest in digests - live:
            details = engine.details(digest)
            live.update((digest, details.script, details.environment))

    engine.fresh_details = fresh = set[bytes]()
    try:
        for jobs in engine.store.all_jobs(_ROWS_PER_SLICE):
            mark({job.details for job in jobs})
            await asyncio.sleep(0)
        for digests in engine.store.all_digests(_ROWS_PER_SLICE):
            engine.flush()
            mark(fresh)
            fresh.clear()
            engine.store.drop_blobs([digest for digest in digests if digest not in live])
            await asyncio.sleep(0)
    finally:
        engine.fresh_details = None
