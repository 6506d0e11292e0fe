"""A job's moves between states, and the bookkeeping of arrays that goes with them.

    HELD <-> DEFERRED <-> QUEUED -> RUNNING -> FINISHED
      ^_________^___________^__________|  (requeued)

A waiting job's state follows from its holds, dependencies and start time, and it can finish
without running. An array's task gets a record of its own only when it must differ from the
rest: when it starts, or is held, altered or waited for by itself.
"""

from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter

from msgspec.structs import replace

from gridmill.model.ids import JobKey
from gridmill.model.indices import IndexSet
from gridmill.model.job import NO_DEPENDS, WAITING, Array, Job, Run, Share, State
from gridmill.model.outcome import Cause, Outcome
from gridmill.model.record import Happening
from gridmill.scheduler.parties import party_of
from gridmill.server.core.cluster import Cluster

_HISTORY_LINES = 20


def waiting_state(cluster: Cluster, job: Job) -> State:
    if _is_kept_back(job) or job.depends.gang_leader or _lacks_gang(cluster, job):
        return State.HELD
    return State.DEFERRED if job.spec.start_after > cluster.now else State.QUEUED


def wait(cluster: Cluster, job: Job) -> None:
    """Put a job that is not running into the waiting state that now befits it."""
    state = waiting_state(cluster, job)
    newly_free = state is State.QUEUED and job.state is not State.QUEUED
    eligible_at = cluster.now if newly_free else job.eligible_at
    cluster.put(replace(job, state=state, eligible_at=eligible_at, changed_at=cluster.now))


def update(cluster: Cluster, job: Job) -> None:
    """Store a changed job, running or waiting."""
    if job.state is State.RUNNING:
        cluster.put(replace(job, changed_at=cluster.now))
    else:
        wait(cluster, job)


def start(cluster: Cluster, job: Job, shares: tuple[Share, ...], since: float = 0.0) -> None:
    """Start a plain job, a task, or an array's next pending task; or note when an engine has."""
    if job.array:
        array, index = job.array, job.array.pending.first
        array = replace(
            array,
            pending=array.pending.without(index),
            running=array.running + 1,
            started=array.started + 1,
        )
        _put_array(cluster, job, array)
        job = replace(job, key=JobKey(job.key.number, index), array=None, history=())
    elif job.is_task:
        _count_in_array(cluster, job, running=1, started=int(not job.run_count))
    job = replace(
        job,
        state=State.RUNNING,
        changed_at=cluster.now,
        depends=NO_DEPENDS,
        attempt=job.attempt + 1,
        run_count=job.run_count + 1,
        run=Run(since or cluster.now, shares),
    )
    cluster.put(job)
    cluster.record(Happening.STARTED, job)
    if not job.handover:
        cluster.start_run(job)


def requeue(cluster: Cluster, job: Job, reason: str, *, ran: bool) -> None:
    assert job.run is not None
    _charge(cluster, job)
    cluster.record(Happening.REQUEUED, job)
    if ran:
        job = noted(cluster, job, f"started on {job.run.shares[0].node}", job.run.started_at)
    job = noted(cluster, job, f"requeued: {reason}")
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
    _charge(cluster, finished)
    cluster.record(Happening.ENDED, finished)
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


def give_records(cluster: Cluster, jobs: Iterable[Job]) -> None:
    """Give a record to each of these unfinished jobs that is a pending task."""
    pending: defaultdict[int, dict[int, Job]] = defaultdict(dict)
    for job in jobs:
        if job.is_task and cluster.jobs.get(job.key) is None:
            pending[job.key.number][job.key.task] = job
    for number, tasks in pending.items():
        parent = cluster.jobs.listed[number]
        assert parent.array is not None
        rest = parent.array.pending.difference(IndexSet.of(range(i, i + 1) for i in tasks))
        _put_array(cluster, parent, replace(parent.array, pending=rest))
        for task in tasks.values():
            cluster.put(task)


def waiting_family(cluster: Cluster, job: Job) -> list[Job]:
    """Return a job and, if it is an array, its waiting tasks that have records of their own."""
    tasks = cluster.jobs.tasks_of(job.key.number) if job.array else []
    return [job, *(task for task in tasks if task.state in WAITING)]


def noted(cluster: Cluster, job: Job, text: str, at: float | None = None) -> Job:
    """Return the job with one more line in its history."""
    history = sorted((*job.history, (at or cluster.now, text)), key=itemgetter(0))
    return replace(job, history=tuple(history[-_HISTORY_LINES:]))


def _charge(cluster: Cluster, job: Job) -> None:
    if job.run:
        slot_seconds = job.request.slots * job.run.usage.wall_seconds
        cluster.scheduler.ledger.charge(party_of(job), cluster.now, slot_seconds)


def _is_kept_back(job: Job) -> bool:
    depends = job.depends
    return bool(job.holds or depends.conditions or depends.awaited or depends.paired)


def _lacks_gang(cluster: Cluster, leader: Job) -> bool:
    """A gang is free to run once it is complete and nothing keeps any member back."""
    if not leader.depends.gang_size:
        return False
    members = cluster.jobs.gang_of(leader)[1:]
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
        cluster.record(Happening.ENDED, parent)
    cluster.put(parent)
