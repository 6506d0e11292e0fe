"""PBS Pro's `qsub`: Torque's, with more options, a program in place of a script, and waiting."""

from collections.abc import Sequence

from msgspec.structs import replace

from gridmill.dialects.circumstances import Circumstances
from gridmill.dialects.pbspro import joboptions
from gridmill.dialects.pbspro.attributes import exit_status
from gridmill.dialects.pbspro.command import Command, claim_when
from gridmill.dialects.submission import Reader
from gridmill.dialects.syntax import Arguments, Syntax
from gridmill.dialects.torque import qsub as torque
from gridmill.model import limits
from gridmill.model.details import StartMode
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.model.outcome import SIGNALLED, Cause
from gridmill.model.text import to_bytes
from gridmill.server.draft import Draft
from gridmill.server.invocation import Invocation

_PROGRAM = "program"
"""The option under which `--` is recorded."""
_DELETED_STATUS = 3
_EXECUTABLE_MAGIC = b"\x7fELF"


class _Syntax(Syntax):
    def parse(self, words: Sequence[str]) -> Arguments:
        parsed = super().parse(words)
        if "--" in words and parsed.operands == list(words[words.index("--") + 1 :]):
            parsed.options.append((_PROGRAM, ""))
        return parsed


_SYNTAX = _Syntax(
    "qsub",
    "[script | -- program [argument...]]",
    torque.SUMMARY,
    torque.with_own_options(joboptions.OPTIONS),
)
_VARIANT = torque.Variant("pbspro", _SYNTAX, joboptions.OPTIONS)


async def _qsub(invocation: Invocation, arguments: Arguments) -> int:
    if arguments.has({_PROGRAM}):
        if await _names_torque_script(invocation, arguments):
            return await torque.QSUB(invocation)
        pending = _read_program(invocation, arguments)
    elif len(arguments.operands) > 1 and not arguments.has("x"):
        raise RefusedError(Fault.USAGE, "only one script can be named; a program goes after --")
    else:
        pending = _VARIANT.read_script(invocation, arguments)
    job_id, reading = await _VARIANT.submit(invocation, arguments, pending)
    if joboptions.blocks(reading.options) and not reading.draft.spec.interactive:
        invocation.follow(job_id)
    return 0


async def _names_torque_script(invocation: Invocation, arguments: Arguments) -> bool:
    """In Torque `--` only ends the options, and so it does if nothing else speaks for PBS Pro."""
    is_chosen = invocation.dialect_setting or invocation.usual_dialect == _VARIANT.dialect
    if is_chosen or arguments.operands[1:] or joboptions.has_own_option(arguments):
        return False
    if arguments.operands in ([], ["-"]):
        return True
    try:
        return not (await invocation.read_file(arguments.operands[0])).startswith(_EXECUTABLE_MAGIC)
    except RefusedError:
        return False


async def _read_program(invocation: Invocation, arguments: Arguments) -> torque.Reading:
    words = tuple(map(to_bytes, arguments.operands))
    if not words or not words[0] or arguments.has("F"):
        raise RefusedError(Fault.USAGE, "the program and all its arguments go after --")
    limits.enforce(len(b" ".join(words)), limits.ARGUMENT_BYTES, "bytes of arguments")
    reading = await _VARIANT.read_given(invocation, arguments, "STDIN", b"")
    draft = reading.draft
    if draft.script and draft.script.strip():
        draft.notices.append("only the directives count of what the submit filter wrote")
    if arguments.has("S"):
        draft.notices.append("-S has no effect on a program, which no shell starts")
    draft.details = replace(draft.details, arguments=words, start_mode=StartMode.PROGRAM)
    return reading


def _is_own(arguments: Arguments) -> bool:
    return arguments.has({_PROGRAM}) or joboptions.has_own_option(arguments)


def _draft(
    script: bytes, path: str, arguments: Arguments, given: Circumstances, umask: int
) -> Draft:
    draft, options = _VARIANT.read(script, path, arguments, given, umask)
    draft.waits = ("-W block=true",) * joboptions.blocks(options)
    return draft


async def ending(invocation: Invocation, job: Job) -> int:
    """End a blocking `qsub` as its job ended; of an array, as the first subjob to fail did."""
    outcome = (job.array and job.array.first_failure) or job.outcome
    assert outcome is not None
    if outcome.cause is not Cause.EXITED:
        invocation.warn(
            f"{job.id(invocation.session.server_name)}: {outcome.detail or outcome.cause}"
        )
    if outcome.cause in (Cause.CANCELLED, Cause.DEPENDENCY) and outcome.returncode is None:
        return _DELETED_STATUS
    return exit_status(outcome) % SIGNALLED


QSUB = Command(_SYNTAX, _qsub, claim=claim_when(_SYNTAX, _is_own))
READER = Reader(QSUB, "#PBS", _draft, is_steady=True)
