"""Two ends of a link, joined in memory."""

import asyncio
import random
from collections import deque

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from gridmill.link.address import Address
from gridmill.link.frames import ProtocolError
from gridmill.link.network.streams import LARGEST_FRAME_BYTES, WINDOW_BYTES, Purpose, Streams
from gridmill.model.errors import SetupError


class End(asyncio.Protocol):
    def __init__(self):
        self.received, self.is_lost = bytearray(), False

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        assert not self.is_lost
        self.received += data

    def connection_lost(self, exc):
        assert not self.is_lost
        self.is_lost = True


class Link:
    def __init__(self):
        self.up, self.down, self.accepted = deque(), deque(), []
        self.host = Streams(self.up.append, None)
        self.server = Streams(self.down.append, self._accept)

    def _accept(self, request):
        self.accepted.append(End())
        self.server.accept(request, self.accepted[-1])

    async def open(self):
        self.host.start(near := End(), Purpose.CLIENT)
        await self.settle()
        return near, self.accepted[-1]

    async def step(self):
        await asyncio.sleep(0)
        for frames, side in ((self.up, self.server), (self.down, self.host)):
            if frames:
                assert len(frames[0]) <= LARGEST_FRAME_BYTES
                side.receive(frames.popleft())
        await asyncio.sleep(0)

    async def settle(self):
        await self.step()
        while self.up or self.down:
            await self.step()


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_every_stream_arrives_whole_and_in_order_however_its_reader_pauses(seed):
    async def story():
        link, chance = Link(), random.Random(seed)
        pairs = [await link.open() for _ in range(3)]
        sent = {end: bytearray() for pair in pairs for end in pair}
        for _ in range(60):
            end = chance.choice(list(sent))
            match chance.randrange(4):
                case 0:
                    data = chance.randbytes(chance.choice([0, 1, 999, WINDOW_BYTES, 700_000]))
                    sent[end] += data
                    end.transport.write(data)
                case 1:
                    chance.choice([end.transport.pause_reading, end.transport.resume_reading])()
                case _:
                    await link.step()
        for pair in pairs:
            chance.choice(pair).transport.close()
        closers = {end for end in sent if end.transport.is_closing()}
        for end in sent:
            end.transport.resume_reading()
        await link.settle()
        for pair in pairs:
            for writer, reader in (pair, pair[::-1]):
                assert reader.is_lost
                assert sent[writer].startswith(reader.received)
                assert writer not in closers or reader.received == sent[writer]
        assert link.host.open == link.server.open == {}

    asyncio.run(story())


def test_a_slow_reader_takes_one_window_and_holds_up_no_other_stream():
    async def story():
        link = Link()
        (bulk, slow), (caller, answerer) = await link.open(), await link.open()
        slow.transport.pause_reading()
        bulk.transport.write(bytes(40 * WINDOW_BYTES))
        caller.transport.write(b"qstat")
        await link.settle()
        assert (len(slow.received), answerer.received) == (WINDOW_BYTES, b"qstat")

    asyncio.run(story())


@pytest.mark.parametrize(
    "frame",
    [
        b"\xc1",
        msgpack.encode([[9]]),
        msgpack.encode([[0, 1, 0]]),
        msgpack.encode([[1, 1, bytes(WINDOW_BYTES + 1)]]),
        msgpack.encode([[2, 1, 1]]),
    ],
    ids=["garbage", "unknown", "opened twice", "beyond its credit", "credit for nothing"],
)
def test_a_peer_that_breaks_the_rules_is_found_out(frame):
    async def story():
        link = Link()
        await link.open()
        with pytest.raises(ProtocolError):
            link.server.receive(frame)

    asyncio.run(story())


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("head", "head:15001"),
        (" Head.example.org:99 ", "Head.example.org:99"),
        ("*:7", "0.0.0.0:7"),
        ("[::1]:65535", "[::1]:65535"),
    ],
)
def test_addresses(text, meant):
    assert str(Address.parse(text)) == meant


@pytest.mark.parametrize("text", ["", ":1", "a:0", "a:65536", "::1", "a b", "tcp://a:1", "a" * 99])
def test_what_is_no_address(text):
    with pytest.raises(SetupError, match="is not HOST:PORT"):
        Address.parse(text)
