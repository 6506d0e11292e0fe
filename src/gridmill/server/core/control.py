"""What users do to jobs: cancel, hold, release, signal, rerun and alter.

Each verb takes a job and, for an array, optionally some of its indices. Whether the caller
may do it has been decided already, by `server.access`.
"""

from collections.abc import Callable

from msgspec.structs import replace

from gridmill.link.node import Halt, SetWalltime, Signal
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.indices import IndexSet
from gridmill.model.job import NO_DEPENDS, WAITING, Job, Spec, State, Stop
from gridmill.model.outcome import Cause, Outcome
from gridmill.model.resources import request_of
from gridmill.server.core import admission, lifecycle
from gridmill.server.core.admission import Submission
from gridmill.server.core.cluster import Cluster, run_id
from gridmill.server.core.table import implied_task

_HOLD_TYPES = "uos"


def cancel(
    cluster: Cluster, job: Job, indices: IndexSet | None, detail: str, grace_seconds: int | None
) -> None:
    outcome = Outcome(Cause.CANCELLED, cluster.now, detail=detail)
    for member in _recorded(cluster, job, indices):
        if member.state is State.RUNNING:
            _halt(cluster, member, Cause.CANCELLED, detail, grace_seconds)
        else:
            lifecycle.finish(cluster, lifecycle.with_own_record(cluster, member), outcome)
    parent = cluster.jobs.get(job.key)
    if parent and parent.array:
        kept = parent.array.pending.difference(indices) if indices else IndexSet()
        lifecycle.abandon_pending(cluster, parent, kept, outcome)


def set_holds(
    cluster: Cluster, job: Job, indices: IndexSet | None, *, add: str = "", remove: str = ""
) -> None:
    """A hold does not stop a running job, but keeps it back if it is requeued."""
    for member in _members(cluster, job, indices):
        holds = "".join(kind for kind in _HOLD_TYPES if kind in member.holds + add)
        holds = "".join(kind for kind in holds if kind not in remove)
        if holds != member.holds:
            lifecycle.with_own_record(cluster, member)
            lifecycle.update(cluster, replace(cluster.jobs[member.key], holds=holds))


def signal(cluster: Cluster, job: Job, number: int) -> None:
    for member in _running(cluster, job):
        assert member.run is not None
        if not cluster.loads[member.run.shares[0].node].connected:
            raise RefusedError(Fault.WRONG_STATE, "its node is down")
    for member in _running(cluster, job):
        assert member.run is not None
        cluster.tell(member.run.shares[0].node, Signal(run_id(member), number))


def rerun(cluster: Cluster, job: Job, detail: str, *, force: bool) -> None:
    running = _running(cluster, job)
    if not force and not all(member.spec.rerunnable for member in running):
        raise RefusedError(Fault.NOT_RERUNNABLE, "it was submitted with -r n")
    if any(member.run and member.run.stop for member in running):
        raise RefusedError(Fault.WRONG_STATE, "invalid state for job - EXITING")
    for member in running:
        _halt(cluster, member, Cause.RERUN, detail, None)


