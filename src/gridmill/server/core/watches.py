"""Who waits for whom: an index over the jobs' dependencies."""

from collections import OrderedDict, defaultdict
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
        self.watchers: defaultdict[JobKey, set[JobKey]] = defaultdict(set)
        """For each job, those that wait for it. Entries may be out of date."""
        self.noticed: dict[JobKey, None] = {}
        """Jobs that have changed since their watchers last looked, in order."""
        self.unpaired: OrderedDict[JobKey, None] = OrderedDict()
        """Those that have `Depends.paired`."""

    def index(self, job: Job) -> None:
        """Take note of a job's new dependencies."""
        before = self.of.pop(job.key, None)
        conditions: dict[JobKey, list[Condition]] = {}
        for condition in job.depends.conditions:
            conditions.setdefault(condition.target, []).append(condition)
            self.watchers[condition.target].add(job.key)
        if conditions:
            met = before.met & conditions.keys() if before else set()
            self.of[job.key] = Watch(conditions, met)
        if job.depends.paired:
            self.unpaired[job.key] = None
        else:
            self.unpaired.pop(job.key, None)
        if leader := job.depends.gang_leader:
            self.watchers[leader].add(job.key)
            self.watchers[job.key].add(leader)

    def notice(self, key: JobKey) -> None:
        if key in self.watchers:
            self.noticed[key] = None

    def notice_all(self) -> None:
        self.noticed = dict.fromkeys(self.watchers)
