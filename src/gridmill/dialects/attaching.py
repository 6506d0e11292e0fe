"""The command of an interactive job, after it has submitted that: `qsub -I`, `qrsh`, `qlogin`.

It ends with `Invocation.attach`, upon which it makes this request: first to wait for the job and
be joined to it, again whenever that line has broken, and last to hear how the job has ended.
"""

from gridmill.link import dial
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.model.outcome import Cause
from gridmill.model.shell import shell_status
from gridmill.model.text import to_bytes
from gridmill.server.access import Verb
from gridmill.server.invocation import Invocation
from gridmill.server.operations import jobs


async def attach(invocation: Invocation) -> int:
    session, (job_id, stage, name, *_) = invocation.session, [*invocation.arguments, "", "", ""]
    invocation.name = name
    job = session.find(job_id, Verb.REWRITE)
    if not job.spec.interactive:
        raise RefusedError(Fault.WRONG_STATE, f"job {job_id} is not interactive")
    if to_bytes(stage) == dial.INTERRUPTED:
        await _hang_up(invocation, job)
        _report(invocation, job, "\nqsub: job {} is being deleted\n")
        return 1
    if to_bytes(stage) == dial.PARTED:
        await invocation.while_connected(session.wait([job.key]))
    else:
        await _join(invocation, job, is_first=to_bytes(stage) == dial.FIRST)
    return _ending(invocation, session.job(job_id))


async def _join(invocation: Invocation, job: Job, *, is_first: bool) -> None:
    """Return only if the job has ended. Otherwise its line is all that this request is for."""
    session = invocation.session
    lines, host = session.services.task_lines(), session.caller.host or session.services.own_host
    try:
        await invocation.while_connected(lines.until_ready(job.key))
    except ConnectionResetError:
        await _hang_up(invocation, job)
        raise
    job = session.job(job.id(session.server_name))
    if job.outcome is None:
        if is_first:
            _report(invocation, job, "qsub: job {} ready\n\n")
        if await lines.carry_terminal(invocation.hand_over(), host, job):
            await _hang_up(invocation, job)
        raise ConnectionResetError


async def _hang_up(invocation: Invocation, job: Job) -> None:
    job_id = job.id(invocation.session.server_name)
    await jobs.cancel(invocation.session, [job_id], note="its terminal hung up", finished_ok=True)


def _ending(invocation: Invocation, job: Job) -> int:
    assert job.outcome is not None
    outcome, code = job.outcome, job.outcome.returncode
    if outcome.cause is not Cause.EXITED:
        invocation.warn(f"job {job.key.number} was ended: {outcome.detail or outcome.cause}")
    _report(invocation, job, "\nqsub: job {} completed\n")
    return shell_status(code) if code else int(not outcome.succeeded)


def _report(invocation: Invocation, job: Job, text: str) -> None:
    """Grid Engine's commands leave stdout to the job."""
    if invocation.name == "qsub":
        invocation.write(text.format(job.id(invocation.session.server_name)))
