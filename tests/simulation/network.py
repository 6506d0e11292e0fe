"""Sockets: ordered streams, which are slow at times and, between machines, break.

A stream neither loses nor reorders bytes. When it breaks, each direction has delivered some
prefix, which may still be on its way, and each end finds out in its own time.
"""

import io
import os
import socket
import struct
from collections import deque
from typing import NamedTuple

from greenlet import getcurrent

BROKERS_DOOR = "port"
_NODES_DOOR = "nodes.socket"
_LATE_SECONDS = (0.001, 0.1, 0.5, 2.0)
_LINGER_SECONDS = 3.0


class Weather(NamedTuple):
    """The chance of each mishap, for one write."""

    delay: float = 0.0
    split: float = 0.0
    rupture: float = 0.0
    repeat: float = 0.0


class Network:
    def __init__(self, kernel):
        self.kernel = kernel
        self.weather = Weather()
        self.listeners = {}

    def pair(self, name="pair"):
        process = getcurrent()
        ours, theirs = Socket(self, process), Socket(self, process)
        self._join(ours, theirs, name)
        return ours, theirs

    def listen(self, path):
        path.touch()
        self.listeners[str(path)] = listener = Socket(self, getcurrent())
        listener.path = str(path)
        return listener

    def connect(self, ours, path):
        listener, here = self.listeners.get(path), ours.owner.machine
        if listener is None or listener.is_closed:
            raise ConnectionRefusedError
        there = listener.owner.machine
        if here is not there and self.kernel.now < max(here.cut_off_until, there.cut_off_until):
            raise ConnectionRefusedError
        theirs = Socket(self, listener.owner)
        door = path.rpartition("/")[2]
        self._join(ours, theirs, door)
        theirs.may_repeat = door == _NODES_DOOR
        if door != BROKERS_DOOR:
            # A server drops a host's old link when its new one comes. A broker may have several.
            for old in listener.owner.sockets.values():
                if old.is_remote and old.peer.owner.machine is here and old.is_stale:
                    self.kernel.after(0, old.arrive, b"")
        listener.backlog.append(theirs)
        self.kernel.after(ours.chance.uniform(0.000_02, 0.000_2), listener.stir)

    def cut_off(self, machine):
        """Break every stream between a machine and the others."""
        for process in machine.processes():
            for each in process.sockets.values():
                if each.is_remote:
                    each.rupture()

    def _join(self, ours, theirs, door):
        name = self.kernel.name(f"{ours.owner.name} > {door}")
        ours.peer, theirs.peer = theirs, ours
        ours.name = theirs.name = name
        ours.chance, theirs.chance = self.kernel.chance(name), self.kernel.chance(f"{name} <")


