"""The runs that await a shepherd, and when one is worth forking for them. There is no I/O here.

A new shepherd costs as much as ten short jobs. While enough runs are young to keep the CPUs busy,
one more would start nothing sooner, and a young run may well be about to leave its own. So short
jobs pass through a few warm shepherds, however many slots the node has.
"""

from collections import OrderedDict
from math import inf
from typing import NamedTuple

from gridmill.link.node import Payload, RunId, Start
from gridmill.node.records import ShepherdOrder

YOUNG_RUNS_PER_CPU = 3
LONGEST_YOUTH_SECONDS = 0.1
"""A run is young until it is first reported. One that hangs must not hold up the others."""


class Arrival(NamedTuple):
    start: Start
    payload: Payload
    orders: list[ShepherdOrder]
    """Those that have come for it meanwhile."""


class Intake:
    def __init__(self, cpus: int) -> None:
        self.waiting: OrderedDict[RunId, Arrival] = OrderedDict()
        self._enough = YOUNG_RUNS_PER_CPU * cpus
        self._young_until: OrderedDict[RunId, float] = OrderedDict()

    @property
    def next_fork(self) -> float:
        """When a shepherd is to be forked, unless there is news before."""
        if not self.waiting:
            return inf
        return self._oldest_until if len(self._young_until) >= self._enough else -inf

    def admit(self, now: float, idle_shepherds: int) -> list[Arrival]:
        """Return those whose turn it is."""
        while self._oldest_until <= now:
            self._young_until.popitem(last=False)
        admitted = []
        room = max(idle_shepherds, self._enough - len(self._young_until))
        for _ in range(min(room, len(self.waiting))):
            run, arrival = self.waiting.popitem(last=False)
            self._young_until[run] = now + LONGEST_YOUTH_SECONDS
            admitted.append(arrival)
        return admitted

    def on_reported(self, run: RunId) -> None:
        self.waiting.pop(run, None)
        self._young_until.pop(run, None)

    @property
    def _oldest_until(self) -> float:
        return next(iter(self._young_until.values()), inf)
