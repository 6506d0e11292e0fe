"""Keeping a snapshot up to date while other threads match against it."""

import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from gridmill.grid.glue.sources import Source
from gridmill.grid.snapshot import Snapshot

_TURN_SECONDS = 0.0001
_REFRESHING = threading.Lock()


class LiveSnapshot:
    """The latest snapshot of some sources. Match against `current`, and refresh from any thread."""

    def __init__(self, sources: Iterable[Source], only_vos: Collection[str] | None = None) -> None:
        self._sources = tuple(sources)
        self._only_vos = only_vos
        self.current = Snapshot(self._sources, only_vos)

    def refresh(self) -> None:
        """Read the sources again, then swap. If that raises, the old snapshot stays."""
        with _REFRESHING, _short_turns():
            self.current = Snapshot(self._sources, self._only_vos)


@contextmanager
def _short_turns() -> Iterator[None]:
    """Make threads take turns quickly, in the whole process.

    NumPy gives up the interpreter's lock several times in one match. Each time, the thread that
    is loading would keep it for the usual 5 ms, which is as long as many whole matches take.
    """
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _TURN_SECONDS))
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
