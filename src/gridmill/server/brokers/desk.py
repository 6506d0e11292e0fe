"""Answering brokers. Each reaches its jobs only by its own keys, and so no one else's."""

import asyncio
import os
import time
from contextlib import suppress
from functools import partial
from itertools import islice

from gridmill import __version__
from gridmill.link import site as talk
from gridmill.link.exchange import BROKEN, Exchange
from gridmill.link.results import Explanation
from gridmill.model.attempt import Terms
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.job import Job
from gridmill.server.access import Caller, Proof
from gridmill.server.brokers import sandboxes, upkeep
from gridmill.server.brokers.admission import Admission, Broker
from gridmill.server.brokers.reports import report_on
from gridmill.server.core import offer
from gridmill.server.session import Services, Session
from gridmill.server.store import StoreError
from gridmill.server.store.attempts import NO_JOB, Standing

_REPORTS_PER_MESSAGE = 1000


class _Follower:
    """Notes which jobs have changed. A slow broker is told only where each stands at last."""

    def __init__(self) -> None:
        self._numbers: set[int] = set()
        self._has_news = asyncio.Event()

    def on_changes(self, jobs: list[Job]) -> None:
        self.add(*(job.key.number for job in jobs if not (job.is_task or job.array)))

    def add(self, *numbers: int) -> None:
        self._numbers.update(numbers)
        if numbers:
            self._has_news.set()

    async def take(self) -> list[int]:
        await self._has_news.wait()
        some = list(islice(self._numbers, _REPORTS_PER_MESSAGE))
        self._numbers.difference_update(some)
        if not self._numbers:
            self._has_news.clear()
        return some


class Desk:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._engine = services.engine
        self._stored = services.engine.store.attempts
        self._inputs = sandboxes.Inputs(services.engine)
        self._followers: set[_Follower] = set()

    def protocol(self, paired: str | None) -> asyncio.Protocol:
        """Return what serves one request: of a paired broker, or of the installation's own."""
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), partial(self._serve, paired))

    async def _serve(
        self, paired: str | None, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        exchange = Exchange(reader, writer, talk.REQUESTS)
        try:
            with suppress(*BROKEN, asyncio.CancelledError):
                hello, request = await exchange.expect(talk.Hello), await exchange.receive()
                # No paired broker's name has a colon.
                broker = Broker(paired or f"own:{hello.broker}", paired is not None)
                try:
                    reply = await self._answer(broker, request, exchange)
                except (RefusedError, StoreError) as error:
                    reply = talk.Failed(str(error))
                await exchange.send(reply)
        finally:
            exchange.close()

    async def _answer(
        self, broker: Broker, request: talk.Request, exchange: Exchange[talk.Request]
    ) -> talk.Reply:
        match request:
            case talk.Describe():
                return talk.Described(self._terms(broker))
            case talk.Submit():
                admission = Admission(self._services, self._inputs, broker)
                return talk.Submitted(await admission.submit(exchange, request))
            case talk.Follow():
                await self._follow(broker, exchange)
            case talk.Cancel(keys) | talk.Release(keys):
                is_final = isinstance(request, talk.Release)
                await upkeep.withdraw(self._engine, broker.name, keys, release=is_final)
                for follower in () if is_final else self._followers:
                    follower.add(NO_JOB)
            case talk.Fetch(keys):
                async for pieces in sandboxes.outputs(self._engine, self._standings(broker, keys)):
                    await exchange.send(talk.Pieces(pieces))
            case talk.Why(key):
                return talk.Explained(await self._explain(broker, key))
            case _:
                raise RefusedError(Fault.USAGE, "this is not a broker's request")
        return talk.Done()

    def _terms(self, broker: Broker) -> Terms:
        cluster = self._engine.view()
        offered = offer.describe(cluster, __version__, os.uname().machine)
        if not broker.is_paired:
            return Terms(offered)
        known = cluster.site.trust.brokers.get(broker.name)
        return Terms(offered, *map(frozenset, (known.users, known.vos) if known else ((), ())))

    async def _follow(self, broker: Broker, exchange: Exchange[talk.Request]) -> None:
        """Return when the broker hangs up."""
        follower = _Follower()
        self._followers.add(follower)
        self._engine.job_watchers.append(follower.on_changes)
        telling = asyncio.create_task(self._keep_telling(broker, follower, exchange))
        try:
            await exchange.receive()
        finally:
            telling.cancel()
            self._engine.job_watchers.remove(follower.on_changes)
            self._followers.remove(follower)

    async def _keep_telling(
        self, broker: Broker, follower: _Follower, exchange: Exchange[talk.Request]
    ) -> None:
        async def tell(standings: list[Standing]) -> None:
            server, now = self._engine.cluster.site.name, time.time()
            if standings:
                await exchange.send(talk.News([report_on(each, server, now) for each in standings]))
            await asyncio.sleep(0)

        try:
            with suppress(*BROKEN, StoreError):
                for standings in self._stored.standings(broker.name, _REPORTS_PER_MESSAGE):
                    await tell(standings)
                await exchange.send(talk.Done())
                while True:
                    await tell(self._stored.standings_of(broker.name, await follower.take()))
        finally:
            exchange.close()

    def _standings(self, broker: Broker, keys: list[str]) -> list[Standing]:
        numbers = {entry.number for entry in self._stored.entries(broker.name, keys).values()}
        return self._stored.standings_of(broker.name, numbers - {NO_JOB})

    async def _explain(self, broker: Broker, key: str) -> Explanation:
        entry = self._stored.entries(broker.name, [key]).get(key)
        job = self._engine.view().jobs.find(JobKey(entry.number)) if entry else None
        if job is None:
            return Explanation("the site does not have it")
        uid, proof = job.owner.uid, Proof.MAPPED if broker.is_paired else Proof.KERNEL
        owner = Caller(uid, await self._services.accounts.of(uid), job.spec.submit_host, proof)
        session = Session(self._services, owner, b"")
        return session.explainer().explain(session.job(str(job.key.number)))
