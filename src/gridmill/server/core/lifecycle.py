"""A job's moves between states, and the bookkeeping of arrays that goes with them.

    HELD <-> DEFERRED <-> QUEUED -> RUNNING -> FINISHED
      ^_________^___________^__________|  (requeued)

A waiting job's state follows from its holds, dependencies and start time, and it can finish
without running. An array's task gets a record of its own only when it must differ from the
rest: when it starts, or is held, altered or waited for by itself.
"""

from msgspec.structs import replace

from gridmill.model.ids import JobKey
from gridmill.model.indices import IndexSet
from gridmill.model.job import NO_DEPENDS, Array, Job, Run, Share, State
from gridmill.model.outcome import Cause, Outcome
from gridmill.server.core.cluster import Cluster


def wait(cluster: Cluster, job: Job) -> None:
    """Put a job that is not running into the waiting state that now befits it."""
    if _is_kept_back(job) or job.depends.gang_leader or _lacks_gang(cluster, job):
        state = State.HELD
    elif job.spec.start_after > cluster.now:
        state = State.DEFERRED
    else:
        state = State.QUEUED
    newly_free = state is State.QUEUED and job.state is not State.QUEUED
    eligible_at = cluster.now if newly_free else job.eligible_at
    cluster.put(replace(job, state=state, eligible_at=eligible_at, changed_at=cluster.now))


def update(cluster: Cluster, job: Job) -> None:
    """Store a changed job, running or waiting."""
    if job.state is State.RUNNING:
        cluster.put(replace(job, changed_at=cluster.now))
    else:
        wait(cluster, job)


def start(cluster: Cluster, job: Job, shares: tuple[Share, ...]) -> None:
    """Start a plain job, a task, or an array's next pending task."""
    if job.array:
        array, index = job.array, job.array.pending.first
        array = replace(
            array,
            pending=array.pending.without(index),
            running=array.running + 1,
            started=array.started + 1,
        )
        _put_array(cluster, job, array)
        job = replace(job, key=JobKey(job.key.number, index), array=None)
    elif job.is_task:
        _count_in_array(cluster, job, running=1, started=int(not job.run_count))
    job = replace(
        job,
        state=State.RUNNING,
        changed_at=cluster.now,
        depends=NO_DEPENDS,
        attempt=job.attempt + 1,
        run_count=job.run_count + 1,
        run=Run(cluster.now, shares),
    )
    cluster.put(job)
    cluster.tell(shares[0].node, job)


def requeue(cluster: Cluster, job: Job, *, ran: bool) -> None:
    run_count = job.run_count if ran else job.run_count - 1
    if job.is_task:
        _count_in_array(cluster, job, running=-1, started=0 if run_count else -1)
    wait(cluster, replace(job, run=None, run_count=run_count))


def finish(cluster: Cluster, job: Job, outcome: Outcome) -> None:
    """End a plain job or a task for good."""
    finished = replace(
        job, state=State.FINISHED, changed_at=cluster.now, depends=NO_DEPENDS, outcome=outcome
    )
    cluster.put(finished)
    if job.is_task:
        parent, array = _array_of(cluster, job)
        array = replace(array, running=array.running - (job.state is State.RUNNING))
        _put_array(cluster, parent, _with_ends(array, 1, outcome))


def abandon_pending(cluster: Cluster, parent: Job, kept: IndexSet, outcome: Outcome) -> None:
    """End an array's pending tasks, other than `kept`, all at once and with no records."""
    assert parent.array is not None
    if count := len(parent.array.pending) - len(kept):
        array = _with_ends(replace(parent.array, pending=kept), count, outcome)
        _put_array(cluster, parent if kept else replace(parent, depends=NO_DEPENDS), array)


def with_own_record(cluster: Cluster, job: Job) -> Job:
    """Return an unfinished job, after giving it a record if it is a pending task."""
    if job.is_task and cluster.jobs.get(job.key) is None:
        parent, array = _array_of(cluster, job)
        _put_array(cluster, parent, replace(array, pending=array.pending.without(job.key.task)))
        cluster.put(job)
    return job


def _is_kept_back(job: Job) -> bool:
    return bool(job.holds or job.depends.conditions or job.depends.awaited)


def _lacks_gang(cluster: Cluster, leader: Job) -> bool:
    """A gang is free to run once it is complete and nothing keeps any member back."""
    if not leader.depends.gang_size:
        return False
    members = [cluster.jobs[key] for key in cluster.gangs.get(leader.key, ())]
    return len(members) < leader.depends.gang_size or any(
        _is_kept_back(member) for member in members
    )


def _array_of(cluster: Cluster, task: Job) -> tuple[Job, Array]:
    parent = cluster.jobs.listed[task.key.number]
    assert parent.array is not None
    return parent, parent.array


def _count_in_array(cluster: Cluster, task: Job, *, running: int, started: int) -> None:
    parent, array = _array_of(cluster, task)
    array = replace(array, running=array.running + running, started=array.started + started)
    _put_array(cluster, parent, array)


def _with_ends(array: Array, count: int, outcome: Outcome) -> Array:
    if outcome.succeeded:
        return replace(array, succeeded=array.succeeded + count)
    return replace(array, failed=array.failed + count, first_failure=array.first_failure or outcome)


def _put_array(cluster: Cluster, parent: Job, array: Array) -> None:
    """An array finishes with its last task, and as the first of them that failed."""
    parent = replace(parent, array=array, changed_at=cluster.now)
    if array.ended == len(array.indices):
        outcome = array.first_failure or Outcome(Cause.EXITED, cluster.now, 0)
        outcome = replace(outcome, ended_at=cluster.now)
        parent = replace(parent, state=State.FINISHED, depends=NO_DEPENDS, outcome=outcome)
    cluster.put(parent)
