"""The charts' data. The server keeps no time series, so the page samples it while it runs."""

import threading
from collections import deque
from contextlib import suppress
from math import ceil

from msgspec import Struct

from gridmill.client import Client
from gridmill.link.overview import Capacity
from gridmill.model.errors import GridmillError
from gridmill.model.units import DAY_SECONDS

_INTERVAL_SECONDS = 5
_POINTS = 180


class Sample(Struct, frozen=True, gc=False):
    at: float
    total: Capacity
    mean_wait_seconds: float


class History:
    def __init__(self) -> None:
        self._samples: deque[Sample] = deque(maxlen=DAY_SECONDS // _INTERVAL_SECONDS)

    def add(self, sample: Sample) -> None:
        self._samples.append(sample)

    def latest(self, seconds: float) -> list[Sample]:
        """Return enough of that much time to draw it, evenly spaced and ending with the newest."""
        samples = list(self._samples)
        recent = [each for each in samples if each.at >= samples[-1].at - seconds]
        return recent[:: -max(ceil(len(recent) / _POINTS), 1)][::-1]

    def record(self, client: Client, stopped: threading.Event) -> None:
        while not stopped.is_set():
            with suppress(GridmillError):  # The page itself says that the server is away.
                overview = client.overview(nodes=False)
                self.add(Sample(overview.at, overview.total, overview.mean_wait_seconds))
            stopped.wait(_INTERVAL_SECONDS)
