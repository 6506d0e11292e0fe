"""Who waits for whom: an index over the jobs' dependencies."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from gridmill.model.ids import JobKey
from gridmill.model.job import Condition, Job


class Watch(NamedTuple):
    conditions: dict[JobKey, list[Condition]]
    """One job's conditions, by target."""
    met: set[JobKey]
    """Targets whose conditions are met but still stand in the job's record."""


class Watches:
    def __init__(self) -> None:
        self.of: dict[JobKey, Watch] = {}
        self.watchers: dict[JobKey, dict[Condition | None, set[JobKey]]] = {}
        """For each job, those that wait for it, by condition: so each of those is judged once.

        Under None are those that are, or have been, in a gang with it.
        """
        self.noticed: dict[JobKey, None] = {}
        """Jobs that have changed since their watchers last looked, in order."""
        self.unpaired: OrderedDict[JobKey, None] = OrderedDict()
        """Those that have `Depends.paired`."""

    def index(self, job: Job) -> None:
        """Take note of a job's new dependencies."""
        before, met = self.of.pop(job.key, Watch({}, set()))
        conditions: dict[JobKey, list[Condition]] = {}
        for condition in job.depends.conditions:
            conditions.setdefault(condition.target, []).append(condition)
        for target, old in before.items():
            if old != conditions.get(target):
                met.discard(target)
                self._remove(job.key, target, old)
        for target, new in conditions.items():
            if new != before.get(target):
                self._add(job.key, target, new)
        if conditions:
            self.of[job.key] = Watch(conditions, met)
        if job.depends.paired:
            self.unpaired[job.key] = None
        else:
            self.unpaired.pop(job.key, None)
        if leader := job.depends.gang_leader:
            self._add(job.key, leader, [None])
            self._add(leader, job.key, [None])

    def notice(self, key: JobKey) -> None:
        if key in self.watchers:
            self.noticed[key] = None

    def notice_all(self) -> None:
        self.noticed = dict.fromkeys(self.watchers)

    def _add(self, watcher: JobKey, target: JobKey, conditions: Iterable[Condition | None]) -> None:
        for condition in conditions:
            self.watchers.setdefault(target, {}).setdefault(condition, set()).add(watcher)

    def _remove(self, watcher: JobKey, target: JobKey, conditions: list[Condition]) -> None:
        by_condition = self.watchers.get(target, {})  # One that has finished has been dropped.
        for condition in by_condition.keys() & conditions:
            by_condition[condition].discard(watcher)
            if not by_condition[condition]:
                del by_condition[condition]
        if not by_condition:
            self.watchers.pop(target, None)
