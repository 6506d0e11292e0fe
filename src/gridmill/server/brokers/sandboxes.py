"""Sandboxes in the store: inputs from a broker and to the nodes, outputs the other way.

To a node, the server is the courier of these files, and speaks as one (`link.files`).
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from itertools import count

from msgspec import msgpack

from gridmill.link import files, site
from gridmill.link.exchange import BROKEN, Exchange, connection_on
from gridmill.link.frames import ProtocolError
from gridmill.link.node import Item
from gridmill.model import limits
from gridmill.model.attempt import FILE_NAME, InputFile, Piece, new_digest
from gridmill.model.details import Sandbox
from gridmill.model.errors import RefusedError
from gridmill.model.job import Job
from gridmill.model.text import printable, to_text
from gridmill.server.brokers.reports import Harvest, harvest_of
from gridmill.server.engine import Engine
from gridmill.server.store import StoreError, attempts
from gridmill.server.store.attempts import Standing
from gridmill.server.store.database import Write

Files = dict[bytes, InputFile]
"""By stored name."""

_BYTES_PER_COMMIT = 1024 * 1024
_WRITES_PER_COMMIT = 2000
_decode_piece = msgpack.Decoder(tuple[str, bytes]).decode


class _Writer:
    """Commits a long transfer bit by bit, and raises if any bit has been undone."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._writes: list[Write] = []
        self._bytes = 0

    async def add(self, *writes: Write, size: int = 0) -> None:
        self._writes += writes
        self._bytes += size
        if self._bytes >= _BYTES_PER_COMMIT or len(self._writes) >= _WRITES_PER_COMMIT:
            await self.commit()

    async def commit(self) -> None:
        self._engine.write(*self._writes)
        self._writes, self._bytes = [], 0
        await self._engine.committed()


class Inputs:
    """Each is stored once for each broker, none of which can name another's."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._arriving: dict[bytes, asyncio.Future[None]] = {}
        self._promised_bytes = Counter[str]()
        """By broker, for the requests that are being read."""

    @contextmanager
    def room_for(self, broker: str, sandboxes: list[Files]) -> Iterator[Files]:
        """Yield the files of those sandboxes that fit within what is kept for one broker."""
        named = {name: file for each in sandboxes for name, file in each.items()}
        lacking, fitting, taken = self._lacking(named), Files(), 0
        kept = self._engine.store.attempts.input_bytes(broker.encode()) if lacking else 0
        room = max(limits.INPUT_BYTES_PER_BROKER - kept - self._promised_bytes[broker], 0)
        for each in sandboxes:
            size = sum(each[name].size for name in each if name in lacking and name not in fitting)
            if taken + size <= room:
                fitting |= each
                taken += size
        self._promised_bytes[broker] += taken
        try:
            yield fitting
        finally:
            self._promised_bytes[broker] -= taken

    async def obtain(self, exchange: Exchange[site.Request], needed: Files) -> None:
        """Have the broker send those files that are not here or on the way."""
        while needed := self._lacking(needed):
            wanted = {name: file for name, file in needed.items() if name not in self._arriving}
            if wanted:
                await self._receive(exchange, wanted)
                needed = {name: file for name, file in needed.items() if name not in wanted}
            else:
                await asyncio.wait({self._arriving[name] for name in needed})

    def _lacking(self, needed: Files) -> Files:
        present = self._engine.store.attempts.input_sizes(needed)
        return {name: file for name, file in needed.items() if name not in present}

    async def _receive(self, exchange: Exchange[site.Request], wanted: Files) -> None:
        """A file that is not what its digest says is left incomplete."""
        over, writer = asyncio.get_running_loop().create_future(), _Writer(self._engine)
        self._arriving |= dict.fromkeys(wanted, over)
        try:
            await exchange.send(site.Need([file.digest for file in wanted.values()]))
            for name, file in wanted.items():
                await writer.add(*attempts.opening_input(name, time.time()))
                digest, size, positions = new_digest(), 0, count()
                while data := (await exchange.expect(site.Content)).data:
                    if len(data) > site.PIECE_BYTES:
                        raise ProtocolError("a part of a file is over the limit")
                    digest.update(data)
                    if (size := size + len(data)) <= file.size:
                        piece = attempts.putting_piece(name, next(positions), data)
                        await writer.add(piece, size=len(data))
                if (digest.digest(), size) == (file.digest, file.size):
                    await writer.add(attempts.closing_input(name, size))
            await writer.commit()
        finally:
            for name in wanted:
                del self._arriving[name]
            over.set_result(None)


def input_name(broker: str, file: InputFile) -> bytes:
    return b"%b %b" % (broker.encode(), file.digest)


async def serve_node(
    engine: Engine, job: Job, sandbox: Sandbox, item: Item, transport: asyncio.Transport
) -> None:
    """Take over a connection on which a job's node has asked for its sandbox, or brings it."""
    if transport.is_closing():
        return
    line = Exchange(*connection_on(transport), files.MESSAGES)
    try:
        await line.send(files.Met())
        if item.kind == "stagein":
            await give_inputs(engine, sandbox, line)
        else:
            await take_outputs(engine, job, line)
    except (*BROKEN, RefusedError, StoreError):
        pass  # The node comes again.
    finally:
        line.close()


