"""ZeroMQ's sockets on an asyncio loop, and their keys and addresses."""

import asyncio
import struct
from collections.abc import Callable
from functools import cache
from itertools import count

import zmq

from gridmill.link.address import Address
from gridmill.link.durable import write_durably
from gridmill.link.home import Home
from gridmill.link.network.streams import LARGEST_FRAME_BYTES
from gridmill.model.errors import SetupError

BEAT_SECONDS = 1.0

_FRAMES_PER_TURN = 256
_QUEUED_FRAMES = 2000
_MOST_SOCKETS = 16_384
_EVENT = struct.Struct("=HI")
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)
_DONTWAIT, _MORE = int(zmq.DONTWAIT), int(zmq.SNDMORE)

_watchers = count()


class Wire:
    """A socket that never blocks. `on_readable` must take one message from it."""

    def __init__(self, kind: int, on_readable: Callable[[], None]) -> None:
        self.socket: zmq.Socket[bytes] = _context().socket(kind)
        self.socket.linger = 0
        self.socket.maxmsgsize = LARGEST_FRAME_BYTES
        self.socket.sndhwm = _QUEUED_FRAMES
        self._on_readable = on_readable
        self._loop = asyncio.get_running_loop()
        self._will_look = False
        self._events: Wire | None = None
        self._loop.add_reader(self.socket.fileno(), self._read)
        self._look_soon()

    def send(self, *parts: bytes) -> bool:
        """Return False if the peer is gone, or so far behind that it is as good as gone."""
        try:
            for part in parts[:-1]:
                self.socket.send(part, _DONTWAIT | _MORE)
            self.socket.send(parts[-1], _DONTWAIT)
        except zmq.ZMQError:
            return False
        finally:
            self._look_soon()
        return True

    def watch(self, events: int, on_event: Callable[[int, int], None]) -> None:
        """Have `on_event` called with each of these events, and the descriptor concerned."""

        def receive() -> None:
            on_event(*_EVENT.unpack(watcher.socket.recv_multipart()[0]))

        endpoint = f"inproc://events-{next(_watchers)}"
        self._events = watcher = Wire(zmq.PAIR, receive)
        watcher.socket.rcvhwm = 0  # ZeroMQ's one thread would wait for room.
        self.socket.monitor(endpoint, events)
        watcher.socket.connect(endpoint)

    def close(self) -> None:
        if not self.socket.closed:
            if self._events:
                self.socket.monitor(None, 0)
                self._events.close()
            self._loop.remove_reader(self.socket.fileno())
            self.socket.close()

    def _look_soon(self) -> None:
        """The descriptor signals only changes, and any use of the socket can swallow a signal."""
        if not self._will_look:
            self._will_look = True
            self._loop.call_soon(self._read)

    def _read(self) -> None:
        self._will_look = True
        try:
            for _ in range(_FRAMES_PER_TURN):
                if self.socket.closed or not int(self.socket.get(_EVENTS)) & _READABLE:
                    self._will_look = False
                    return
                self._on_readable()
        finally:
            if self._will_look:
                self._loop.call_soon(self._read)


@cache
def _context() -> zmq.Context[zmq.Socket[bytes]]:
    context = zmq.Context()
    context.max_sockets = _MOST_SOCKETS
    return context


def endpoint_of(address: Address) -> str:
    """Look an address up, which may block. Raise `OSError` if there is no such host."""
    return f"tcp://{address.resolved()}"


def new_secret_key() -> str:
    return zmq.curve_keypair()[1].decode()


def public_key(secret_key: str) -> str:
    return zmq.curve_public(secret_key.encode()).decode()


def host_key(home: Home) -> str:
    """Return the secret key by which this installation is known, making it at first use."""
    if not home.host_key.exists():
        write_durably(home.host_key, new_secret_key().encode())
    secret_key = home.host_key.read_text(errors="replace")
    try:
        public_key(secret_key)
    except (ValueError, zmq.ZMQError):
        raise SetupError(f"{home.host_key} is damaged; remove it, and join again") from None
    return secret_key