def alter(
    cluster: Cluster, job: Job, indices: IndexSet | None, change: Callable[[Job], Submission]
) -> None:
    """Make each waiting member what `change` says; a plain job or task may also be running.

    `change` returns the dependencies to add, with `NO_DEPENDS` leaving them as they are.
    """
    members = _members(cluster, job, indices)
    if job.array:
        members = [member for member in members if member.state in WAITING]
    checked: set[tuple[object, JobKey | None]] = set()
    changes = []
    for member in members:
        wanted = change(member)
        if member.state is State.RUNNING:
            _check_running_change(member, wanted)
        elif wanted.spec.resources != member.spec.resources:
            leader = member.key if member.depends.gang_size else member.depends.gang_leader
            if (wanted.spec.resources, leader) not in checked:
                checked.add((wanted.spec.resources, leader))
                admission.check_resources(cluster, [wanted.spec, *_gang(cluster, leader, member)])
        depends = member.depends
        if wanted.depends is not NO_DEPENDS or wanted.precedes:
            checked_depends = admission.checked_depends(cluster, wanted, member.key, [])
            depends = depends if wanted.depends is NO_DEPENDS else checked_depends
        changes.append((member, wanted, depends))
    for member, wanted, depends in changes:
        lifecycle.with_own_record(cluster, member)
        current = cluster.jobs[member.key]
        array = current.array and replace(current.array, running_limit=wanted.running_limit)
        altered = replace(
            current,
            spec=wanted.spec,
            details=wanted.details,
            holds=wanted.holds,
            depends=depends,
            array=array,
        )
        lifecycle.update(cluster, altered)
        admission.link(cluster, member.key, wanted.precedes)
        if altered.run:
            seconds = request_of(altered.spec.resources).walltime_seconds
            cluster.tell(altered.run.shares[0].node, SetWalltime(run_id(altered), seconds))


def _gang(cluster: Cluster, leader: JobKey | None, member: Job) -> list[Spec]:
    """Return the specs of the jobs that are to start together with `member`."""
    keys = {leader, *cluster.gangs.get(leader, ())} - {member.key} if leader else ()
    return [job.spec for key in keys if (job := cluster.jobs.get(key))]


def _check_running_change(job: Job, wanted: Submission) -> None:
    def fixed(spec: Spec) -> object:
        resources = [item for item in spec.resources if item[0] != "walltime"]
        return (resources, spec.account, spec.start_after)

    if (
        fixed(wanted.spec) != fixed(job.spec)
        or wanted.details != job.details
        or wanted.depends is not NO_DEPENDS
        or wanted.precedes
    ):
        raise RefusedError(
            Fault.JOB_RUNNING,
            "a running job can change only its name, walltime, priority, holds, mail and -r",
        )


def _halt(cluster: Cluster, job: Job, cause: Cause, detail: str, grace_seconds: int | None) -> None:
    assert job.run is not None
    stop = Stop(cause, detail, kill_delay(cluster, job) if grace_seconds is None else grace_seconds)
    lifecycle.update(cluster, replace(job, run=replace(job.run, stop=stop)))
    cluster.tell(job.run.shares[0].node, Halt(run_id(job), stop))


def kill_delay(cluster: Cluster, job: Job) -> int:
    own = job.spec.kill_delay_seconds
    return cluster.site.settings.kill_delay if own is None else own


def _recorded(cluster: Cluster, job: Job, indices: IndexSet | None) -> list[Job]:
    """Return the job itself or, of an array, the chosen unfinished tasks that have records."""
    if job.state is State.FINISHED:
        raise RefusedError(Fault.WRONG_STATE, "invalid state for job - COMPLETE")
    if not job.array:
        if indices:
            raise RefusedError(Fault.BAD_ARRAY, "a range of tasks needs an array's id")
        return [job]
    chosen = indices or job.array.indices
    if indices and not any(index in job.array.indices for index in indices):
        raise RefusedError(Fault.BAD_ARRAY, f"the array's tasks are {job.array.indices}")
    return [task for task in cluster.jobs.tasks_of(job.key.number) if task.key.task in chosen]


def _members(cluster: Cluster, job: Job, indices: IndexSet | None) -> list[Job]:
    """Like `_recorded`, with what stands for the pending tasks: the array, or each of them."""
    members = _recorded(cluster, job, indices)
    if job.array and indices:
        limits.enforce(len(indices), limits.TASKS_ALTERED_AT_ONCE, "tasks in one range")
        members += [implied_task(job, index) for index in indices if index in job.array.pending]
    elif job.array:
        members.insert(0, job)
    return members


def _running(cluster: Cluster, job: Job) -> list[Job]:
    running = [task for task in _recorded(cluster, job, None) if task.state is State.RUNNING]
    if not running:
        raise RefusedError(Fault.WRONG_STATE, f"invalid state for job - {job.state.upper()}")
    return running
