"""The state of a cluster, and the one way in which a job changes.

Jobs are immutable. `put` replaces one, and keeps everything that is derived from jobs in step:
what is taken on each node, what is free to run, who waits for whom, and the timers. Loading
goes through the same code, but for plain jobs at rest, which it takes up in groups.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable, Iterable
from heapq import heappush
from typing import NamedTuple

from msgspec.structs import replace

from gridmill.link.node import Order, RunId, SetWalltime
from gridmill.model.ids import WHOLE, JobKey
from gridmill.model.job import NO_DEPENDS, Job, State
from gridmill.model.record import Happening, Record
from gridmill.model.site import Site
from gridmill.scheduler.nodes import NodeLoad
from gridmill.scheduler.state import Scheduler
from gridmill.server.core.conditions import Conditions, Muster
from gridmill.server.core.delegated import Delegated
from gridmill.server.core.table import Archive, JobTable
from gridmill.server.core.watches import Watches

_AT_REST = frozenset({State.QUEUED, State.HELD, State.FINISHED})


class Effect(NamedTuple):
    """Something to tell a node after the commit: an order, or a job to start."""

    node: str
    message: Order | Job


class Changes(NamedTuple):
    site: Site | None
    next_number: int | None
    jobs: list[Job]
    records: list[Record]
    effects: list[Effect]


class Cluster:
    def __init__(self, site: Site, jobs: Iterable[Job], next_number: int, archive: Archive) -> None:
        """Take up `jobs` as they were stored, in order of key."""
        self.now = 0.0
        """The time of the event at hand. The caller sets it."""
        self.site = site
        self.jobs = JobTable(archive)
        self.next_number = next_number
        self.scheduler = Scheduler(site, self.jobs)
        self.watches = Watches()
        self.unrouted: dict[Hashable, OrderedDict[JobKey, None]] = {}
        """The jobs in routing queues, in groups that are alike."""
        self.routing_due: float | None = None
        self.start_times: list[tuple[float, JobKey]] = []
        """A heap of deferred jobs. Entries may be out of date."""
        self.finished: defaultdict[str, deque[tuple[float, int]]] = defaultdict(deque)
        """For each queue, when its listed jobs finished, and their numbers, oldest first."""
        self.conditions = Conditions()
        self.delegated = Delegated()
        self.admitted: dict[Hashable, Job] = {}
        """One of each kind of job that a queue has lately admitted, under the site as it is."""
        self._records: list[Record] = []
        self._effects: list[Effect] = []
        self._committed_site = site
        self._committed_number = next_number
        self._take_up(jobs)
        for queue, ends in self.finished.items():
            self.finished[queue] = deque(sorted(ends))
        self.watches.notice_all()
        self.conditions.silent = {node: 0.0 for node in site.nodes if self.runs_on(node)}

    def put(self, job: Job) -> None:
        old = self.jobs.get(job.key)
        assert old is None or old.state is not State.FINISHED, "a finished job never changes"
        self._replace(job, old)
        self.jobs.changed[job.key] = job
        self.watches.notice(job.key)

    def observe(self, job: Job) -> None:
        """Replace a running job without a write, for news that its node would tell again."""
        self.jobs.put(job, self.jobs[job.key])

    def configure(self, site: Site) -> None:
        before, self.site = self.site, site
        self.admitted.clear()
        if replace(site, trust=before.trust) == before:
            return
        self.scheduler.configure(site)
        self.next_number = max(self.next_number, site.settings.next_job_number)
        self.routing_due = self.now if self.unrouted else None

    @property
    def loads(self) -> dict[str, NodeLoad]:
        return self.scheduler.pool.loads

    def runs_on(self, node: str) -> list[Job]:
        """Return the jobs that hold part of a node, or whose output is still on it."""
        held = self.loads[node].shares if node in self.loads else ()
        return [self.jobs[key] for key in (*held, *self.conditions.delivering.get(node, ()))]

    def record(self, happening: Happening, job: Job, by: str = "") -> None:
        self._records.append(Record(happening, self.now, job, by))

    def tell(self, node: str, message: Order | Job) -> None:
        """Queue a message for a node. One that is away is brought up to date when it returns."""
        if node in self.loads and self.loads[node].connected:
            self._effects.append(Effect(node, message))

    def tell_run(self, job: Job, order: Order) -> None:
        """Queue an order for every node on which a job runs."""
        assert job.run is not None
        if job.handover:
            self.delegated.tell(order)
            return
        for share in job.run.shares:
            self.tell(share.node, order)

    def start_run(self, job: Job) -> None:
        assert job.run is not None
        if job.run.spans_nodes:
            muster = self.muster(job)
            muster.unsent, muster.busy = muster.busy, set()
            self.send_starts(job)
        else:
            self.tell(job.run.shares[0].node, job)

    def send_starts(self, job: Job) -> None:
        """Start the sisters that lack a run; or, once all of them are ready, its first node."""
        muster = self.muster(job)
        for node in sorted(muster.unsent - {muster.first} if muster.unready else muster.unsent):
            if self.loads[node].connected:
                muster.unsent.remove(node)
                muster.busy.add(node)
                self.tell(node, job)

    def muster(self, job: Job) -> Muster:
        assert job.run is not None
        musters, run = self.conditions.musters, run_id(job)
        if run not in musters:
            first, *sisters = nodes = [share.node for share in job.run.shares]
            busy = set(nodes).difference(job.run.lost)
            musters[run] = Muster(first, frozenset(nodes), busy, set(sisters))
        return musters[run]

    def has_effects_for(self, node: str) -> bool:
        return any(effect.node == node for effect in self._effects)

    def take_changes(self) -> Changes:
        changes = Changes(
            None if self.site is self._committed_site else self.site,
            None if self.next_number == self._committed_number else self.next_number,
            list(self.jobs.changed.values()),
            self._records,
            self._effects,
        )
        self._committed_site, self._committed_number = self.site, self.next_number
        self.jobs.changed = {}
        self._records, self._effects = [], []
        return changes

    def _take_up(self, jobs: Iterable[Job]) -> None:
        """A plain job at rest is only listed, counted and ranked, and there may be a million."""
        routing = {name for name, queue in self.site.queues.items() if queue.routes}
        listed, groups = self.jobs.listed, defaultdict[Hashable, list[Job]](list)
        for job in jobs:
            spec, (number, task) = job.spec, job.key
            is_tied = task != WHOLE or job.array or job.handover or job.depends is not NO_DEPENDS
            if is_tied or job.state not in _AT_REST or spec.queue in routing:
                self._replace(job, None)
                continue
            listed[number] = job
            # The store has like jobs share these two parts, which are slow to compare.
            owner, resources = id(job.owner), id(job.resources)
            groups[
                job.state, owner, resources, spec.queue, spec.account, spec.environment, spec.notify
            ].append(job)
        for alike in groups.values():
            self.jobs.count_alike(alike)
            if alike[0].state is State.QUEUED:
                self.scheduler.backlog.add_alike(alike)
            elif alike[0].state is State.FINISHED:
                self.finished[alike[0].spec.queue].extend(map(_end_of, alike))

    def _replace(self, job: Job, old: Job | None) -> None:
        self.jobs.put(job, old)
        self.scheduler.replace(old and self._as_scheduled(old, -1), self._as_scheduled(job, 1))
        if job.handover or (old and old.handover):
            self.delegated.note(job)
        if job.depends is not (old.depends if old else NO_DEPENDS):
            self.watches.index(job)
        if old and self.unrouted and (group := self.unrouted.get(likeness := _route_likeness(old))):
            group.pop(old.key, None)
            if not group:
                del self.unrouted[likeness]
        if job.state is State.FINISHED:
            if not job.is_task:
                self.finished[job.spec.queue].append(_end_of(job))
        elif job.state is not State.RUNNING:
            if job.state is State.DEFERRED:
                heappush(self.start_times, (job.spec.start_after, job.key))
            if self.site.queues[job.spec.queue].routes:
                self.routing_due = self.now
                if not job.is_task:
                    self.unrouted.setdefault(_route_likeness(job), OrderedDict())[job.key] = None

    def _as_scheduled(self, job: Job, sign: int) -> Job:
        """A run that only has its output to deliver has given its slots back."""
        if not (job.run and job.run.ending and job.state is State.RUNNING):
            return job
        keys = self.conditions.delivering[job.run.shares[0].node]
        (keys.add if sign > 0 else keys.discard)(job.key)
        return replace(job, state=State.FINISHED)


def run_id(job: Job) -> RunId:
    return RunId(job.key.number, job.key.task, job.attempt)


def walltime_order(job: Job) -> SetWalltime:
    return SetWalltime(run_id(job), job.deadline_seconds, job.warning_seconds)


def _end_of(job: Job) -> tuple[float, int]:
    assert job.outcome is not None
    return job.outcome.ended_at, job.key.number


def _route_likeness(job: Job) -> Hashable:
    """Jobs that share this are routed alike."""
    has_own_rules = job.array or job.depends.gang_leader
    spec = job.spec
    own = job.key if has_own_rules else None
    return (
        spec.queue,
        spec.resources,
        spec.rerunnable,
        spec.interactive,
        spec.submit_host,
        spec.environment,
        job.owner,
        job.state,
        own,
    )
