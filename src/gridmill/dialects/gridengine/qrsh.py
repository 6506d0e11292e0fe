"""`qrsh` and `qlogin`, where they submit a job. With `-inherit`, `qrsh` does not ask the server."""

from msgspec.structs import replace

from gridmill.dialects.gridengine import joboptions, qsub, reading
from gridmill.dialects.gridengine.command import Command, WordSyntax
from gridmill.dialects.submission import earlier_job
from gridmill.dialects.syntax import Arguments, Option, alphabetical
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import to_bytes
from gridmill.server.invocation import Invocation
from gridmill.server.operations import jobs, submitting

_AS_IN_QSUB = """@ A cwd hard hold_jid l m M N notify p P pe q soft v V wd"""
_OWN = (
    Option("now", "y|n", "give up if the job cannot start at once, as by default"),
    Option("verbose", "", "say when the job has been submitted and scheduled"),
)
_FOR_COMMANDS = (
    Option("b", "y", "the operands are a command, as by default"),
    Option("inherit", "", "inside a job: run the command on the first operand, one of its hosts"),
    Option("noshell", "", "run the command itself, and not through the login shell"),
    Option("nostdin", "", "give the command no standard input"),
    Option("pty", "y|n", "whether it has a terminal; by default only a shell does"),
)
_SHELL_NAMES = {"qrsh": "QRLOGIN", "qlogin": "QLOGIN"}


async def _run(invocation: Invocation, arguments: Arguments) -> int:
    session, name = invocation.session, invocation.name
    arguments = await qsub.with_files(invocation, arguments)
    _check(name, arguments)
    is_immediate = joboptions.says_yes(arguments.get("now") or "y")
    terminal = None if not arguments.operands else False
    if (asked := arguments.get("pty")) is not None:
        terminal = joboptions.says_yes(asked)
    try:
        form = await _read(invocation, arguments)
        for notice in form.draft.notices:
            invocation.warn(notice)
        job_id = await submitting.submit(session, form.draft)
    except RefusedError as refusal:
        job_id, _ = await earlier_job(session, refusal)
    job, is_verbose = session.job(job_id), name == "qlogin" or arguments.has({"verbose"})
    if is_verbose:
        invocation.write(f'Your job {job.key.number} ("{job.spec.name}") has been submitted\n')
        invocation.write_error("waiting for interactive job to be scheduled ...\n")
    if is_immediate and not job.attempt:
        await jobs.cancel(session, [job_id], note="-now y", finished_ok=True)
        invocation.write_error(f'Your "{name}" request could not be scheduled, try again later.\n')
        return 1
    if is_verbose and job.attempt:
        invocation.write_error(
            f"Your interactive job {job.key.number} has been successfully scheduled.\n"
        )
    invocation.attach(job_id, terminal=terminal, has_stdin=not arguments.has({"nostdin"}))
    return 0


def _check(name: str, arguments: Arguments) -> None:
    if arguments.has({"inherit"}):
        raise RefusedError(Fault.USAGE, "-inherit goes before any option that describes a job")
    if not joboptions.says_yes(arguments.get("b") or "y"):
        raise RefusedError(Fault.USAGE, "-b takes only y here; to run a script, name its shell")
    if name == "qlogin" and arguments.operands:
        raise RefusedError(Fault.USAGE, "qlogin takes no command; qrsh does")


async def _read(invocation: Invocation, arguments: Arguments) -> joboptions.Form:
    """Of what `.sge_request` and the site's filter add, only that counts which makes sense here."""
    session, operands = invocation.session, arguments.operands
    given = await qsub.circumstances(invocation)
    words, line = list(map(to_bytes, invocation.arguments)), to_bytes(" ".join(operands) + "\n")
    script, notices = await submitting.filtered(session, line, words, given.folder)
    own = {option.letter for option in (*_OWN, *_FOR_COMMANDS)}
    options = [each for each in arguments.options if each[0] not in own]
    options.append(("shell", "n" if arguments.has({"noshell"}) else "y"))
    command = operands or [_SHELL_NAMES[invocation.name]]
    path = next(iter(command[0].split()), "")
    form = reading.read(
        script, path, Arguments(options, command), given, invocation.umask, as_command=True
    )
    form.draft.notices[:0] = notices
    if not operands:
        form.set_detail(arguments=())
    form.draft.spec = replace(form.draft.spec, interactive=True, rerunnable=False)
    return form


def _command(name: str, operands: str, summary: str, own: tuple[Option, ...]) -> Command:
    options = [*(reading.SYNTAX.options[letter] for letter in _AS_IN_QSUB.split()), *own]
    syntax = WordSyntax(name, operands, summary, alphabetical(options))
    syntax.operands_end_options = True
    return Command(syntax, _run)


COMMANDS = [
    _command(
        "qrsh",
        "[command [argument...]]",
        "Run a command, or else a shell, as a job that has this terminal or these streams.",
        _OWN + _FOR_COMMANDS,
    ),
    _command("qlogin", "", "Run a shell as a job that has this terminal.", _OWN),
]
