"""The server's port for other hosts: their links, and the streams that they open."""

import asyncio
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import zmq
from msgspec import msgpack
from zmq.utils import z85

from gridmill.link.address import Address
from gridmill.link.frames import UNDECODABLE, ProtocolError
from gridmill.link.network import greeting
from gridmill.link.network.greeting import Greeting, Refusal, Welcome
from gridmill.link.network.streams import HEARTBEAT, Open, Servers, Streams
from gridmill.link.network.wire import BEAT_SECONDS, Wire, endpoint_of, public_key
from gridmill.link.tasks import Tasks
from gridmill.model.errors import RefusedError, SetupError
from gridmill.model.site import Site
from gridmill.model.text import printable
from gridmill.model.trust import Host
from gridmill.server.doorkeeper import Doorkeeper
from gridmill.server.engine import Engine

_BACKLOG = 4096
_IDLE_MILLISECONDS = 120_000
"""After this ZeroMQ closes a connection that is dead, which we have no other way to do."""
_SETTLING_SECONDS = 0.01
"""For ZeroMQ's thread to finish with a connection or a port."""
_HANG_UP = b""

log = logging.getLogger(__name__)

Acceptor = Callable[[str, Host, Open, bytes], asyncio.Protocol]
"""Returns a stream's protocol, given its host's name and entry, and its challenge for MUNGE."""


@dataclass(eq=False, slots=True)
class _Peer:
    route: bytes
    key: str
    name: str = ""
    host: Host | None = None
    """None until it has been welcomed."""
    boot_id: str = ""
    streams: Streams | None = None


