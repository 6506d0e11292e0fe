"""`qsub`."""

import signal
from functools import partial

from gridmill.dialects.circumstances import Circumstances
from gridmill.dialects.gridengine import claims, reading
from gridmill.dialects.gridengine.command import Command
from gridmill.dialects.gridengine.joboptions import Form
from gridmill.dialects.submission import Reader, earlier_job, note_command_line, prepared
from gridmill.dialects.syntax import Arguments
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.model.text import printable, to_bytes
from gridmill.server.draft import Draft
from gridmill.server.invocation import Invocation
from gridmill.server.operations import jobs, submitting

_SIGNALS = {int(each): each.name for each in signal.Signals}
_OWN_STATUSES = {Fault.USAGE: 2, Fault.BAD_VALUE: 7}
_UNREADABLE_STATUS = 14
_NO_INPUT_STATUS = 4
_NO_INPUT = "no input read from stdin"
_TRY_AGAIN_STATUS = 25


async def _qsub(invocation: Invocation, arguments: Arguments) -> int:
    session, arguments = invocation.session, await with_files(invocation, arguments)
    given = await circumstances(invocation)
    try:
        form = await _read(invocation, arguments, given)
        for notice in form.draft.notices:
            invocation.warn(notice)
        if form.verification in ("v", "p"):
            return _verify(invocation, form)
        job_id = await submitting.submit(session, form.draft)
    except RefusedError as refusal:
        job_id, draft = await earlier_job(session, refusal)
        form = reading.with_switches(draft, arguments, given)
    job = session.job(job_id)
    invocation.write(_reply(job, form.draft, terse=form.switches.get("terse", False)))
    if form.switches.get("now") and not await _has_started(invocation, job):
        return 1
    if form.switches.get("sync"):
        invocation.follow(str(job.key.number))
    return 0


async def with_files(invocation: Invocation, arguments: Arguments) -> Arguments:
    options, size_bytes = [], 0
    for name, value in arguments.options:
        if name == "@":
            text = await invocation.read_file(value)
            size_bytes += len(text)
            limits.enforce(size_bytes, limits.DIRECTIVE_BYTES, "bytes in the files of -@")
            found = reading.options_in(text, value)
            options += [(each.name, each.value) for each in found]
        else:
            options.append((name, value))
    return Arguments(options, arguments.operands)


async def circumstances(invocation: Invocation) -> Circumstances:
    environment, defaults = await invocation.environment(), await invocation.request_defaults()
    session, folder = invocation.session, invocation.folder
    return Circumstances.of(session, folder, environment, invocation.zone, defaults)


async def _read(invocation: Invocation, arguments: Arguments, given: Circumstances) -> Form:
    session, words = invocation.session, list(map(to_bytes, invocation.arguments))
    path, notices = next(iter(arguments.operands), "-"), list[str]()
    if as_command := reading.is_command(arguments, given):
        # The site's filter must see every job, so it gets the command as a script of one line.
        line = to_bytes(" ".join(arguments.operands) + "\n")
        script, notices = await submitting.filtered(session, line, words, given.folder)
        path = next(iter(path.split()), "")
    else:
        if path == "-":
            # A mistake in the options should not wait until a script has been typed in.
            reading.read(b"", "STDIN", arguments, given, invocation.umask)
            path, script = "STDIN", await invocation.read_stdin()
            if not script:
                raise RefusedError(Fault.BAD_SCRIPT, _NO_INPUT)
        else:
            script = await invocation.read_file(path)
        script, notices = await prepared(session, script, words, given.folder, reading.PREFIX)
    form = reading.read(script, path, arguments, given, invocation.umask, as_command=as_command)
    note_command_line(form.draft, words, notices)
    return form


def _verify(invocation: Invocation, form: Form) -> int:
    try:
        if not submitting.examine(invocation.session, form.draft) and form.verification == "p":
            raise RefusedError(Fault.UNAVAILABLE, "the nodes that could run it are busy")
    except RefusedError as error:
        invocation.write_error(
            f"Unable to run job: {error}\nverification: no suitable queues\nExiting.\n"
        )
        return 1
    invocation.write("verification: found suitable queue(s)\n")
    return 0


async def _has_started(invocation: Invocation, job: Job) -> bool:
    """The scheduler has seen a job by the time that it is committed. One that waits is deleted."""
    has_started = bool(job.array.started if job.array else job.attempt)
    invocation.write_error("Waiting for immediate job to be scheduled.\n\n")
    if has_started:
        invocation.write_error(
            f"Your immediate job {job.key.number} has been successfully scheduled.\n"
        )
    else:
        await jobs.cancel(
            invocation.session, [str(job.key.number)], note="-now y", finished_ok=True
        )
        invocation.write_error("Your qsub request could not be scheduled; try again later.\n")
    return has_started


def _reply(job: Job, draft: Draft, *, terse: bool) -> str:
    tasks = draft.details.task_range
    job_id = f"{job.key.number}" + (".{}-{}:{}".format(*tasks) if tasks else "")
    if terse:
        return job_id + "\n"
    return (
        f'Your {"job-array" if tasks else "job"} {job_id} ("{job.spec.name}") has been submitted\n'
    )


async def ending(invocation: Invocation, job: Job) -> int:
    """Say how each task has ended, and return the status of the first that failed."""
    status = 0
    async for piece in invocation.session.expanded([job], tasks=True):
        for task in piece:
            own_status = _report_end(invocation, task)
            status = status or own_status
        await invocation.flush_if_long()
    return status


def _report_end(invocation: Invocation, job: Job) -> int:
    assert job.outcome is not None
    name = f"{job.key.number}.{job.key.task}" if job.is_task else f"{job.key.number}"
    code = job.outcome.returncode
    if job.run is None:
        invocation.write_error(f"Unable to run job {name}\n")
    elif code is None:
        invocation.write_error(f"No information available on job {name}'s exit status.\n")
    elif code < 0:
        invocation.write_error(
            f"Job {name} exited because of signal {_SIGNALS.get(-code, -code)}\n"
        )
    else:
        write = invocation.write_error if code else invocation.write
        write(f"Job {name} exited with exit code {code}.\n")
    return 0 if job.outcome.succeeded else max(code or 1, 1)


def _complain(invocation: Invocation, error: RefusedError) -> int:
    detail = printable(error.detail)
    if error.fault in _OWN_STATUSES:
        invocation.warn(detail)
        return _OWN_STATUSES[error.fault]
    if error.fault is Fault.BAD_SCRIPT:
        invocation.write_error(f"Unable to read script file because of error: {detail}\n")
        return _NO_INPUT_STATUS if detail == _NO_INPUT else _UNREADABLE_STATUS
    invocation.write_error(f"Unable to run job: {detail}\nExiting.\n")
    is_full = error.fault in (Fault.QUEUE_FULL, Fault.QUEUE_FULL_FOR_USER)
    return _TRY_AGAIN_STATUS if is_full else 1


def _draft(
    script: bytes, path: str, arguments: Arguments, given: Circumstances, umask: int
) -> Draft:
    form = reading.read(script, path, arguments, given, umask)
    if form.verification in ("v", "p"):
        raise RefusedError(Fault.USAGE, f"with -w {form.verification}, the job is never submitted")
    return form.draft


QSUB = Command(reading.SYNTAX, _qsub, partial(claims.claim, reading.SYNTAX), _complain)
READER = Reader(QSUB, reading.PREFIX, _draft, partial(claims.disowns, reading.SYNTAX))
