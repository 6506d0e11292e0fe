"""Many descriptors behind the one that a shepherd waits for."""

import fcntl
import os
import resource
import selectors
from collections.abc import Callable

from gridmill.link.sessions import PIECE_BYTES

READ, WRITE = selectors.EVENT_READ, selectors.EVENT_WRITE
_FIRST_HIGH_DESCRIPTOR = 1024


class Poller:
    def __init__(self) -> None:
        self._selector = selectors.EpollSelector()

    def fileno(self) -> int:
        return self._selector.fileno()

    def watch(self, descriptor: int, events: int, handler: Callable[[], None]) -> None:
        """Replace what is awaited of a descriptor, if anything."""
        if descriptor not in self._selector.get_map():
            if events:
                self._selector.register(descriptor, events, handler)
        elif events:
            self._selector.modify(descriptor, events, handler)
        else:
            self._selector.unregister(descriptor)

    def close(self, descriptor: int) -> None:
        if descriptor in self._selector.get_map():
            self._selector.unregister(descriptor)
        os.close(descriptor)

    def dispatch(self) -> None:
        watched = self._selector.get_map()
        for key, _ in self._selector.select(0):
            if watched.get(key.fd) is key:  # An earlier handler may have closed it.
                key.data()


def kept(descriptor: int) -> int:
    """Return a copy that can be kept for long.

    It lies above what `select` can take, and counts against the hard limit on open files. So the
    shepherd's own descriptors stay low, and its soft limit stays that which jobs inherit.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    try:
        return fcntl.fcntl(
            descriptor, fcntl.F_DUPFD_CLOEXEC, min(_FIRST_HIGH_DESCRIPTOR, hard // 2)
        )
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def read(descriptor: int) -> bytes | None:
    """Return None if nothing has come yet. A reset, or a terminal's hang-up, is an end too."""
    try:
        return os.read(descriptor, PIECE_BYTES)
    except BlockingIOError:
        return None
    except OSError:
        return b""


def write(descriptor: int, unwritten: bytearray) -> None:
    """Remove what has been written; all of it, if no one will ever read it."""
    try:
        del unwritten[: os.write(descriptor, unwritten) if unwritten else 0]
    except BlockingIOError:
        pass
    except OSError:
        unwritten.clear()
