"""Who is using the cluster, and who has been: the ground for limits and for fair share.

Usage is slots times seconds. As in Maui it is kept in windows of `fairshare_interval`, of which
the last `fairshare_depth` count, each `fairshare_decay` times as much as the one after it. A
run counts in full while it lasts, and belongs to the window in which it ends.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from gridmill.model.site import Settings
from gridmill.scheduler.parties import EVERYONE, Party, Scope, scopes_of


@dataclass(slots=True)
class Tally:
    jobs: int = 0
    slots: int = 0
    slot_starts: float = 0.0
    """The sum, over running slots, of when they were taken."""
    windows: dict[int, float] = field(default_factory=dict)
    decayed: float = 0.0
    decayed_in: int | None = None
    """The window as of which `decayed` sums up `windows`."""


_NOTHING = Tally()


class Ledger:
    def __init__(self, settings: Settings) -> None:
        self.tallies: defaultdict[Scope, Tally] = defaultdict(Tally)
        self._settings = settings

    def configure(self, settings: Settings) -> None:
        before, self._settings = self._settings, settings
        for tally in self.tallies.values():
            tally.decayed_in = None
            if before.fairshare_interval != settings.fairshare_interval:
                windows, tally.windows = tally.windows, {}
                for window, used in windows.items():
                    moved = window * before.fairshare_interval // settings.fairshare_interval
                    tally.windows[moved] = tally.windows.get(moved, 0) + used

    def of(self, scope: Scope) -> Tally:
        return self.tallies.get(scope, _NOTHING)

    def count_running(self, party: Party, slots: int, started_at: float, sign: int) -> None:
        for scope in scopes_of(party):
            tally = self.tallies[scope]
            tally.jobs += sign
            tally.slots += sign * slots
            tally.slot_starts = tally.slot_starts + sign * slots * started_at if tally.jobs else 0.0

    def charge(self, party: Party, ended_at: float, slot_seconds: float) -> None:
        window = self._window(ended_at)
        for scope in scopes_of(party)[:-2]:  # No share is reckoned within a queue.
            tally = self.tallies[scope]
            tally.windows[window] = tally.windows.get(window, 0) + slot_seconds
            if tally.decayed_in == window:
                tally.decayed += slot_seconds
            else:
                self._sum_up(tally, max(window, tally.decayed_in or window))

    def usage(self, scope: Scope, now: float) -> float:
        tally = self.tallies.get(scope)
        if tally is None:
            return 0.0
        if tally.decayed_in != (window := self._window(now)):
            self._sum_up(tally, window)
        return tally.decayed + max(0.0, tally.slots * now - tally.slot_starts)

    def percent(self, scope: Scope, now: float) -> float:
        total = self.usage(EVERYONE, now)
        return 100 * self.usage(scope, now) / total if total else 0.0

    def _window(self, time: float) -> int:
        return int(time // self._settings.fairshare_interval)

    def _sum_up(self, tally: Tally, present: int) -> None:
        oldest = present - self._settings.fairshare_depth + 1
        tally.windows = {window: used for window, used in tally.windows.items() if window >= oldest}
        decay = self._settings.fairshare_decay
        tally.decayed = sum(
            used * decay ** max(0, present - window) for window, used in tally.windows.items()
        )
        tally.decayed_in = present
