"""Who is using the cluster, and who has been: the ground for limits and for fair share.

Usage is slots times seconds. As in Maui it is kept in windows of `fairshare_interval`, of which
the last `fairshare_depth` count, each `fairshare_decay` times as much as the one after it. A
run counts in full while it lasts, and belongs to the window in which it ends.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from gridmill.model.ids import JobKey
from gridmill.model.job import Job
from gridmill.model.settings import Settings
from gridmill.scheduler.parties import EVERYONE, Party, Scope, party_of, scopes_of


@dataclass(slots=True, eq=False)
class Tally:
    jobs: int = 0
    slots: int = 0
    slot_starts: float = 0.0
    """The sum, over running slots, of when they were taken."""
    runs: dict[JobKey, tuple[float, int]] = field(default_factory=dict)
    """By when each running job must have ended, and its slots."""
    windows: dict[int, float] = field(default_factory=dict)
    decayed: float = 0.0
    """The sum of `windows`, as of the ledger's present one."""

    def usage(self, now: float) -> float:
        return self.decayed + (self.slots * now - self.slot_starts)


class Ledger:
    def __init__(self, settings: Settings) -> None:
        self.tallies: defaultdict[Scope, Tally] = defaultdict(Tally)
        self._settings = settings
        self._present = 0
        self._tallies_of: dict[Party, list[Tally]] = {}

    def configure(self, settings: Settings) -> None:
        before, after = self._settings.fairshare_interval, settings.fairshare_interval
        self._settings = settings
        if before != after:
            self._present = self._present * before // after
            for tally in self.tallies.values():
                windows, tally.windows = tally.windows, {}
                for window, used in windows.items():
                    moved = window * before // after
                    tally.windows[moved] = tally.windows.get(moved, 0) + used
        self._sum_up()

    def turn_to(self, now: float) -> None:
        """Let old usage decay. This must come before usage is read."""
        if (window := int(now // self._settings.fairshare_interval)) != self._present:
            self._present = window
            self._sum_up()

    def count_running(self, job: Job, started_at: float, end: float, sign: int) -> None:
        key, slots = job.key, job.request.slots
        for tally in self._of(party_of(job)):
            if sign > 0:
                tally.runs[key] = (end, slots)
            else:
                del tally.runs[key]
            tally.jobs += sign
            tally.slots += sign * slots
            tally.slot_starts = tally.slot_starts + sign * slots * started_at if tally.jobs else 0.0

    def charge(self, party: Party, ended_at: float, slot_seconds: float) -> None:
        """Add a run that ended no earlier than the last one did."""
        self.turn_to(ended_at)
        for tally in self._of(party):
            tally.windows[self._present] = tally.windows.get(self._present, 0) + slot_seconds
            tally.decayed += slot_seconds

    def usage(self, scope: Scope, now: float) -> float:
        self.turn_to(now)
        return self.tallies[scope].usage(now)

    def percent(self, scope: Scope, now: float) -> float:
        total = self.usage(EVERYONE, now)
        return 100 * self.usage(scope, now) / total if total > 0 else 0.0

    def _of(self, party: Party) -> list[Tally]:
        if party not in self._tallies_of:
            self._tallies_of[party] = [self.tallies[scope] for scope in scopes_of(party)]
        return self._tallies_of[party]

    def _sum_up(self) -> None:
        present, decay = self._present, self._settings.fairshare_decay
        oldest = present - self._settings.fairshare_depth + 1
        for tally in self.tallies.values():
            if windows := tally.windows:
                tally.windows = {
                    window: used for window, used in windows.items() if window >= oldest
                }
                ages = ((max(0, present - window), used) for window, used in tally.windows.items())
                tally.decayed = sum(used * decay**age for age, used in ages)
