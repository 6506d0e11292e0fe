"""What users do to jobs: cancel, hold, release, signal, rerun and alter.

Each verb takes a job and, for an array, optionally some of its indices. Whether the caller
may do it has been decided already, by `server.access`.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache

from msgspec.structs import replace

from gridmill.link.node import Halt, Signal
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.indices import IndexSet
from gridmill.model.job import NO_DEPENDS, WAITING, Job, Spec, State, Stop
from gridmill.model.outcome import Cause, Outcome
from gridmill.model.record import Happening
from gridmill.model.resources import Resources, merged
from gridmill.server.core import admission, lifecycle, policy, routing
from gridmill.server.core.admission import Submission
from gridmill.server.core.cluster import Cluster, run_id, walltime_order
from gridmill.server.core.table import implied_task
from gridmill.server.core.ties import Ties, check_count, check_gang_fits

_HOLD_TYPES = "uos"


def cancel(
    cluster: Cluster,
    job: Job,
    indices: IndexSet | None,
    by: str,
    note: str = "",
    grace_seconds: int | None = None,
) -> None:
    detail = f"deleted by {by}" + (f": {note}" if note else "")
    outcome = _deletion(cluster.now, detail)
    members = _recorded(cluster, job, indices)
    lifecycle.give_records(cluster, members)
    cluster.record(Happening.DELETED, job, by)
    for member in members:
        if member.state is State.RUNNING:
            halt(cluster, member, Cause.CANCELLED, detail, grace_seconds)
        elif member.handover:
            stop = Stop(Cause.CANCELLED, detail, kill_delay(cluster, member))
            lifecycle.wait(cluster, replace(member, handover=replace(member.handover, stop=stop)))
        else:
            lifecycle.finish(cluster, member, outcome)
    parent = cluster.jobs.get(job.key)
    if parent and parent.array:
        kept = parent.array.pending.difference(indices) if indices else IndexSet()
        lifecycle.abandon_pending(cluster, parent, kept, outcome)


@lru_cache(maxsize=1)
def _deletion(at: float, detail: str) -> Outcome:
    """Jobs that are deleted together stay listed for a while, and need this only once."""
    return Outcome(Cause.CANCELLED, at, detail=detail)


def set_holds(
    cluster: Cluster,
    job: Job,
    indices: IndexSet | None,
    by: str,
    *,
    add: str = "",
    remove: str = "",
) -> None:
    """A hold does not stop a running job, but keeps it back if it is requeued."""

    def changed(member: Job) -> Job:
        holds = (kind for kind in _HOLD_TYPES if kind in member.holds + add and kind not in remove)
        # Whichever a manager does with the system hold, it is no longer the error's.
        return replace(member, holds="".join(holds), error=member.error * ("s" not in add + remove))

    changing = [each for each in _members(cluster, job, indices) if changed(each) != each]
    lifecycle.give_records(cluster, changing)
    note = f"{'held' if add else 'released'} ({add or remove}) by {by}"
    for member in changing:
        lifecycle.update(cluster, lifecycle.noted(cluster, changed(member), note))


def clear_error(cluster: Cluster, job: Job, indices: IndexSet | None, by: str) -> None:
    """Let those members that are in the error state be tried again."""
    for member in _recorded(cluster, job, indices):
        if member.error:
            cleared = replace(member, holds=member.placed_holds, error="")
            lifecycle.wait(cluster, lifecycle.noted(cluster, cleared, f"error cleared by {by}"))


def signal(cluster: Cluster, job: Job, number: int) -> None:
    """A signal is not kept for later, so it goes to all of a job's nodes or to none."""
    running = running_members(cluster, job)
    for member in running:
        if not member.handover:
            _check_is_within_reach(cluster, member)
        if member.is_suspended:
            raise RefusedError(Fault.WRONG_STATE, "it is suspended; resume it first, or delete it")
    for member in running:
        cluster.tell_run(member, Signal(run_id(member), number))


