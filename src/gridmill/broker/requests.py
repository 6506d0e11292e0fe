"""Answering users' requests, which the server has vouched for."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing, suppress
from functools import partial

from msgspec import msgpack

from gridmill.broker import api
from gridmill.broker.api import GridJob, GridState
from gridmill.broker.core.job import Batch, Job
from gridmill.broker.directory import Directory, Listing
from gridmill.broker.engine import Engine, give_way, pieces
from gridmill.broker.explain import Explainer
from gridmill.broker.intake import Intake
from gridmill.broker.liaisons import Liaisons
from gridmill.link import dial
from gridmill.link.api import Reply
from gridmill.link.broker import Relayed, Standing, read_frame
from gridmill.link.exchange import in_time
from gridmill.link.frames import UNDECODABLE
from gridmill.link.locate import host_name
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.limits import JOBS_PER_REQUEST, enforce
from gridmill.model.text import quoted, to_bytes
from gridmill.server.store.database import StoreError

_encode = msgpack.Encoder().encode
_decode_relayed = msgpack.Decoder(Relayed).decode
_decode_request = msgpack.Decoder(api.Request).decode

log = logging.getLogger(__name__)


class Requests:
    def __init__(self, engine: Engine, liaisons: Liaisons) -> None:
        self._engine = engine
        self._liaisons = liaisons
        self._intake = Intake(engine, host_name())
        self._directory = Directory()
        self._explainer = Explainer(engine, liaisons)

    def protocol(self) -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._serve)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        gone = (ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError)
        with closing(writer), suppress(*gone):
            relayed = _decode_relayed((await read_frame(reader))[1])
            try:
                async for result in self._results(relayed, reader):
                    writer.write(dial.frame(dial.REPLY, _encode(Reply(result, more=True))))
                    await writer.drain()
                    await asyncio.sleep(0)
                writer.write(dial.frame(dial.EXIT, b""))
            except gone:
                raise
            except Exception as error:
                writer.write(dial.frame(dial.REFUSAL, _encode(_refusal(error))))

    async def _results(
        self, relayed: Relayed, reader: asyncio.StreamReader
    ) -> AsyncIterator[object]:
        engine, standing = self._engine, relayed.standing
        try:
            request = _decode_request(relayed.request)
        except UNDECODABLE as error:
            raise RefusedError(Fault.USAGE, f"malformed request: {error}") from None
        if standing.objection and isinstance(request, api.Lacking | api.Upload | api.Submit):
            raise RefusedError(Fault.BAD_USER, standing.objection)
        match request:
            case api.Lacking(digests):
                enforce(len(digests), api.IDS_PER_REQUEST, "files in one request")
                yield engine.inputs.lacking(standing.uid, digests, time.time())
            case api.Upload(chunks):
                enforce(len(chunks), api.IDS_PER_REQUEST, "chunks in one request")
                await engine.inputs.take(standing.uid, chunks, time.time())
            case api.Submit():
                await self._liaisons.refresh()
                yield await self._intake.take(standing, relayed.request_id, request)
            case api.Start(job_id):
                await self._start(self._find(job_id, standing.owns)[1])
            case api.Query(None):
                for infos in self._all_of(standing):
                    yield infos
            case api.Query(list(ids)):
                async for found in self._each(ids, standing.oversees):
                    yield [self._info(*each) for each in found]
            case api.QueryNodes(job_id):
                batch, job = self._find(job_id, standing.oversees)
                async for nodes in engine.stored(job.node_numbers):
                    yield [self._info(batch, node) for node in nodes]
            case api.Wait(ids, timeout_seconds):
                numbers = await self._numbers(ids, standing.oversees)
                yield await in_time(reader, engine.until_ended(numbers), timeout_seconds)
            case api.Cancel(ids):
                await self._cancel(await self._numbers(ids, standing.oversees))
            case api.Read():
                yield self._read(request, standing)
            case api.Clear(ids):
                async for found in self._each(ids, standing.owns):
                    await self._change(engine.ledger.clear, [job for _, job in found])
            case api.Why(job_id):
                get_listing = partial(self._directory.listing, relayed.sources)
                await self._liaisons.refresh()
                yield await self._explainer.explain(
                    *self._find(job_id, standing.oversees), get_listing
                )
            case api.Summarize():
                yield self._summary()
            case api.Publish():
                listing = await self._directory.listing(relayed.sources)
                await self._liaisons.refresh()
                yield self._publication(listing)

    def _find(self, job_id: str, is_allowed: Callable[[int], bool]) -> tuple[Batch, Job]:
        if (found := self._engine.find(job_id)) is None:
            raise RefusedError(Fault.UNKNOWN_JOB, f"there is no job {quoted(job_id.strip())}")
        if not is_allowed(found[0].uid):
            raise RefusedError(Fault.UNAUTHORIZED, f"{job_id.strip()} belongs to another user")
        return found

    async def _each(
        self, ids: list[str], is_allowed: Callable[[int], bool]
    ) -> AsyncIterator[list[tuple[Batch, Job]]]:
        enforce(len(ids), JOBS_PER_REQUEST, "jobs in one request")
        for some in pieces(ids):
            yield [self._find(job_id, is_allowed) for job_id in some]
            await asyncio.sleep(0)

    async def _numbers(self, ids: list[str], is_allowed: Callable[[int], bool]) -> list[int]:
        return [job.number async for found in self._each(ids, is_allowed) for _, job in found]

    def _all_of(self, standing: Standing) -> Iterator[list[GridJob]]:
        store = self._engine.store
        for batch in store.batches_of(standing.uid) if standing.is_trusted else ():
            for numbers in pieces(batch.numbers):
                yield [self._info(batch, job) for job in store.jobs(numbers, with_nodes=False)]

    async def _start(self, stored: Job) -> None:
        if stored.parent:
            raise RefusedError(Fault.WRONG_STATE, "a node is started with its parent")
        if stored.is_held and stored.has_ended:
            fate = "was cancelled" if stored.is_cancelling else "expired"
            raise RefusedError(Fault.WRONG_STATE, f"it {fate} before it was started")
        ledger = self._engine.ledger
        await self._change(ledger.start, ledger.live([stored.number]))

    async def _change(self, action: Callable[[Job], None], jobs: list[Job]) -> None:
        """The ledger takes nothing back. So all of this is done, even if none can be stored yet."""
        engine = self._engine
        for position, some in enumerate(pieces(jobs)):
            if position:
                await give_way()
            with suppress(StoreError), engine.changing():
                for job in some:
                    action(job)
        try:
            engine.commit()
        except StoreError as error:
            raise RefusedError(
                Fault.SYSTEM,
                f"the broker cannot write its state ({error}); the change takes effect once it "
                "can, unless the broker is restarted first",
            ) from None

    async def _cancel(self, numbers: list[int]) -> None:
        live = self._engine.ledger.live
        named = live(dict.fromkeys(numbers))
        everyone = [each for job in named for each in (job, *live(job.node_numbers))]
        await self._change(self._engine.dispatcher.cancel, everyone)

    def _read(self, request: api.Read, standing: Standing) -> list[api.OutputChunk]:
        enforce(len(request.ids), api.IDS_PER_REQUEST, "jobs in one request")
        jobs = (self._find(job_id, standing.owns)[1] for job_id in request.ids)
        numbers = (job.number if job.outputs else 0 for job in jobs)
        return self._engine.outputs.read(numbers, request.place)

    def _info(self, batch: Batch, job: Job) -> GridJob:
        is_placed = job.is_at_site or job.has_ended
        return GridJob(
            batch.id(job.number),
            job.state,
            batch.owner,
            job.events,
            job.name,
            job.nodes,
            self._explainer.reason(job),
            *((job.ce, job.site, job.id_at_site) if is_placed else ("", "", "")),
            job.exit_code,
            job.outputs,
            job.tags,
        )

    def _summary(self) -> api.Summary:
        market = self._engine.market
        sites = [
            api.SiteInfo(name, len(each.offer.queues), "") for name, each in market.terms.items()
        ]
        sites += (api.SiteInfo(name, 0, trouble) for name, trouble in market.troubles.items())
        states = Counter(job.state for job in self._engine.ledger.jobs.values() if not job.nodes)
        jobs = {state: states[state] for state in GridState if states[state]}
        return api.Summary(sorted(sites, key=lambda site: site.name), jobs)

    def _publication(self, listing: Listing) -> api.Publication:
        market = self._engine.market
        live = [(site, market.ldif(offer)) for site, offer in market.offers().items() if site]
        texts = [(name, to_bytes(text)) for name, text in (*live, *listing.texts.items())]
        return api.Publication(texts, [*market.troubles.values(), *listing.troubles])


def _refusal(error: Exception) -> tuple[Fault, str]:
    if isinstance(error, RefusedError):
        return error.fault, error.detail
    if isinstance(error, StoreError):
        return Fault.SYSTEM, f"the broker cannot use its state: {error}"
    log.exception("a request failed")
    return Fault.SYSTEM, "the broker failed on this request; its log has the cause"
