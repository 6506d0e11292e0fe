"""Jobs in queues that run on an engine: which to hand over, and what becomes of them.

A job that has been handed over stays `QUEUED` until the engine starts it, so listings, counts and
dependencies need not know. Whatever is done to it meanwhile recalls it: the engine may have
started it already, and so it is neither ended nor run elsewhere until that has been found out.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from gridmill.link.results import Explanation
from gridmill.model.job import Handover, Job, Run, State
from gridmill.model.outcome import DECLINED, Cause, Outcome
from gridmill.scheduler.backlog import Line
from gridmill.scheduler.parties import Party, Scope, party_of, scopes_of
from gridmill.server.core import health, lifecycle, runs
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.table import implied_task

WINDOW_JOBS = 1000
"""A user with this many waiting in the engine for a queue hands over no more. An engine holds far
fewer jobs than we do, and one user's burst must leave room for the others."""


class Room:
    """What the limits leave. A job that waits in the engine counts, as it may start at any time."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._taken: list[Job] = []

    def obstacle(self, job: Job) -> str:
        scheduler = self._cluster.scheduler
        array = self._cluster.jobs.listed[job.key.number].array
        if array and array.running_limit:
            waiting = self._counts[_array_scope(job), False]
            if array.running + waiting >= array.running_limit:
                return "its array runs as many tasks as it may at once"
        for limit, tally in scheduler.profile(scheduler.ranked_party(job)).limits:
            in_use, more = (tally.slots, job.request.slots) if limit.of_slots else (tally.jobs, 1)
            if in_use + self._counts[limit.scope, limit.of_slots] + more > limit.hard:
                return f"it would exceed {limit.attribute}, which is {limit.hard}"
        return ""

    def take(self, job: Job) -> None:
        if "_counts" in vars(self):
            _count(self._counts, job)
        else:
            self._taken.append(job)

    @cached_property
    def _counts(self) -> Counter[tuple[Scope, bool]]:
        """Jobs and slots by scope. Where there are no limits, no one has to add them up."""
        counts: Counter[tuple[Scope, bool]] = Counter()
        for job in (*self._cluster.delegated.jobs(), *self._taken):
            if not job.run:
                _count(counts, job)
        return counts


def _count(counts: Counter[tuple[Scope, bool]], job: Job) -> None:
    for scope in (*scopes_of(party_of(job)), _array_scope(job)):
        counts[scope, False] += 1
        counts[scope, True] += job.request.slots


def _array_scope(job: Job) -> Scope:
    return ("array", str(job.key.number))


def waiting_uids(cluster: Cluster) -> set[int]:
    """Return the users who have jobs that an engine could be given."""
    return {cluster.jobs[lines[0].first[-1]].owner.uid for _, lines in _backlog(cluster)}


def due(cluster: Cluster, uid: int) -> Iterator[Job]:
    """Yield a user's jobs and tasks that are to be handed over now, in their order."""
    room = Room(cluster)
    waiting = Counter(job.spec.queue for job in cluster.delegated.jobs_of(uid) if not job.run)
    for party, lines in _backlog(cluster):
        is_own = cluster.jobs[lines[0].first[-1]].owner.uid == uid
        for line in lines if is_own and waiting[party.queue] < WINDOW_JOBS else ():
            for job in _members(cluster, line):
                if room.obstacle(job):
                    break
                room.take(job)
                yield job


def _backlog(cluster: Cluster) -> Iterator[tuple[Party, list[Line]]]:
    site = cluster.site
    for party, lines in cluster.scheduler.backlog.parties.items():
        queue = site.queues[party.queue]
        if cluster.delegated.partition(queue) and _is_open(cluster, queue.name):
            yield party, lines.ordered


def _members(cluster: Cluster, line: Line) -> Iterator[Job]:
    for *_, key in line.jobs:
        job = cluster.jobs[key]
        if job.array:
            yield from (implied_task(job, index) for index in job.array.pending)
        else:
            yield job


def _is_open(cluster: Cluster, queue: str) -> bool:
    return cluster.site.settings.scheduling and cluster.site.queues[queue].started


def hand_over(cluster: Cluster, offers: list[tuple[Job, Handover]]) -> list[Job]:
    """Return those of some `due` jobs that still are, and are still as they were."""
    room, accepted = Room(cluster), []
    for offered, handover in offers:
        job = cluster.jobs.find(offered.key)
        if job and _essence(job) == _essence(offered) and not room.obstacle(job):
            room.take(job)
            accepted.append(replace(job, handover=replace(handover, as_of=job.changed_at)))
    lifecycle.give_records(cluster, accepted)
    for job in accepted:
        cluster.put(job)
    return accepted


def _essence(job: Job) -> object:
    return (job.state, job.spec, job.resources, job.details, job.handover)