def _check_is_within_reach(cluster: Cluster, job: Job) -> None:
    assert job.run is not None
    for node in (share.node for share in job.run.shares if share.node not in job.run.lost):
        if node not in cluster.loads or not cluster.loads[node].connected:
            raise RefusedError(Fault.WRONG_STATE, f"its node {node} is down")
    if job.run.spans_nodes and cluster.muster(job).unsent:
        raise RefusedError(Fault.WRONG_STATE, "its script is not running yet")


def rerun(cluster: Cluster, job: Job, detail: str, *, force: bool) -> None:
    running = running_members(cluster, job)
    if job.spec.interactive:
        raise RefusedError(Fault.NOT_RERUNNABLE, "it is interactive")
    if not force and not all(member.spec.rerunnable for member in running):
        raise RefusedError(Fault.NOT_RERUNNABLE, "it was submitted with -r n")
    if any(member.run and member.run.stop for member in running):
        raise RefusedError(Fault.WRONG_STATE, "invalid state for job - EXITING")
    for member in running:
        halt(cluster, member, Cause.RERUN, detail, None)


def alter(
    cluster: Cluster,
    job: Job,
    indices: IndexSet | None,
    by: str,
    change: Callable[[Job], Submission],
) -> None:
    """Make each waiting member what `change` says; a plain job or task may also be running.

    The dependencies that it gives take the place of a member's; `NO_DEPENDS` leaves those.
    """
    members = _members(cluster, job, indices)
    if job.array:
        members = [member for member in members if member.state in WAITING]
    admitted: dict[Hashable, Resources] = {}
    ties, changes = Ties(cluster), []
    for member in members:
        altered = _checked_change(cluster, member, wanted := change(member), admitted)
        # A whole array precedes another job once, however many of its tasks have records.
        precedes = wanted.precedes if indices or member.key == job.key else ()
        depends = ties.add(altered, wanted.depends, precedes)
        changes.append((replace(altered, depends=depends), wanted))
    ties.check()
    lifecycle.give_records(cluster, members)
    for altered, wanted in changes:
        array = cluster.jobs[altered.key].array
        if array:
            limit = admission.running_limit(cluster.site, wanted.running_limit)
            array = replace(array, running_limit=limit)
        lifecycle.update(
            cluster, lifecycle.noted(cluster, replace(altered, array=array), f"altered by {by}")
        )
        if altered.run:
            cluster.tell_run(altered, walltime_order(altered))
    ties.link()


def _checked_change(
    cluster: Cluster, job: Job, wanted: Submission, admitted: dict[Hashable, Resources]
) -> Job:
    spec = wanted.spec
    # A manager's hold takes the place of the error state, which the owner could clear.
    error = "" if "s" in wanted.holds else job.error
    holds = wanted.holds + "s" * bool(error)
    altered = replace(job, spec=spec, details=wanted.details, holds=holds, error=error)
    if spec.interactive != job.spec.interactive:
        raise RefusedError(Fault.BAD_ATTRIBUTE, "only qsub decides whether a job is interactive")
    if job.state is State.RUNNING:
        # An operator may give a running job more time than its queue allows.
        _check_running_change(job, wanted)
        walltime = tuple(item for item in spec.resources if item[0] == "walltime")
        return replace(altered, resources=merged(job.resources, walltime))
    if (likeness := policy.likeness(spec)) != policy.likeness(job.spec):
        if likeness not in admitted:
            queue, stays = cluster.site.queues[spec.queue], spec.queue == job.spec.queue
            admitted[likeness] = policy.admit(cluster, altered, queue, routed=stays).resources
            if queue.routes:
                routing.destination(cluster, altered, queue, now=False)
        altered = replace(altered, resources=admitted[likeness])
        if job.depends.gang_size or job.depends.gang_leader:
            check_gang_fits(cluster, altered, job.depends.gang_leader or job.key)
    if wanted.depends is not NO_DEPENDS and job.key in cluster.jobs.gangs:
        raise RefusedError(Fault.BAD_DEPENDENCY, "other jobs are waiting to start with it")
    return altered