async def outputs(engine: Engine, standings: list[Standing]) -> AsyncIterator[list[Piece]]:
    batch, size = list[Piece](), 0
    for standing in standings:
        job, harvest = standing.job, harvest_of(standing)
        if not (job and harvest):
            continue
        for position in range(harvest.pieces):
            stored = engine.store.attempts.piece(attempts.output_name(job.key.number), position)
            if stored is None:
                raise ProtocolError("an attempt was released while it was being fetched")
            batch.append(Piece(standing.key, *_decode_piece(stored)))
            if (size := size + len(stored)) >= site.PIECE_BYTES:
                yield batch
                batch, size = [], 0
                await asyncio.sleep(0)
    yield batch


async def give_inputs(engine: Engine, sandbox: Sandbox, line: Exchange[files.Message]) -> None:
    now_ns = time.time_ns()
    sizes = engine.store.attempts.input_sizes(file.stored_as for file in sandbox.inputs)
    for name, stored_as, mode in sandbox.inputs:
        if stored_as not in sizes:
            await line.send(files.Failed("the site no longer has it", name))
            return
        await line.send(files.Entry(name, mode, now_ns, is_one_of_several=True))
        for data in _pieces(engine, stored_as, sizes[stored_as]):
            await line.send(files.Chunk(data))
            await asyncio.sleep(0)
    await line.send(files.End())


def _pieces(engine: Engine, name: bytes, size: int) -> Iterator[bytes]:
    positions = count()
    while size > 0:
        data = engine.store.attempts.piece(name, next(positions))
        if data is None:
            raise ProtocolError("the file was dropped while it was being read")
        size -= len(data)
        yield data


async def take_outputs(engine: Engine, job: Job, line: Exchange[files.Message]) -> None:
    await line.expect(files.Prepare)
    await line.send(files.Prepared(b""))
    await line.expect(files.Put)
    number, writer = job.key.number, _Writer(engine)
    is_awaited = engine.store.attempts.is_awaited(number)
    sizes: dict[str, int] = {}
    name, pieces, total_bytes, remarks = "", 0, 0, files.Remarks()
    while not isinstance(message := await line.receive(), files.End):
        if isinstance(message, files.Remarks):
            remarks = message
            continue
        data = message.data if isinstance(message, files.Chunk) else b""
        if isinstance(message, files.Entry):
            name = printable(to_text(message.path))
        sizes[name] = sizes.get(name, 0) + len(data)
        total_bytes += len(data)
        is_over = total_bytes > limits.SANDBOX_BYTES or len(sizes) > limits.SANDBOX_FILES
        if is_over or not FILE_NAME.match(name):
            raise ProtocolError("no node would send this")
        if is_awaited:
            stored = msgpack.encode((name, data))
            piece = attempts.putting_piece(attempts.output_name(number), pieces, stored)
            await writer.add(piece, size=len(stored))
            pieces += 1
    said = (printable(each[: limits.PATH_BYTES]) for each in (remarks.failure, remarks.shortfall))
    harvest = Harvest(job.attempt, pieces, tuple(sizes.items()), *said)
    await writer.add(attempts.harvesting(number, msgpack.encode(harvest)))
    await writer.commit()
    await line.send(files.End())
