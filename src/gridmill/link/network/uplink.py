"""A host's link to a server.

It is one TCP connection, and is not repaired: ZeroMQ would reconnect by itself, and hide that
frames were lost in between. Whoever had a stream on it starts anew, as after a server's crash.
"""

import asyncio
import os
from collections.abc import Callable
from typing import NamedTuple, Self

import zmq
from msgspec import msgpack

from gridmill.link.address import Address
from gridmill.link.frames import UNDECODABLE, ProtocolError
from gridmill.link.network.greeting import ANSWER, Greeting, Refusal, Welcome
from gridmill.link.network.streams import Open, Servers, Streams
from gridmill.link.network.wire import BEAT_SECONDS, Wire, endpoint_of, public_key
from gridmill.link.threads import in_thread

_SILENT_BEATS = 5
_GREETING_SECONDS = 10.0
_WATCHED = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_CLOSED | zmq.EVENT_DISCONNECTED


class LinkError(Exception):
    """There is no link, and the message says why."""


class OtherKeyError(LinkError):
    """Something answers, but not with the server's key."""


class RefusedHostError(LinkError):
    """The server has answered, and said no."""


class StrangerError(RefusedHostError):
    """The server does not know this host's key."""


class Keys(NamedTuple):
    own_secret: str
    server: str


class Uplink:
    welcome: Welcome

    def __init__(self, address: Address, endpoint: str, keys: Keys, greeting: Greeting) -> None:
        loop = asyncio.get_running_loop()
        self.address = address
        self.streams = Streams(self._send, self._on_news)
        self.servers: list[str] | None = None
        """Their addresses, if those have changed since the welcome."""
        self.on_servers: Callable[[], None] = lambda: None
        self.lost: asyncio.Future[str] = loop.create_future()
        """Is given the reason."""
        self._answer: asyncio.Future[bytes] = loop.create_future()
        self._is_secured = False
        self._failure = LinkError
        self._wire = Wire(zmq.DEALER, self._receive)
        try:
            self._wire.watch(_WATCHED, self._on_event)
        except zmq.ZMQError:
            self._wire.close()
            raise
        self._beat = loop.call_later(BEAT_SECONDS, self._on_beat)

        socket = self._wire.socket
        # No one else can guess this name, and so be sent what is meant for us once we are gone.
        socket.routing_id = os.urandom(16).hex().encode()
        socket.reconnect_ivl = -1
        socket.ipv6 = "[" in endpoint
        socket.curve_secretkey = keys.own_secret.encode()
        socket.curve_publickey = public_key(keys.own_secret).encode()
        socket.curve_serverkey = keys.server.encode()
        socket.connect(endpoint)
        self._send(msgpack.encode(greeting))

    @classmethod
    async def dial(cls, address: Address, keys: Keys, greeting: Greeting) -> Self:
        try:
            endpoint = await in_thread(lambda: endpoint_of(address))
        except OSError as error:
            raise LinkError(f"cannot look up {address.host}: {error.strerror}") from None
        try:
            uplink = cls(address, endpoint, keys, greeting)
        except zmq.ZMQError as error:
            raise LinkError(f"cannot open a socket to {address}: {error.strerror}") from None
        try:
            uplink.welcome = await uplink._welcome()
        except BaseException:
            uplink.close("")
            raise
        return uplink

    def close(self, reason: str) -> None:
        if not self._wire.socket.closed:
            self._beat.cancel()
            self._wire.close()
            self.streams.end()
        if not self.lost.done():
            self.lost.set_result(reason)

    async def _welcome(self) -> Welcome:
        either: list[asyncio.Future[bytes] | asyncio.Future[str]] = [self._answer, self.lost]
        await asyncio.wait(either, timeout=_GREETING_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if not self._answer.done():
            self.close(f"{self.address} does not answer")
            raise self._failure(self.lost.result())
        try:
            answer = ANSWER.decode(self._answer.result())
        except UNDECODABLE:
            raise LinkError(f"{self.address} runs another version of gridmill") from None
        if isinstance(answer, Refusal):
            kind = StrangerError if answer.is_stranger else RefusedHostError
            raise kind(f"the server at {self.address} refuses this host: {answer.reason}")
        return answer

    def _send(self, frame: bytes) -> None:
        # Before the handshake, the event that follows tells more.
        if not self._wire.socket.closed and not self._wire.send(frame) and self._is_secured:
            self.close(f"the server at {self.address} has gone")

    def _receive(self) -> None:
        frame = self._wire.socket.recv()
        if not self._answer.done():
            self._answer.set_result(frame)
        elif not frame:
            self.close(f"the server at {self.address} has hung up")
        else:
            try:
                self.streams.receive(frame)
            except ProtocolError as error:
                self.close(f"the server at {self.address} makes no sense: {error}")

    def _on_news(self, news: Open | Servers) -> None:
        if isinstance(news, Open):
            raise ProtocolError("only hosts open streams")
        self.servers = news.addresses
        self.on_servers()

    def _on_event(self, event: int, _descriptor: int) -> None:
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._is_secured = True
        elif event == zmq.EVENT_CLOSED:
            self.close(f"no server can be reached at {self.address}")
        elif self._is_secured:
            self.close(f"the server at {self.address} has gone")
        else:
            self._failure = OtherKeyError
            self.close(f"what answers at {self.address} does not have this cluster's key")

    def _on_beat(self) -> None:
        self._beat = self.streams.loop.call_later(BEAT_SECONDS, self._on_beat)
        if self.streams.silent_beats >= _SILENT_BEATS:
            self.close(f"the server at {self.address} has fallen silent")
        elif self._answer.done():
            self.streams.beat()
