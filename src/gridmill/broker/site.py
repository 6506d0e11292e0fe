"""A site as a broker uses it, whether that is its own installation or one paired with it.

An attempt's life, in which every step may be repeated without harm:

1. The broker commits the attempt's key and site, and only then calls `submit`. Until that has
   returned, the attempt may or may not be there: it is sent again, and to no other site.
2. `follow` reports it as waiting, running and ended. Steps may be skipped.
3. The broker calls `fetch`, and commits the ending and the files.
4. The broker calls `release`. Until then the site keeps all of it, however long that takes.

Calls may be made at the same time. Each raises `UnreachableError` if the site is out of touch or
cannot write its state; none retries, and the next call connects anew.
"""

from collections import Counter
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from gridmill.broker.slices import slices
from gridmill.link import site as talk
from gridmill.link.exchange import BROKEN, Connection, Exchange
from gridmill.link.frames import ProtocolError
from gridmill.link.results import Explanation
from gridmill.model import limits, work
from gridmill.model.attempt import Attempt, Piece, Refusal, Report, Terms
from gridmill.model.errors import RefusedError, UnreachableError
from gridmill.model.text import printable

Expected = TypeVar("Expected")
Item = TypeVar("Item")
Connect = Callable[[], Awaitable[Connection]]
ReadInput = Callable[[bytes], Iterable[bytes]]
"""Given an input file's digest, yields its content in parts of any size."""


class Site:
    def __init__(self, name: str, connect: Connect, broker: str = "") -> None:
        self.name = name
        """Empty for the broker's own installation."""
        self._connect = connect
        self._hello = talk.Hello(broker)

    async def terms(self) -> Terms:
        """Return what it offers now, and to whom. A CE's id is `ce_prefix` and a queue's name."""
        async with self._asking(talk.Describe()) as exchange:
            return _as(talk.Described, await exchange.receive()).terms

    async def submit(
        self, attempts: Sequence[Attempt], read: ReadInput, *, is_repeat: bool = False
    ) -> dict[str, Refusal]:
        """Return, by key, why some were refused. The others are in their queues, on disk.

        A refused attempt has not run. If it `is_repeat`, it never will, even should an earlier
        request with it arrive later. One that the site has already is left as it is. Only the
        input files that the site lacks are read and sent.
        """
        refusals: dict[str, Refusal] = {}
        for attempt in attempts:
            try:
                work.check(attempt.work)  # One that is too large would fail its whole request.
            except RefusedError as error:
                refusals[attempt.key] = Refusal(error.fault, error.detail)
        for some in _batches([each for each in attempts if each.key not in refusals]):
            async with self._asking(talk.Submit(some, is_repeat)) as exchange:
                while isinstance(reply := await exchange.receive(), talk.Need):
                    offered = {file.digest for each in some for file in each.work.inputs}
                    if not offered.issuperset(reply.digests):
                        raise ProtocolError("it asks for a file that is not these jobs'")
                    for digest in reply.digests:
                        await _supply(exchange, read, digest)
                refused = _as(talk.Submitted, reply).refusals
            refusals |= {each.key: refused[each.key] for each in some if each.key in refused}
        return refusals

    async def follow(self) -> AsyncGenerator[list[Report], None]:
        """Yield all unreleased attempts in one list, maybe empty, and then those that change.

        An attempt that was accepted before this call and is not in the first list is lost, as
        when the site has been restored from a backup. It may have run.
        """
        async with self._asking(talk.Follow()) as exchange:
            reports: list[Report] = []
            while isinstance(reply := await exchange.receive(), talk.News):
                reports += reply.reports
            _as(talk.Done, reply)
            while True:
                yield reports
                reports = _as(talk.News, await exchange.receive()).reports

    async def cancel(self, keys: Sequence[str]) -> None:
        """`follow` reports their endings, even of those that never arrived, and now never will."""
        await self._order(talk.Cancel, keys)

    async def fetch(self, keys: Sequence[str]) -> AsyncGenerator[Piece, None]:
        """Yield the files in the `outputs` of these attempts' endings, one after the other."""
        for some in _batches(keys):
            room_bytes = Counter(dict.fromkeys(some, limits.SANDBOX_BYTES + 1))
            async with self._asking(talk.Fetch(some)) as exchange:
                while isinstance(reply := await exchange.receive(), talk.Pieces):
                    for piece in reply.pieces:
                        room_bytes[piece.key] -= len(piece.data)
                        if room_bytes[piece.key] <= 0:
                            raise ProtocolError("it sends more than was asked for")
                        yield piece
                _as(talk.Done, reply)

    async def release(self, keys: Sequence[str]) -> None:
        """Have the site forget these attempts and their output, and cancel any that are live."""
        await self._order(talk.Release, keys)

    async def explain(self, key: str) -> Explanation:
        """Return what `gridmill why` would tell the job's owner at the site."""
        async with self._asking(talk.Why(key)) as exchange:
            said = _as(talk.Explained, await exchange.receive()).explanation
        summary, remedy, *details = map(printable, [said.summary, said.remedy, *said.details])
        return Explanation(summary, details, remedy, said.expected_start)

    async def _order(self, kind: type[talk.Cancel | talk.Release], keys: Sequence[str]) -> None:
        for some in _batches(keys):
            async with self._asking(kind(some)) as exchange:
                _as(talk.Done, await exchange.receive())

    @asynccontextmanager
    async def _asking(self, request: talk.Request) -> AsyncIterator[Exchange[talk.Reply]]:
        try:
            exchange = Exchange(*await self._connect(), talk.REPLIES)
            try:
                await exchange.send(self._hello, request)
                yield exchange
            finally:
                exchange.close()
        except BROKEN as error:
            reason = "the connection broke" if isinstance(error, EOFError) else error
            raise UnreachableError(printable(f"{self.name or 'this site'}: {reason}")) from None


def _as(kind: type[Expected], reply: talk.Reply) -> Expected:
    if isinstance(reply, kind):
        return reply
    raise ProtocolError(reply.reason if isinstance(reply, talk.Failed) else "it makes no sense")


def _batches(items: Sequence[Item]) -> Iterator[list[Item]]:
    return slices(list(items), limits.ATTEMPTS_PER_REQUEST)


async def _supply(exchange: Exchange[talk.Reply], read: ReadInput, digest: bytes) -> None:
    with suppress(OSError):  # The site then refuses the attempts that need it, and no others.
        for part in read(digest):
            for piece in slices(part, talk.PIECE_BYTES):
                await exchange.send(talk.Content(piece))
    await exchange.send(talk.Content(b""))
