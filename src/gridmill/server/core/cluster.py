"""The state of a cluster, and the one way in which a job changes.

Jobs are immutable. `put` replaces one, and keeps everything that is derived from jobs in step:
what is taken on each node, what is free to run, who waits for whom, and the timers. Loading
goes through the same code, so a restarted server cannot see things differently.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from heapq import heappush
from typing import NamedTuple

from gridmill.link.node import Order, RunId
from gridmill.model.ids import JobKey
from gridmill.model.job import Job, State
from gridmill.model.site import Site
from gridmill.scheduler.backlog import Backlog
from gridmill.scheduler.nodes import NodeLoad
from gridmill.server.core.table import Archive, JobTable


class Effect(NamedTuple):
    """Something to tell a node after the commit: an order, or a job to start."""

    node: str
    message: Order | Job


class Changes(NamedTuple):
    site: Site | None
    next_number: int | None
    jobs: list[Job]
    effects: list[Effect]


class Cluster:
    def __init__(self, site: Site, jobs: Iterable[Job], next_number: int, archive: Archive) -> None:
        """Take up `jobs` as they were stored, in order of key."""
        self.now = 0.0
        """The time of the event at hand. The caller sets it."""
        self.site = site
        self.jobs = JobTable(archive)
        self.next_number = next_number
        self.loads = {name: NodeLoad(node) for name, node in site.nodes.items()}
        self.backlog = Backlog()
        self.watchers: defaultdict[JobKey, set[JobKey]] = defaultdict(set)
        """For each job, those that wait for it. Entries may be out of date."""
        self.noticed: dict[JobKey, None] = {}
        """Jobs that have changed since their watchers last looked, in order."""
        self.gangs: defaultdict[JobKey, set[JobKey]] = defaultdict(set)
        """For each leader, the jobs that wait to start with it."""
        self.start_times: list[tuple[float, JobKey]] = []
        """A heap of deferred jobs. Entries may be out of date."""
        self.finished: defaultdict[str, deque[tuple[float, int]]] = defaultdict(deque)
        """For each queue, when its listed jobs finished, and their numbers, oldest first."""
        self.resting: dict[str, float] = {}
        """When each troubled node is to be tried again."""
        self._effects: list[Effect] = []
        self._committed_site = site
        self._committed_number = next_number
        for job in jobs:
            self._replace(job, None)
        for queue, ends in self.finished.items():
            self.finished[queue] = deque(sorted(ends))

    def put(self, job: Job) -> None:
        old = self.jobs.get(job.key)
        assert old is None or old.state is not State.FINISHED, "a finished job never changes"
        self._replace(job, old)
        self.jobs.changed[job.key] = job
        if job.key in self.watchers:
            self.noticed[job.key] = None

    def observe(self, job: Job) -> None:
        """Replace a running job without a write, for news that its node would tell again."""
        self.jobs.put(job, self.jobs[job.key])

    def configure(self, site: Site) -> None:
        self.site = site
        for name, node in site.nodes.items():
            if name in self.loads:
                self.loads[name].describe(node)
            else:
                self.loads[name] = NodeLoad(node)

    def tell(self, node: str, message: Order | Job) -> None:
        """Queue a message for a node. One that is away is brought up to date when it returns."""
        if node in self.loads and self.loads[node].connected:
            self._effects.append(Effect(node, message))

    def take_changes(self) -> Changes:
        changes = Changes(
            None if self.site is self._committed_site else self.site,
            None if self.next_number == self._committed_number else self.next_number,
            list(self.jobs.changed.values()),
            self._effects,
        )
        self._committed_site, self._committed_number = self.site, self.next_number
        self.jobs.changed = {}
        self._effects = []
        return changes

    def _replace(self, job: Job, old: Job | None) -> None:
        if old:
            self._unindex(old)
        self.jobs.put(job, old)
        if job.state is State.RUNNING:
            assert job.run is not None
            for share in job.run.shares:
                self.loads[share.node].take(job.key, share)
        elif job.state is State.FINISHED:
            assert job.outcome is not None
            if not job.is_task:
                self.finished[job.spec.queue].append((job.outcome.ended_at, job.key.number))
        else:
            self._index_waiting(job, old)

    def _index_waiting(self, job: Job, old: Job | None) -> None:
        if _is_candidate(job):
            self.backlog.add(job, _likeness(job))
        elif job.state is State.DEFERRED:
            heappush(self.start_times, (job.spec.start_after, job.key))
        if old is None or old.depends is not job.depends:
            for condition in job.depends.conditions:
                self.watchers[condition.target].add(job.key)
        if leader := job.depends.gang_leader:
            self.gangs[leader].add(job.key)
            self.watchers[leader].add(job.key)
            self.watchers[job.key].add(leader)

    def _unindex(self, old: Job) -> None:
        if old.state is State.RUNNING:
            assert old.run is not None
            for share in old.run.shares:
                self.loads[share.node].give_back(old.key)
        elif _is_candidate(old):
            self.backlog.remove(old, _likeness(old))
        if leader := old.depends.gang_leader:
            self.gangs[leader].discard(old.key)
            if not self.gangs[leader]:
                del self.gangs[leader]


def run_id(job: Job) -> RunId:
    return RunId(job.key.number, job.key.task, job.attempt)


def _is_candidate(job: Job) -> bool:
    return job.state is State.QUEUED and (job.array is None or bool(job.array.pending))


def _likeness(job: Job) -> Hashable:
    """Jobs that share this can start under the same conditions."""
    has_own_rules = job.array is not None or job.is_task or job.depends.gang_size
    return (job.spec.queue, job.spec.resources, job.key.number if has_own_rules else None)