class Listener:
    def __init__(
        self, engine: Engine, address: Address, doorkeeper: Doorkeeper, accept: Acceptor
    ) -> None:
        self._engine = engine
        self._address = address
        self._doorkeeper = doorkeeper
        self._accept = accept
        self._loop = asyncio.get_running_loop()
        self._peers: dict[bytes, _Peer] = {}
        self._named: dict[str, _Peer] = {}
        self._by_descriptor: dict[int, _Peer] = {}
        self._greetings = Tasks()
        self._trust = engine.cluster.site.trust
        self._server_key = public_key(self._trust.secret_key)
        self._authenticator = Wire(zmq.REP, self._name_key)
        self._authenticator.socket.bind("inproc://zeromq.zap.01")
        try:
            self._endpoint = endpoint_of(address)
            self._wire = self._bind()
        except (OSError, zmq.ZMQError) as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise SetupError(f"cannot listen on {address}: {cause}") from None
        engine.site_watchers.append(self._on_site)
        self._beat = self._loop.call_later(BEAT_SECONDS, self._on_beat)

    def close(self) -> None:
        self._beat.cancel()
        self._wire.close()
        self._authenticator.close()

    def _bind(self) -> Wire:
        wire = Wire(zmq.ROUTER, self._receive)
        wire.watch(zmq.EVENT_DISCONNECTED, self._on_disconnected)
        socket = wire.socket
        socket.curve_server = True
        socket.curve_secretkey = self._trust.secret_key.encode()
        socket.zap_domain = b"gridmill"
        socket.router_mandatory = True
        socket.backlog = _BACKLOG
        socket.heartbeat_ivl = socket.heartbeat_timeout = _IDLE_MILLISECONDS // 2
        socket.ipv6 = "[" in self._endpoint
        try:
            socket.bind(self._endpoint)
        except zmq.ZMQError:
            wire.close()
            raise
        return wire

    def _name_key(self) -> None:
        """Let any key connect, and have its frames marked with it. Its greeting is judged then."""
        version, request_id, *_, key = self._authenticator.socket.recv_multipart()
        self._authenticator.send(version, request_id, b"200", b"", z85.encode(key), b"")

    def _receive(self) -> None:
        socket = self._wire.socket
        route, frame = socket.recv(), socket.recv(copy=False)
        key, surplus = str(frame.get("User-Id")), frame.more
        while surplus:
            surplus = socket.recv(copy=False).more
        peer = self._peers.get(route)
        if peer is None:
            peer = self._by_descriptor[int(frame.get(zmq.SRCFD))] = _Peer(route, key)
            self._on_greeting(peer, frame.bytes)
        elif peer.key == key and peer.streams:  # A peer chooses its own route, but not its key.
            try:
                peer.streams.receive(frame.bytes)
            except ProtocolError as error:
                self._drop(peer, f"it makes no sense: {error}")

    def _on_disconnected(self, _event: int, descriptor: int) -> None:
        """The number may have been reused already, so let a heartbeat tell who has gone."""
        if (peer := self._by_descriptor.get(descriptor)) and peer.streams:
            self._loop.call_later(_SETTLING_SECONDS, self._send, peer, HEARTBEAT)

    def _on_greeting(self, peer: _Peer, frame: bytes) -> None:
        try:
            if objection := greeting.mismatch(greeting.HEADING.decode(frame)):
                self._wire.send(peer.route, msgpack.encode(Refusal(objection)))
                return
            hail = greeting.GREETING.decode(frame)
        except UNDECODABLE:
            self._wire.send(peer.route, _HANG_UP)  # It has not noticed that it was dropped.
            return
        self._peers[peer.route] = peer
        self._greetings.start(self._answer(peer, hail))

    async def _answer(self, peer: _Peer, hail: Greeting) -> None:
        answer: Welcome | Refusal
        try:
            name = await self._doorkeeper.name_of(peer.key, hail)
            host = self._engine.cluster.site.trust.peer(name, is_broker=hail.is_broker)
            if host is None or (host.is_broker and host.key != peer.key):
                reason = "its key is not, or no longer, one of the cluster's; it must join again"
                answer = Refusal(reason, is_stranger=True)
            elif host.is_broker:
                answer = self._welcome(peer, name, host, hail)
            elif (earlier := self._named.get(name)) and earlier.boot_id != hail.boot_id:
                answer = Refusal(f"another machine is connected with the key of {name}")
            else:
                answer = self._welcome(peer, name, host, hail)
        except RefusedError as error:
            answer = Refusal(str(error))
        if isinstance(answer, Refusal):
            self._peers.pop(peer.route, None)
        self._send(peer, msgpack.encode(answer))

    def _welcome(self, peer: _Peer, name: str, host: Host, hail: Greeting) -> Welcome:
        nonce = os.urandom(16)
        peer.name, peer.host, peer.boot_id = name, host, hail.boot_id
        peer.streams = Streams(partial(self._send, peer), partial(self._on_open, peer, nonce))
        if not (hail.is_passing or host.is_broker):
            if earlier := self._named.get(name):
                self._drop(earlier, "it has connected anew")
            self._named[name] = peer
        epoch = self._engine.store.epoch
        return Welcome(name, epoch, self._trust.addresses, host.uses_munge, nonce)

    def _on_open(self, peer: _Peer, nonce: bytes, news: Open | Servers) -> None:
        assert peer.host is not None
        may_open = peer.host.is_broker or self._named.get(peer.name) is peer
        if not (isinstance(news, Open) and may_open):
            raise ProtocolError(f"unexpected {type(news).__name__}")
        assert peer.streams is not None
        challenge = greeting.challenge(self._server_key, nonce, news.stream)
        peer.streams.accept(news, self._accept(peer.name, peer.host, news, challenge))

    def _send(self, peer: _Peer, frame: bytes) -> None:
        if not self._wire.send(peer.route, frame):
            self._drop(peer, "it has gone")

    def _drop(self, peer: _Peer, reason: str) -> None:
        if self._peers.get(peer.route) is not peer:
            return
        del self._peers[peer.route]
        if self._named.get(peer.name) is peer:
            log.info("dropping the link of %s: %s", peer.name, printable(reason))
            del self._named[peer.name]
        self._wire.send(peer.route, _HANG_UP)
        if peer.streams:
            peer.streams.end()

    def _on_beat(self) -> None:
        self._beat = self._loop.call_later(BEAT_SECONDS, self._on_beat)
        most_beats = self._engine.cluster.site.settings.node_check_rate / BEAT_SECONDS
        for peer in list(self._peers.values()):
            if peer.streams and peer.streams.silent_beats >= most_beats:
                self._drop(peer, "it has fallen silent")
            elif peer.streams:
                peer.streams.beat()

    def _on_site(self, site: Site) -> None:
        before, self._trust = self._trust, site.trust
        if site.trust is before:
            return
        has_new_key = site.trust.secret_key != before.secret_key
        addresses = site.trust.addresses
        has_moved = addresses != before.addresses
        for peer in list(self._peers.values()):
            now = peer.host and site.trust.peer(peer.name, is_broker=peer.host.is_broker)
            if has_new_key or now != peer.host:
                self._drop(peer, "its membership has changed")
            elif peer.streams and has_moved:
                peer.streams.post(Servers(addresses))
        if has_new_key:
            self._server_key = public_key(site.trust.secret_key)
            self._wire.close()
            self._rebind()

    def _rebind(self) -> None:
        try:
            if self._wire.socket.closed:
                self._wire = self._bind()
        except zmq.ZMQError:
            self._loop.call_later(_SETTLING_SECONDS, self._rebind)
