"""Long answers share the server's loop, with each other and with its real work."""

import asyncio
import os
import time

from gridmill.server.engine import Engine

SLICE_SECONDS = 0.004
"""A request makes way once it has worked for this long."""
SECONDS_PER_CHARACTER = 2.5e-9 / len(os.sched_getaffinity(0))
"""What printing and reading an answer takes from the machine, which may also run the jobs."""
_LONGEST_CHARGE_SECONDS = 0.05
"""A request that has waited for something cannot tell its own time from others'."""
_SHARE = 0.35
"""How much of the time long answers get, all together, while jobs start and end."""
_BURST_SECONDS = 2.0
"""Their share of this much time may be saved up, so that only constant polling is slowed."""
_BUSY_SECONDS = 0.1


class Turns:
    """Lets one slice at a time go ahead, so a commit waits no longer for many than for one."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.waiting = 0
        """How many requests stand in line."""
        self._line = asyncio.Lock()
        self._commits = engine.turns
        self._busy_until = 0.0
        self._next_at = 0.0

    async def take(self, worked_seconds: float) -> None:
        """Account for a slice, and return when the next may begin."""
        now = time.monotonic()
        if self._commits != self._engine.turns:
            self._commits, self._busy_until = self._engine.turns, now + _BUSY_SECONDS
        if now < self._busy_until:
            charge = min(worked_seconds, _LONGEST_CHARGE_SECONDS) / _SHARE
            self._next_at = max(self._next_at, now - _BURST_SECONDS) + charge
        is_alone = not self.waiting
        self.waiting += 1
        try:
            async with self._line:
                # Whoever has stood in line has given the loop a turn already.
                if (rest_seconds := self._next_at - time.monotonic()) > 0 or is_alone:
                    await asyncio.sleep(max(rest_seconds, 0))
        finally:
            self.waiting -= 1
