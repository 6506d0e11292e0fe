"""Acting on jobs. Each operation deals with all the jobs that it can, and lists the rest."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from msgspec.structs import replace

from gridmill.model.details import Details
from gridmill.model.errors import RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.indices import IndexSet
from gridmill.model.job import Job, State
from gridmill.model.record import Happening
from gridmill.model.resources import HOOKS, request_of
from gridmill.server import intake
from gridmill.server.access import Verb, verb_for_holds
from gridmill.server.core import administration, control, loss, policy, suspension
from gridmill.server.core.admission import Submission
from gridmill.server.core.cluster import Cluster
from gridmill.server.draft import Draft
from gridmill.server.operations.engines import until_recalled
from gridmill.server.operations.submitting import check_targets
from gridmill.server.session import Failure, Session

_JOBS_PER_COMMIT = 500


async def all_controlled(session: Session) -> Iterable[str]:
    """Return every unfinished job that the caller may delete: when retried, the same ones."""
    numbers: list[int] = []
    async for piece in session.jobs():
        owners = session.owners_open_to(Verb.CONTROL, piece)
        numbers += [job.key.number for job in piece if not job.outcome and job.owner.uid in owners]
    make_room(session)
    return map(str, await session.once(lambda _: numbers, list[int]))


async def cancel(
    session: Session,
    job_ids: Iterable[str],
    indices: IndexSet | None = None,
    *,
    grace_seconds: int | None = None,
    note: str = "",
    finished_ok: bool = False,
    purge: bool = False,
) -> list[Failure]:
    def act(cluster: Cluster, job: Job) -> None:
        if not (finished_ok and job.state is State.FINISHED):
            control.cancel(cluster, job, indices, session.caller.name, note, grace_seconds)
            if purge:
                loss.purge(cluster, job, session.caller.name, running_too=session.may(Verb.OPERATE))

    make_room(session)
    return await _each(session, job_ids, act)


def make_room(session: Session) -> None:
    """Let a deletion be committed even if the disk is full. Call it before the first step."""
    if session.services.make_room():
        session.services.engine.resume()


async def set_holds(
    session: Session,
    job_ids: Sequence[str],
    indices: IndexSet | None = None,
    *,
    add: str = "",
    remove: str = "",
) -> list[Failure]:
    def act(cluster: Cluster, job: Job) -> None:
        session.require(verb_for_holds(set(add + remove)))
        control.set_holds(cluster, job, indices, session.caller.name, add=add, remove=remove)

    return await _each(session, job_ids, act)


async def clear_error(
    session: Session, job_ids: Sequence[str], indices: IndexSet | None = None
) -> list[Failure]:
    """Unlike any other system hold, that of the error state is the owner's to lift."""
    by = session.caller.name
    return await _each(
        session, job_ids, lambda cluster, job: control.clear_error(cluster, job, indices, by)
    )


async def signal(session: Session, job_ids: Sequence[str], number: int) -> list[Failure]:
    return await _each(session, job_ids, lambda cluster, job: control.signal(cluster, job, number))


async def set_suspended(
    session: Session, job_ids: Sequence[str], *, suspended: bool
) -> list[Failure]:
    change = suspension.suspend if suspended else suspension.resume

    def act(cluster: Cluster, job: Job) -> None:
        change(cluster, job, session.caller.name, as_operator=session.may(Verb.OPERATE))

    return await _each(session, job_ids, act)


async def rerun(session: Session, job_ids: Sequence[str], *, force: bool) -> list[Failure]:
    def act(cluster: Cluster, job: Job) -> None:
        session.require(Verb.OPERATE if force else None)
        control.rerun(cluster, job, f"rerun by {session.caller.name}", force=force)

    return await _each(session, job_ids, act)


