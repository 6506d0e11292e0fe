"""All of the launcher's channels, behind one wait."""

import select
from typing import Any, Generic, TypeVar

from gridmill.link.channel import Channel

Peer = TypeVar("Peer")


class Channels(Generic[Peer]):
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._watched: dict[int, tuple[Channel[Any], Peer]] = {}
        self._due: set[Channel[Any]] = set()
        self._clogged: set[Channel[Any]] = set()
        """Those that have more to write than their sockets would take."""

    def add(self, channel: Channel[Any], peer: Peer) -> None:
        self._watched[channel.fileno()] = (channel, peer)
        self._epoll.register(channel, select.EPOLLIN)

    def remove(self, channel: Channel[Any]) -> None:
        del self._watched[channel.fileno()]
        self._epoll.unregister(channel)
        self._due.discard(channel)
        self._clogged.discard(channel)

    def wait(self, seconds: float) -> list[Peer]:
        """Return those from which there is something to receive."""
        ready = []
        for descriptor, events in self._epoll.poll(max(0, seconds)):
            channel, peer = self._watched[descriptor]
            if events & select.EPOLLOUT:
                self._due.add(channel)
            if events & ~select.EPOLLOUT:
                ready.append(peer)
        return ready

    def send(self, channel: Channel[Any], *messages: object) -> None:
        """Queue messages for the next `flush`."""
        if not channel.at_end:
            for message in messages:
                channel.send(message)
            self._due.add(channel)

    def flush(self) -> None:
        while self._due:
            channel = self._due.pop()
            is_clogged = not channel.flush()
            if is_clogged != (channel in self._clogged):
                self._clogged ^= {channel}
                self._epoll.modify(channel, select.EPOLLIN | select.EPOLLOUT * is_clogged)