class Socket:
    """As much of `socket.socket` as the product and asyncio use."""

    family, type, proto = socket.AF_UNIX, socket.SOCK_STREAM, 0

    def __init__(self, network, owner):
        self.peer = self.chance = None
        self.name = self.path = ""
        self.backlog = deque()
        self.is_closed = False
        self.may_repeat = False
        """It carries a server's orders, any of which may be repeated without harm."""
        self._network, self._kernel = network, network.kernel
        self._inbox = bytearray()
        self._is_at_end = self._is_broken = False
        self._timeout = None
        self._last_arrival = 0.0
        self._belong_to(owner)

    @property
    def is_readable(self):
        return bool(self._inbox or self._is_at_end or self.backlog)

    @property
    def is_remote(self):
        return self.peer is not None and self.peer.owner.machine is not self.owner.machine

    @property
    def is_stale(self):
        return self._is_broken or (self.may_repeat and self.peer.is_closed)

    def hand_to(self, child):
        del self.owner.sockets[self._descriptor]
        self._belong_to(child)
        for waiting in self.backlog:
            waiting.hand_to(child)
        return self

    def release(self):
        if not self.is_closed:
            self.is_closed = True
            del self.owner.sockets[self._descriptor]
            if self.peer and not self._is_broken:
                self._post(b"", self._latency())
            for waiting in self.backlog:
                waiting.release()

    def rupture(self, *, is_lossless=False):
        """Unless it is lossless, what is on its way to the other end may never come."""
        if not self._is_broken:
            self._kernel.reached["broken stream"] += 1
            self._is_broken = self.peer._is_broken = True
            self._kernel.after(self._a_while(), self.arrive, b"")
            if is_lossless:
                self._post(b"", self._a_while())
            else:
                self._kernel.after(self._a_while(), self.peer.arrive, b"")

    def arrive(self, data):
        if self._is_at_end or self.is_closed:
            self._kernel.reached["dropped message"] += bool(data)
            return
        if data and self._is_broken and self.peer.is_closed:
            self._kernel.reached["message that its sender had given up"] += 1
        self._inbox += data
        self._is_at_end = not data
        self.stir()

    def stir(self):
        self.owner.wake()

    def _belong_to(self, owner):
        self.owner, self._descriptor = owner, next(owner.descriptors)
        owner.sockets[self._descriptor] = self

    def _latency(self):
        seconds = self.chance.uniform(0.000_02, 0.002 if self.is_remote else 0.000_2)
        if self.chance.random() < self._network.weather.delay:
            self._kernel.reached["delayed message"] += 1
            seconds += self._a_while()
        return seconds

    def _a_while(self):
        return self.chance.choice(_LATE_SECONDS) * self.chance.random()

    def _post(self, data, seconds):
        self._last_arrival = max(self._last_arrival, self._kernel.now + seconds)
        self._kernel.at(self._last_arrival, self.peer.arrive, data)

    def _readable_in_time(self):
        if self._timeout == 0 and not self.is_readable:
            raise BlockingIOError
        if not (self.is_readable or self.owner.wait(lambda: self.is_readable, self._timeout)):
            raise TimeoutError

    # What follows is the socket's own interface.

    def send(self, data, _flags=0):
        chance, weather, whole = self.chance, self._network.weather, bytes(data)
        if self._is_broken or self.is_closed:
            self._kernel.reached["dropped message"] += 1
            return len(whole)
        parts = [whole]
        if self.may_repeat and chance.random() < weather.repeat:
            self._kernel.reached["repeated order"] += 1
            parts *= 2
        elif chance.random() < weather.split:
            self._kernel.reached["split message"] += 1
            at = int(chance.random() * len(whole))
            parts = [whole[:at], whole[at:]]
        breaks = self.is_remote and chance.random() < weather.rupture
        # TCP goes on sending what it has been given, long after its sender has lost patience.
        lingers = breaks and chance.random() < 0.5
        for part in filter(None, parts):
            self._post(part, chance.uniform(0, _LINGER_SECONDS) if lingers else self._latency())
        if breaks:
            self.rupture(is_lossless=lingers)
        return len(whole)

    sendall = send

    def recv(self, size):
        self._readable_in_time()
        data = bytes(self._inbox[:size])
        del self._inbox[:size]
        return data

    def accept(self):
        self._readable_in_time()
        return self.backlog.popleft(), ""

    def connect(self, address):
        self._network.connect(self, os.path.realpath(address))

    def close(self):
        # A parent may close its copy of what its child now has.
        if not self.is_closed and getcurrent() is self.owner:
            self.release()

    def makefile(self, _mode):
        return io.BufferedReader(_Reader(self))

    def fileno(self):
        return self._descriptor

    def settimeout(self, seconds):
        self._timeout = seconds

    def setblocking(self, flag):
        self._timeout = None if flag else 0

    def gettimeout(self):
        return self._timeout

    def getsockopt(self, *_):
        return struct.pack("iii", self.peer.owner.pid, self.peer.owner.uid, 0)

    def getsockname(self):
        return self.path

    getpeername = getsockname

    def setsockopt(self, *_):
        pass

    listen = setsockopt

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class _Reader(io.RawIOBase):
    def __init__(self, source):
        self._source = source

    def readable(self):
        return True

    def readinto(self, buffer):
        data = self._source.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)
