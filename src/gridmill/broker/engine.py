"""The core together with its store and its clock. Nothing is sent or shown before it is stored."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager

from gridmill.broker.core.dispatch import Dispatcher
from gridmill.broker.core.job import Batch, Job, parse_id
from gridmill.broker.core.ledger import Ledger
from gridmill.broker.core.market import Market
from gridmill.broker.sandboxes import Inputs, Outputs
from gridmill.broker.slices import Items, slices
from gridmill.broker.store import Store
from gridmill.link.waiters import Waiters
from gridmill.model.offer import Offer

_JOBS_PER_TURN = 500
_PAUSE_SECONDS = 0.003


def pieces(jobs: Items) -> Iterator[Items]:
    """Cut up work on many jobs, so that others can have a turn in between."""
    return slices(jobs, _JOBS_PER_TURN)


async def give_way() -> None:
    """Another user's job takes dozens of the loop's turns, and would wait for a piece in each."""
    await asyncio.sleep(_PAUSE_SECONDS)


class Engine:
    def __init__(self, store: Store, ldif: Callable[[Offer], str]) -> None:
        self.store = store
        self.inputs = Inputs(store.database)
        self.outputs = Outputs(store.database)
        self.ledger = Ledger()
        self.market = Market(ldif, random.Random())
        self.dispatcher = Dispatcher(self.ledger, self.market)
        self.stirred = asyncio.Event()
        """There may be jobs to match or to send."""
        self._waiters = Waiters()
        with self.changing():
            for batch, wants, jobs in store.unended():
                self.dispatcher.admit(batch, wants, jobs)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Store what is done within, where there must be no `await`.

        If that raises `StoreError`, the changes stay in memory and go with the next commit.
        """
        self.ledger.now = time.time()
        yield
        self.stirred.set()
        self.commit()

    def commit(self) -> None:
        if (ledger := self.ledger).changed:
            self.store.commit(ledger.changed.values(), ledger.closed, ledger.now)
            for number in ledger.changed if self._waiters else ():
                if number not in ledger.jobs:
                    self._waiters.wake(number)
            ledger.changed.clear()
            ledger.closed.clear()

    def find(self, job_id: str) -> tuple[Batch, Job] | None:
        """Return a job as it is stored."""
        token, index = parse_id(job_id)
        batch = self.store.batch(token)
        if batch is None or index >= batch.count:
            return None
        return batch, self.store.jobs(batch.numbers[index : index + 1])[0]

    async def stored(self, numbers: range) -> AsyncIterator[list[Job]]:
        for some in pieces(numbers):
            yield self.store.jobs(some)
            await asyncio.sleep(0)

    async def forget(self, ended_before: float) -> None:
        for batch in self.store.closed_before(ended_before):
            for some in pieces(batch.numbers):
                self.store.drop(batch, some)
                await give_way()

    async def until_ended(self, numbers: Iterable[int]) -> None:
        """Return once their ends are stored, which a full disk can put off."""
        for number in numbers:
            if number in self.ledger.jobs or number in self.ledger.changed:
                await self._waiters.wait(number)
