"""Many byte streams over one ordered, reliable exchange of frames. There is no socket here.

Each stream is an asyncio transport. A side may send a window's worth of a stream's bytes, and
more only as the other gives credit for them. So a slow reader holds up its own stream alone,
and a reply or a heartbeat never queues behind more than one window of each transfer.
"""

import asyncio
from collections.abc import Callable
from enum import IntEnum
from itertools import count

from msgspec import Struct, msgpack

from gridmill.link.frames import ProtocolError, decoded

WINDOW_BYTES = 256 * 1024
_PIECE_BYTES = 64 * 1024
_MESSAGES_PER_FRAME = 256
LARGEST_FRAME_BYTES = 1024 * 1024
_MOST_STREAMS = 32_768


class Purpose(IntEnum):
    """Which of the server's sockets a stream is for."""

    CLIENT = 0
    NODE = 1
    FILES = 2


class _Message(Struct, frozen=True, gc=False, array_like=True):
    pass


class Open(_Message, frozen=True, tag=0):
    stream: int
    purpose: Purpose
    uid: int = 0
    user: str = ""
    """Of a client: who it is to the kernel of its host, and that uid's name there, if any."""


class _Data(_Message, frozen=True, tag=1):
    stream: int
    data: bytes


class _Credit(_Message, frozen=True, tag=2):
    stream: int
    size: int


class _Close(_Message, frozen=True, tag=3):
    stream: int


class Servers(_Message, frozen=True, tag=4):
    """From the server: where it and its standbys listen."""

    addresses: list[str]


_encode = msgpack.Encoder().encode
FRAMES = msgpack.Decoder(list[Open | _Data | _Credit | _Close | Servers])
HEARTBEAT = _encode([])


class Streams:
    """One side's streams. All that is posted in one turn of the loop leaves as one frame."""

    def __init__(
        self, send: Callable[[bytes], None], on_news: Callable[[Open | Servers], None]
    ) -> None:
        self.silent_beats = 0
        """Counted in beats and not in time, so that our own stall is not the peer's silence."""
        self.loop = asyncio.get_running_loop()
        self.open: dict[int, Stream] = {}
        self._send = send
        self._on_news = on_news
        self._numbers = count(1)
        self._batch: list[_Message] = []
        self._batch_bytes = 0
        self._has_sent = self._is_over = False

    def start(
        self, protocol: asyncio.Protocol, purpose: Purpose, uid: int = 0, user: str = ""
    ) -> "Stream":
        number = next(self._numbers)
        self.post(Open(number, purpose, uid, user))
        return Stream(self, number, protocol)

    def accept(self, request: Open, protocol: asyncio.Protocol) -> None:
        if request.stream in self.open or len(self.open) >= _MOST_STREAMS:
            raise ProtocolError("a stream was opened twice, or there are too many")
        Stream(self, request.stream, protocol)

    def receive(self, frame: bytes) -> None:
        self.silent_beats = 0
        for message in decoded(FRAMES, frame):
            if self._is_over:
                return
            if isinstance(message, Open | Servers):
                self._on_news(message)
            elif stream := self.open.get(message.stream):
                stream.on_message(message)

    def beat(self) -> None:
        """Call this at a steady rate: it shows the peer that we live, if nothing else has."""
        self.silent_beats += 1
        if not self._has_sent:
            self._send(HEARTBEAT)
        self._has_sent = False

    def post(self, message: _Message, size: int = 0) -> None:
        if not self._batch:
            self.loop.call_soon(self._flush)
        self._batch.append(message)
        self._batch_bytes += size
        if self._batch_bytes >= _PIECE_BYTES or len(self._batch) >= _MESSAGES_PER_FRAME:
            self._flush()

    def end(self) -> None:
        """The link is gone, and with it every stream."""
        self._is_over = True
        for stream in list(self.open.values()):
            stream.end()

    def _flush(self) -> None:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        if batch and not self._is_over:
            self._has_sent = True
            self._send(_encode(batch))


class Stream(asyncio.Transport):
    """Pausing it only withholds credit: up to a window of data is still handed on."""

    def __init__(self, streams: Streams, number: int, protocol: asyncio.Protocol) -> None:
        super().__init__()
        self.number = number
        self._streams = streams
        self._protocol = protocol
        self._outbox = bytearray()
        self._credit = WINDOW_BYTES
        self._owed = 0
        self._is_closing = self._reading_paused = self._writing_paused = False
        streams.open[number] = self
        protocol.connection_made(self)

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        assert isinstance(protocol, asyncio.Protocol)
        self._protocol = protocol

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not self._is_closing:
            self._outbox += data
            self._send_what_may_go()

    def close(self) -> None:
        """What has been written is still sent."""
        if not self._is_closing:
            self._is_closing = True
            self._send_what_may_go()

    def is_closing(self) -> bool:
        return self._is_closing

    def pause_reading(self) -> None:
        self._reading_paused = True

    def resume_reading(self) -> None:
        self._reading_paused = False
        self._give_credit()

    def on_message(self, message: _Data | _Credit | _Close) -> None:
        if isinstance(message, _Data):
            self._owed += len(message.data)
            if self._owed > WINDOW_BYTES:
                raise ProtocolError("more was sent than there was credit for")
            if not self._is_closing:
                self._protocol.data_received(message.data)
            self._give_credit()
        elif isinstance(message, _Credit):
            self._credit += message.size
            if message.size < 0 or self._credit > WINDOW_BYTES:
                raise ProtocolError("credit was given for more than was sent")
            self._send_what_may_go()
        else:
            self.end()

    def end(self) -> None:
        if self._streams.open.pop(self.number, None):
            self._is_closing = True
            self._outbox.clear()
            self._streams.loop.call_soon(self._protocol.connection_lost, None)

    def _give_credit(self) -> None:
        if self._owed >= WINDOW_BYTES // 2 and (self._is_closing or not self._reading_paused):
            owed, self._owed = self._owed, 0
            self._streams.post(_Credit(self.number, owed))

    def _send_what_may_go(self) -> None:
        while size := min(len(self._outbox), self._credit, _PIECE_BYTES):
            piece = bytes(self._outbox[:size])
            del self._outbox[:size]
            self._credit -= size
            self._streams.post(_Data(self.number, piece), size)
        if self._is_closing:
            self._give_credit()  # Or two sides that both close with data in hand would wait.
            if not self._outbox:
                self._streams.post(_Close(self.number))
                self.end()
        elif self._writing_paused != bool(self._outbox):
            self._writing_paused = not self._writing_paused
            (self._protocol.pause_writing if self._outbox else self._protocol.resume_writing)()