def is_recalled(cluster: Cluster, job: Job) -> bool:
    """Tell whether a job that waits in an engine should no longer start as it was handed over."""
    if job.run or not job.handover:
        return False
    queue = cluster.site.queues[job.spec.queue]
    has_changed = job.changed_at != job.handover.as_of or queue.target != job.handover.target
    return has_changed or bool(job.handover.stop) or not _is_open(cluster, queue.name)


def on_seen(cluster: Cluster, job: Job, engine_id: str, reason: str) -> None:
    assert job.handover is not None
    if (engine_id, reason) != (job.handover.engine_id, job.handover.reason):
        seen = replace(job, handover=replace(job.handover, engine_id=engine_id, reason=reason))
        cluster.observe(seen)
        cluster.delegated.note(seen)


def on_run(cluster: Cluster, job: Job, run: Run) -> Job:
    """Take in what is known of a job's run. If that is news, it starts, though it was recalled."""
    assert job.handover is not None
    started_at = min(max(run.started_at, job.submitted_at), cluster.now)
    if job.run is None:
        lifecycle.start(cluster, job, run.shares, started_at)
        job = cluster.jobs[job.key]
    assert job.run is not None
    assert job.handover is not None
    stop = job.run.stop or job.handover.stop
    # A start is known only to a second, and may turn out too late for how long the run has lasted.
    started_at = min(started_at, job.run.started_at)
    run = replace(run, started_at=started_at, shares=job.run.shares, stop=stop)
    cluster.put(job := replace(job, run=run))
    return job


def on_ended(cluster: Cluster, job: Job, outcome: Outcome, *, may_have_obeyed: bool = True) -> None:
    """With a cause among `DECLINED`, nothing has run or ever will, and the job waits again."""
    assert job.handover is not None
    stop, free = job.handover.stop, replace(job, handover=None)
    if job.run:
        ended_at = min(max(outcome.ended_at, job.run.started_at), cluster.now)
        has_obeyed = may_have_obeyed and outcome.cause is Cause.EXITED and ended_at > job.changed_at
        if job.run.stop and (has_obeyed or outcome.cause is Cause.CANCELLED):
            outcome = replace(outcome, cause=job.run.stop.cause, detail="")
        elif outcome.cause in DECLINED:
            outcome = replace(outcome, cause=Cause.UNKNOWN, detail="its mark has been removed")
        runs.conclude(cluster, free, replace(outcome, ended_at=ended_at))
    elif stop:
        lifecycle.finish(cluster, free, Outcome(stop.cause, cluster.now, detail=stop.detail))
    else:
        on_not_run(cluster, free, outcome)


def on_not_run(cluster: Cluster, job: Job, outcome: Outcome) -> None:
    if outcome.cause is Cause.POSTPONED:
        job = health.put_off(cluster, replace(job, attempt=job.attempt + 1), outcome.cause)
        lifecycle.wait(cluster, lifecycle.noted(cluster, job, f"requeued: {outcome.detail}"))
    elif outcome.cause in DECLINED:
        lifecycle.wait(cluster, job)
    else:
        lifecycle.finish(cluster, job, outcome)


def put_off(cluster: Cluster, jobs: list[Job], reason: str) -> None:
    """Have `due` jobs wait a while, since they cannot even be made ready."""
    still = [job for each in jobs if (job := cluster.jobs.find(each.key))]
    still = [job for job in still if job.state is State.QUEUED]
    lifecycle.give_records(cluster, still)
    for job in still:
        on_not_run(cluster, job, Outcome(Cause.POSTPONED, cluster.now, detail=reason))


def purge(cluster: Cluster, job: Job, by: str) -> None:
    """Stop waiting for an engine that does not answer."""
    if cluster.delegated.trouble(cluster.site.queues[job.spec.queue]):
        on_ended(cluster, job, Outcome(Cause.LOST, cluster.now, detail=f"purged by {by}"))


def run_comment(cluster: Cluster, job: Job) -> str:
    assert job.handover is not None
    queue, (engine, _) = cluster.site.queues[job.spec.queue], job.handover.target
    trouble = cluster.delegated.trouble(queue) if queue.is_delegated else ""
    return trouble or f"it runs in {engine.title()}, as job {job.handover.engine_id}"


def explain_wait(cluster: Cluster, job: Job) -> Explanation:
    queue, handover = cluster.site.queues[job.spec.queue], job.handover
    engine, trouble = queue.engine.title(), cluster.delegated.trouble(queue)
    if handover and handover.stop:
        return Explanation(f"it is being taken back from {engine}, to be deleted")
    if handover and handover.engine_id:
        reason = f": {handover.reason}" if handover.reason else ""
        summary = f"it waits in {engine}, as job {handover.engine_id}{reason}"
        return Explanation(summary, [trouble] if trouble else [])
    if trouble:
        return Explanation(trouble, [], "it goes on by itself once an operator has mended that")
    obstacle = "" if handover else Room(cluster).obstacle(job)
    return Explanation(obstacle or f"it waits its turn to be handed to {engine}")
