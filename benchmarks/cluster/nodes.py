"""Simulated nodes, each with the key and the link of a real one, and the messages of its agent."""

import asyncio
import ctypes
import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from lab import FORK

from gridmill.link.frames import Unpacker, pack
from gridmill.link.network.gateway import Follower
from gridmill.link.network.greeting import Greeting, Token
from gridmill.link.network.membership import Membership
from gridmill.link.network.streams import Purpose
from gridmill.link.network.wire import new_secret_key
from gridmill.link.node import (
    NODE_PROTOCOL,
    ORDERS,
    Configure,
    Ended,
    Forget,
    Hello,
    Payload,
    RunId,
    Start,
    Started,
)
from gridmill.model.outcome import Cause, Outcome
from gridmill.model.site import Declaration

LASTING = b"sleep infinity\n"
"""The last line of a job that never ends. Any other ends at once, unless it is a node's first."""

_PID, _MEMORY_BYTES = 4242, 2**36


class Tally(ctypes.Structure):
    """What the nodes have seen, in memory that the benchmark shares."""

    _fields_ = [(name, ctypes.c_long) for name in ("greeted", "started", "forgotten")]


class Node(asyncio.Protocol):
    def __init__(self, name: str, tally: Tally, all_busy: asyncio.Barrier) -> None:
        self._all_busy = all_busy
        self._first_end: asyncio.Task[None] | None = None
        self._name = name
        self._tally = tally
        self._runs: set[RunId] = set()
        self._script = b""

    async def serve(self, address: str, token: Token) -> None:
        """Join as `gridmill up --join` does, and then follow the server as a gateway does."""
        key, cluster = new_secret_key(), Membership(token.server_key, [address])
        joining = Greeting(name=self._name, is_passing=True, token=token.secret)
        (await Follower(key, joining, cluster).connect()).close("")
        follower = Follower(key, Greeting(name=self._name), cluster)
        while True:
            uplink = await follower.connect()
            uplink.streams.start(self, Purpose.NODE)
            await uplink.lost

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._unpacker = cast(asyncio.Transport, transport), Unpacker(ORDERS)
        hello = Hello(NODE_PROTOCOL, self._name, Declaration(1), _MEMORY_BYTES, list(self._runs))
        self._transport.write(pack(hello))

    def data_received(self, data: bytes) -> None:
        for order in self._unpacker.feed(data):
            match order:
                case Configure():
                    self._tally.greeted += 1
                case Payload(script):
                    self._script = script
                case Start(run):
                    self._start(run)
                case Forget(run):
                    self._runs.remove(run)
                    self._tally.forgotten += 1

    def _start(self, run: RunId) -> None:
        self._runs.add(run)
        self._tally.started += 1
        outputs = (b"/home/someone/job.o%d" % run.number, b"/home/someone/job.e%d" % run.number)
        self._transport.write(pack(Started(run, _PID, 0, _PID, outputs)))
        if self._first_end is None:
            self._first_end = asyncio.create_task(self._end_with_the_others(run))
        elif not self._script.endswith(LASTING):
            self._end(run)

    async def _end_with_the_others(self, run: RunId) -> None:
        """Or the first few hundred nodes would be free again before the last were ever needed."""
        await self._all_busy.wait()
        self._end(run)

    def _end(self, run: RunId) -> None:
        outcome = Outcome(Cause.EXITED, time.time(), 0)
        self._transport.write(pack(Ended(run, outcome, pid=_PID)))


@contextmanager
def simulated(count: int, address: str, token: str) -> Iterator[Tally]:
    """Have nodes join all at once, from one process."""
    tally = FORK.RawValue(Tally)

    async def serve() -> None:
        gc.disable()
        all_busy = asyncio.Barrier(count)
        nodes = [Node(f"n{index}", tally, all_busy) for index in range(count)]
        await asyncio.gather(*(node.serve(address, Token.parse(token)) for node in nodes))

    process = FORK.Process(target=lambda: asyncio.run(serve()))
    process.start()
    try:
        yield tally
    finally:
        process.kill()
        process.join()