async def alter(
    session: Session,
    job_ids: Sequence[str],
    indices: IndexSet | None,
    edit: Callable[[Draft], None],
    queue: str = "",
) -> list[Failure]:
    """Given a queue, a job also moves there. That queue judges it as altered: both or neither."""
    engine = session.services.engine
    refreshed = await _with_groups_of_today(session, job_ids if queue else [])

    def changed(cluster: Cluster, job: Job) -> Submission:
        details = engine.details(job.details)
        draft = Draft(job.spec, details, holds=job.placed_holds)
        if job.array:
            draft.indices, draft.running_limit = job.array.indices, job.array.running_limit
        edit(draft)
        if queue:
            draft.spec = replace(draft.spec, queue=queue)
        session.require(verb_for_holds(set(draft.holds) ^ set(job.placed_holds)))
        session.require(Verb.OPERATE if _outstays(job, draft) else None)
        if (
            draft.environment
            or draft.details != details
            or draft.spec.mail_users != job.spec.mail_users
            or any(name in HOOKS for name, _ in set(draft.spec.resources) - set(job.spec.resources))
        ):
            session.require(Verb.REWRITE, job)
        if session.caller.host != job.spec.submit_host:
            draft.details = _on_host(
                session.caller.host or cluster.site.name, draft.details, details
            )
        if draft.environment:
            draft.environment = engine.environment(details) | draft.environment
        check_targets(session, cluster, draft)
        return intake.submission_of(engine.attach, draft, job.owner)

    def act(cluster: Cluster, job: Job) -> None:
        alike: dict[Hashable, Submission] = {}

        def change(member: Job) -> Submission:
            holds = member.placed_holds
            likeness = (member.spec, member.details, holds, member.state, member.is_task)
            if likeness not in alike:
                alike[likeness] = changed(cluster, member)
            return alike[likeness]

        moves = queue not in ("", job.spec.queue)
        if moves:
            administration.check_movable(job)
            job, target = refreshed(cluster, job), cluster.site.queue(queue)
            policy.check_room(cluster, job, target, policy.Arrivals(), is_new=False)
        control.alter(cluster, job, indices, session.caller.name, change)
        if moves:
            cluster.record(Happening.QUEUED, cluster.jobs[job.key])

    return await _each(session, job_ids, act)


async def move(session: Session, job_ids: Sequence[str], queue: str) -> list[Failure]:
    refreshed = await _with_groups_of_today(session, job_ids)

    def act(cluster: Cluster, job: Job) -> None:
        administration.move(cluster, refreshed(cluster, job), queue, session.caller.name)

    return await _each(session, job_ids, act)


async def _with_groups_of_today(
    session: Session, job_ids: Sequence[str]
) -> Callable[[Cluster, Job], Job]:
    """A new queue judges the job's owner, whoever moves it, and by the groups of today."""
    uids = set()
    for job_id in job_ids:
        with suppress(RefusedError):
            uids.add(session.find(job_id, Verb.CONTROL).owner.uid)
        await session.take_turns()
    accounts = {uid: await session.services.accounts.of(uid) for uid in uids}

    def refreshed(cluster: Cluster, job: Job) -> Job:
        if account := accounts.get(job.owner.uid):
            others = intake.other_groups(cluster.site, account, job.owner.group)
            job = replace(job, owner=replace(job.owner, other_groups=others))
        return job

    return refreshed


async def swap(session: Session, one_id: str, other_id: str) -> list[Failure]:
    def act(cluster: Cluster, job: Job) -> None:
        administration.swap(cluster, job, session.find(other_id, Verb.CONTROL), session.caller.name)

    return await _each(session, [one_id], act)


async def run_now(session: Session, job_ids: Sequence[str], host: str | None) -> list[Failure]:
    def act(cluster: Cluster, job: Job) -> None:
        session.require(Verb.OPERATE)
        administration.run_now(cluster, job, host, session.caller.name)

    return await _each(session, job_ids, act)


async def _each(
    session: Session, job_ids: Iterable[str], action: Callable[[Cluster, Job], None]
) -> list[Failure]:
    """A long list is committed in pieces, so that other clients get their turns."""
    done: set[JobKey] = set()

    def act(piece: list[str], cluster: Cluster) -> list[Failure]:
        failures = []
        for job_id in piece:
            try:
                job = session.find(job_id, Verb.CONTROL)
                if job.key not in done:
                    done.add(job.key)
                    action(cluster, job)
            except RefusedError as error:
                failures.append(Failure.of(job_id, error))
        return failures

    failures, remaining = [], iter(job_ids)
    while piece := list(islice(remaining, _JOBS_PER_COMMIT)):
        failures += await session.once(partial(act, piece), list[Failure])
    await until_recalled(session, done)
    return failures


def _on_host(host: str, after: Details, before: Details) -> Details:
    """A path that is changed means one on the host where that is done."""
    for stream in ("stdout", "stderr"):
        output = getattr(after, stream)
        if output != getattr(before, stream) and not output.host:
            after = replace(after, **{stream: replace(output, host=host)})
    return after


def _outstays(job: Job, draft: Draft) -> bool:
    """Tell whether a running job would be given more time than it was started with."""
    before = job.request.walltime_seconds
    after = request_of(draft.spec.resources).walltime_seconds
    return (
        job.state is State.RUNNING and before is not None and after is not None and after > before
    )
