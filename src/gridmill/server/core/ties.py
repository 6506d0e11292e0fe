"""Checking what new or altered jobs are to wait for or precede, and tying them to those jobs."""

from collections import Counter, defaultdict
from typing import NoReturn

from msgspec.structs import replace

from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import WHOLE, JobKey, format_id
from gridmill.model.job import NO_DEPENDS, WAITING, Condition, Depends, Job
from gridmill.server.core import lifecycle, policy
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.delegated import check_may_gang
from gridmill.server.core.dependencies import Verdict, verdict
from gridmill.server.core.policy import Entry

_Keys = tuple[JobKey, ...]


class Ties:
    """One request's: `add` each job, `check` them all, put the jobs, and then `link`.

    Only that last step changes anything. What the jobs have in common is done once for all.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._count = 0
        self._found: dict[JobKey, Job | None] = {}
        """Finding a job that is not in memory takes a query."""
        self._awaited: dict[JobKey, Job] = {}
        """The unfinished jobs that are named, each of which needs a record."""
        self._gained: defaultdict[JobKey, list[Condition]] = defaultdict(list)
        """What the jobs that are preceded will wait for."""
        self._joining: Counter[JobKey] = Counter()
        """By leader, how many join each gang."""
        self._altered: dict[tuple[_Keys, _Keys], list[JobKey]] = {}
        """By what they wait for and what they precede, the jobs that others may already await."""

    def add(self, job: Job, depends: Depends, precedes: tuple[Condition, ...]) -> Depends:
        """Return what a job must still wait for. `NO_DEPENDS` leaves that as it is."""
        is_kept = depends is NO_DEPENDS
        if is_kept and not precedes:
            return job.depends
        self._tally(len(depends.conditions) + len(precedes))
        depends = job.depends if is_kept else self._unmet(job, depends)
        for condition in precedes:
            target = self._own_waiting_target(condition.target, job)
            if not target.depends.awaited:
                _refuse(self._cluster, target, "was not submitted with depend=on:COUNT")
            self._await(target)
            self._gained[target.key].append(replace(condition, target=job.key, counted=True))
        is_rewired = not is_kept and job.key.number < self._cluster.next_number
        if precedes or is_rewired:
            neighbours = (_upstream(depends), tuple(each.target for each in precedes))
            self._altered.setdefault(neighbours, []).extend([job.key] * is_rewired)
        return depends

    def check(self) -> None:
        """A new job can close a cycle only through `before`; an altered one, through itself too."""
        for (upstream, preceded), altered in self._altered.items():
            _check_no_cycle(self._cluster, list(upstream), [*preceded, *altered])

    def link(self) -> None:
        if not self._awaited:
            return
        cluster = self._cluster
        lifecycle.give_records(cluster, self._awaited.values())
        for key, gained in self._gained.items():
            for job in lifecycle.waiting_family(cluster, cluster.jobs[key]):
                if job.depends.awaited:
                    depends = replace(job.depends, conditions=(*job.depends.conditions, *gained))
                    lifecycle.wait(cluster, replace(job, depends=depends))
            for condition in gained:
                cluster.watches.notice(condition.target)

    def _unmet(self, job: Job, depends: Depends) -> Depends:
        unmet = []
        for condition in depends.conditions:
            target = self._target(condition.target, job)
            result = verdict(condition, target)
            if result is Verdict.IMPOSSIBLE:
                _refuse(self._cluster, target, _why_impossible(target))
            if result is Verdict.OPEN:
                unmet.append(condition)
                self._await(target)
        if depends.gang_size or depends.gang_leader:
            self._check_gang(job, depends)
        return replace(depends, conditions=tuple(unmet))

    def _check_gang(self, job: Job, depends: Depends) -> None:
        cluster, joining = self._cluster, self._joining
        if job.array or job.is_task:
            raise RefusedError(
                Fault.BAD_DEPENDENCY, "an array cannot start together with other jobs"
            )
        check_may_gang(cluster.site.queues[job.spec.queue])
        if depends.gang_leader is None:
            return
        if depends.gang_size:
            raise RefusedError(Fault.BAD_DEPENDENCY, "a job takes synccount or syncwith, not both")
        if job.spec.start_after > cluster.now:
            raise RefusedError(
                Fault.BAD_DEPENDENCY, "give the start time to the job with synccount"
            )
        leader = self._own_waiting_target(depends.gang_leader, job)
        others = cluster.jobs.gangs.get(leader.key, set()) - {job.key}
        if len(others) + joining[leader.key] >= leader.depends.gang_size:
            _refuse(cluster, leader, "has no synccount, or has all the jobs that it asked for")
        check_gang_fits(cluster, job, leader.key)
        joining[leader.key] += 1

    def _target(self, target: JobKey, waiter: Job) -> Job:
        job = self._found[target] = self._found.get(target) or self._cluster.jobs.find(target)
        if job is None:
            name = format_id(target, self._cluster.site.name)
            raise RefusedError(Fault.BAD_DEPENDENCY, f"there is no job {name}")
        own = waiter.key
        if own.number == target.number and (own == target or WHOLE in (own.task, target.task)):
            _refuse(self._cluster, job, "would wait for itself")
        return job

    def _own_waiting_target(self, target: JobKey, waiter: Job) -> Job:
        job = self._target(target, waiter)
        if job.owner.uid != waiter.owner.uid:
            _refuse(self._cluster, job, "belongs to another user")
        if job.state not in WAITING:
            _refuse(self._cluster, job, "no longer waits")
        return job

    def _await(self, target: Job) -> None:
        if target.key not in self._awaited:
            self._awaited[target.key] = target
            if self._cluster.jobs.get(target.key) is None:
                self._tally(len(target.depends.conditions))

    def _tally(self, conditions: int) -> None:
        self._count += conditions
        check_count(self._count)


def check_count(conditions: int) -> None:
    """Each task that gets a record of its own gets a copy of its array's conditions."""
    limits.enforce(
        conditions, limits.DEPENDENCIES_PER_REQUEST, "dependencies of one request's jobs and tasks"
    )