def _check_running_change(job: Job, wanted: Submission) -> None:
    def fixed(spec: Spec) -> object:
        resources = [item for item in spec.resources if item[0] != "walltime"]
        signals = (spec.warning_seconds, spec.notify)
        return (resources, spec.account, spec.start_after, spec.environment, signals)

    if job.handover and wanted.spec.resources != job.spec.resources:
        raise RefusedError(Fault.JOB_RUNNING, "its limits were fixed when its engine started it")
    if "walltime" in dict(job.spec.resources).keys() - dict(wanted.spec.resources).keys():
        raise RefusedError(Fault.JOB_RUNNING, "a running job's time limit cannot be taken away")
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


def halt(cluster: Cluster, job: Job, cause: Cause, detail: str, grace_seconds: int | None) -> None:
    assert job.run is not None
    if grace_seconds is None:
        grace_seconds = kill_delay(cluster, job)
    if job.run.stop:  # A second order can hurry the end, but not put it off.
        grace_seconds = min(grace_seconds, job.run.stop.grace_seconds)
    if job.run.is_paused:  # It is woken for its grace, which no walltime would end.
        grace_seconds = min(grace_seconds, overtime(cluster, job))
    stop = Stop(cause, detail, grace_seconds)
    lifecycle.update(cluster, replace(job, run=replace(job.run, stop=stop)))
    cluster.tell_run(job, Halt(run_id(job), stop))


def kill_delay(cluster: Cluster, job: Job) -> int:
    if job.spec.notify:
        return cluster.site.queues[job.spec.queue].notify
    own = job.spec.kill_delay_seconds
    return cluster.site.kill_delay(job.spec.queue) if own is None else own


def overtime(cluster: Cluster, job: Job) -> int:
    """Return the longest grace that a run gets once its time is up.

    The notify time keeps no job from starting before a reservation, and so gives way to that.
    """
    assert job.run is not None
    usual = cluster.site.kill_delay(job.spec.queue)
    if not job.spec.notify:
        return usual
    notify, nodes = kill_delay(cluster, job), {share.node for share in job.run.shares}
    seconds = (job.request.walltime_seconds or 0) + notify
    is_due_elsewhere = any(
        each.overlaps(job.run.started_at, seconds)
        and not nodes.isdisjoint(each.reservation.nodes or nodes)
        for each in cluster.scheduler.locks.closed_to(job)
    )
    return usual if is_due_elsewhere else notify


def _recorded(cluster: Cluster, job: Job, indices: IndexSet | None) -> list[Job]:
    """Return the job itself or, of an array, the chosen unfinished tasks that have records."""
    if job.state is State.FINISHED:
        raise RefusedError(Fault.WRONG_STATE, "invalid state for job - COMPLETE")
    if not job.array:
        if indices:
            raise RefusedError(Fault.BAD_ARRAY, "a range of tasks needs an array's id")
        return [job]
    chosen = indices or job.array.indices
    if indices and len(job.array.indices.difference(indices)) == len(job.array.indices):
        raise RefusedError(Fault.BAD_ARRAY, f"the array's tasks are {job.array.indices}")
    return [task for task in cluster.jobs.tasks_of(job.key.number) if task.key.task in chosen]


def _members(cluster: Cluster, job: Job, indices: IndexSet | None) -> list[Job]:
    """Like `_recorded`, with what stands for the pending tasks: the array, or each of them."""
    members = _recorded(cluster, job, indices)
    if job.array and indices:
        limits.enforce(len(indices), limits.TASKS_ALTERED_AT_ONCE, "tasks in one range")
        pending = [index for index in indices if index in job.array.pending]
        check_count(len(pending) * len(job.depends.conditions))
        members += [implied_task(job, index) for index in pending]
    elif job.array:
        members.insert(0, job)
    return members


def running_members(cluster: Cluster, job: Job) -> list[Job]:
    running = [task for task in _recorded(cluster, job, None) if task.run and not task.run.ending]
    if not running:
        state = "EXITING" if job.run else job.state.upper()
        raise RefusedError(Fault.WRONG_STATE, f"invalid state for job - {state}")
    return running
