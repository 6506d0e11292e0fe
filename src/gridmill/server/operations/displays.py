"""Answers for the web page, `top` and the metrics. None of them is longer than a page."""

import time
from heapq import nsmallest
from itertools import islice
from operator import itemgetter

from gridmill.link import api
from gridmill.link.overview import JobPage, JobRow, JobStory, Moment, Timeline, Upcoming
from gridmill.link.results import TaskCounts
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.indices import IndexSet
from gridmill.model.job import Job
from gridmill.scheduler.estimate import LOOK_AHEAD_JOBS, Estimator
from gridmill.scheduler.order import in_order
from gridmill.scheduler.parties import EVERYONE
from gridmill.server.access import Verb
from gridmill.server.core import search
from gridmill.server.core.overview import overview
from gridmill.server.core.wording import some_of
from gridmill.server.operations.failures import failed_indices
from gridmill.server.session import PIECE_JOBS, Session

_ESTIMATING_SECONDS = 0.1
"""Estimates hold for one moment, so they cannot take turns; and some requests take very long."""


async def answer(session: Session, request: api.DisplayRequest) -> object:
    match request:
        case api.GetOverview(with_nodes):
            return overview(
                session.cluster(),
                session.caller.name,
                with_nodes=with_nodes,
                sees_others=session.may(Verb.LIST),
                sees_own=session.may(Verb.LIST_OWN),
            )
        case api.Search():
            return await _search(session, request)
        case api.GetTasks():
            return await _tasks(session, request)
        case api.GetTimeline(limit):
            return _timeline(session, limit)
        case api.GetStory(job_id):
            return _story(session, session.job(job_id))


async def _search(session: Session, request: api.Search) -> JobPage:
    _check_page(request.offset, request.limit)
    limits.enforce(len(request.text), limits.TEXT_CHARACTERS, "characters in a search")
    cluster = session.cluster()
    found = candidates = search.candidates(cluster, request)
    if search.is_selective(request) or not session.may(Verb.LIST):
        named = None if request.node else search.named(cluster, request)
        found = search.meeting_conditions(session.visible([named] if named else []), request)
        for start in range(0, len(candidates), PIECE_JOBS):
            piece = session.listable(candidates[start : start + PIECE_JOBS])
            piece = search.containing(search.meeting_conditions(piece, request), request.text)
            found += [job for job in piece if job.key != named.key] if named else piece
            await session.take_turns()
    page = session.visible(found[request.offset : request.offset + request.limit])
    return JobPage([_row(session, job) for job in page], len(found))


async def _tasks(session: Session, request: api.GetTasks) -> JobPage:
    _check_page(request.offset, request.limit)
    job = session.job(request.id)
    array, end = job.array, request.offset + request.limit
    if array is None:
        return JobPage([], 0)
    total = array.failed if request.failed else len(array.indices)
    indices = await failed_indices(session, job, end) if request.failed else array.indices
    only = IndexSet.of_ascending(list(islice(indices, min(request.offset, total), min(end, total))))
    pieces = session.expanded([job] if only else [], tasks=True, only=only)
    return JobPage([_row(session, task) async for piece in pieces for task in piece], total)


def _timeline(session: Session, limit: int) -> Timeline:
    _check_page(0, limit)
    cluster = session.cluster()
    scope = EVERYONE if session.may(Verb.LIST) else ("user", session.caller.name)
    tally = cluster.scheduler.ledger.tallies.get(scope)
    runs = nsmallest(limit, tally.runs.items() if tally else (), key=itemgetter(1))
    running = [_row(session, job) for job in session.visible([cluster.jobs[k] for k, _ in runs])]
    upcoming = _upcoming(session, limit) if cluster.site.settings.scheduling else []
    return Timeline(cluster.now, running, upcoming)


def _upcoming(session: Session, limit: int) -> list[Upcoming]:
    cluster, deadline = session.cluster(), time.thread_time() + _ESTIMATING_SECONDS
    scheduler, now = cluster.scheduler, cluster.now
    backlog = islice(in_order(scheduler, now, each_task=False), LOOK_AHEAD_JOBS)
    eligible = (
        job
        for job in backlog
        if session.may(Verb.LIST, job)
        and scheduler.awaits_turn(job)
        and not scheduler.is_throttled(job)
    )
    estimator, upcoming = Estimator(scheduler, now), []
    for job in islice(eligible, limit):
        estimate = estimator.of(job)
        upcoming.append(Upcoming(_row(session, job), estimate.time if estimate else None))
        if time.thread_time() > deadline:
            break
    return upcoming


def _story(session: Session, job: Job) -> JobStory:
    site, run, outcome = session.cluster().site, job.run, job.outcome
    history = [Moment(job.submitted_at, "submitted"), *map(Moment._make, job.history)]
    if run:
        nodes = some_of((share.node for share in run.shares), len(run.shares))
        history.append(Moment(run.started_at, f"started on {nodes}"))
    if outcome:
        history.append(Moment(outcome.ended_at, f"ended with exit status {outcome.exit_status}"))
    history.sort(key=itemgetter(0))
    foreign = tuple(each.node for each in run.shares if each.node not in site.nodes) if run else ()
    may_control = session.may(Verb.CONTROL, job)
    return JobStory(_row(session, job), history, job.placed_holds, may_control, foreign)


def _check_page(offset: int, limit: int) -> None:
    if min(offset, limit) < 0:
        raise RefusedError(Fault.BAD_VALUE, f"{min(offset, limit)} is negative; give 0 or more")
    limits.enforce(limit, limits.JOBS_PER_PAGE, "jobs on one page")


def _row(session: Session, job: Job) -> JobRow:
    request, run, outcome, array = job.request, job.run, job.outcome, job.array
    end = outcome or (run.ending if run else None)
    return JobRow(
        id=job.id(session.server_name),
        name=job.spec.name,
        owner=job.owner.name,
        queue=job.spec.queue,
        state=job.shown_state,
        slots=request.slots,
        submitted_at=job.submitted_at,
        gpus=request.gpus,
        memory_bytes=request.memory_bytes,
        walltime_seconds=request.walltime_seconds,
        started_at=run.started_at if run else None,
        ended_at=outcome.ended_at if outcome else None,
        wall_seconds=run.wall_seconds(end.ended_at if end else session.cluster().now) if run else 0,
        exit_status=outcome.exit_status if outcome else None,
        cause=outcome.cause if outcome else None,
        is_suspended=job.is_suspended,
        tasks=TaskCounts.of(array) if array else None,
    )