def check_gang_fits(cluster: Cluster, job: Job, leader: JobKey) -> None:
    """Refuse a job that could never start together with the rest of a gang."""
    others = [each for each in cluster.jobs.gang_of(cluster.jobs[leader]) if each.key != job.key]
    gang = sorted([job, *others], key=lambda each: (each.key != leader, each.key))
    policy.check_feasible(cluster, [Entry(each.spec.queue, each.resources) for each in gang])


def _upstream(depends: Depends) -> _Keys:
    return (*(each.target for each in depends.conditions), *map(JobKey, depends.paired))


def _check_no_cycle(cluster: Cluster, waits_for: list[JobKey], downstream: list[JobKey]) -> None:
    # Waiting for an array is waiting for each task, and a task waits for what its array does.
    closing = {*downstream, *(JobKey(key.number) for key in downstream)}
    whole = {key.number for key in downstream if key.task == WHOLE}
    seen = set()
    while waits_for:
        current = waits_for.pop()
        if current in closing or current.number in whole:
            name = format_id(current, cluster.site.name)
            raise RefusedError(Fault.BAD_DEPENDENCY, f"job {name} would wait for itself")
        if current not in seen and (job := cluster.jobs.find(current)):
            seen.add(current)
            for member in lifecycle.waiting_family(cluster, job):
                waits_for += _upstream(member.depends)


def _why_impossible(target: Job) -> str:
    if target.array:
        array = target.array
        return (
            f"has {len(array.indices)} tasks, of which {array.succeeded} succeeded and "
            f"{array.failed} failed, so the condition can never be met"
        )
    assert target.outcome is not None
    status = target.outcome.exit_status
    return f"has ended with exit status {status}, so the condition can never be met"


def _refuse(cluster: Cluster, target: Job, reason: str) -> NoReturn:
    raise RefusedError(Fault.BAD_DEPENDENCY, f"job {target.id(cluster.site.name)} {reason}")
