"""Submitting a finished job again, or those of an array's tasks that failed."""

from msgspec.structs import replace

from gridmill.link.api import Rerun
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.indices import IndexSet
from gridmill.model.job import Job, State
from gridmill.server.access import Verb
from gridmill.server.draft import Draft
from gridmill.server.operations import submitting
from gridmill.server.operations.failures import failed_indices
from gridmill.server.session import Session


async def rerun(session: Session, request: Rerun) -> str | None:
    """Return the new job's id, or None if only failures are wanted and there are none."""
    job = session.job(request.id)
    session.require(Verb.RESUBMIT, job)
    job_id = job.id(session.server_name)
    if job.state is not State.FINISHED or job.outcome is None:
        reason = f"job {job_id} has not finished; wait for it, or restart it with qrerun"
        raise RefusedError(Fault.WRONG_STATE, reason)
    engine = session.services.engine
    details = engine.details(job.details)
    if job.spec.interactive or details.sandbox:
        kind = "interactive" if job.spec.interactive else "a broker's; submit its JDL again"
        raise RefusedError(Fault.NOT_RERUNNABLE, f"job {job_id} is {kind}")
    if request.only_failed and job.outcome.succeeded:
        return None
    spec = replace(job.spec, queue=_entrance(session, job), submit_host=session.caller.host)
    # They are attached anew, in case the old job leaves the history meanwhile.
    script, environment = engine.blob(details.script), engine.environment(details)
    draft = Draft(spec, details, script, environment, job.owner.group, "u" * request.hold)
    if job.array:
        draft.running_limit = job.array.running_limit
        draft.indices = job.array.indices
        if request.only_failed:
            draft.indices = IndexSet.of_ascending(await failed_indices(session, job))
    elif job.is_task:
        draft.indices = IndexSet.of_ascending([job.key.task])
    return await submitting.submit(session, draft)


def _entrance(session: Session, job: Job) -> str:
    """A job that was routed to its queue has to be routed again, from the default one."""
    queue = session.latest_site.queues.get(job.spec.queue)
    return "" if queue and queue.from_route_only else job.spec.queue
