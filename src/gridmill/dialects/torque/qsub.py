"""`qsub`, and the reading of scripts that the Python interface shares with it."""

import os
import re
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from gridmill.dialects.script import cleaned, directives, words_of
from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque import joboptions
from gridmill.dialects.torque.command import Command
from gridmill.dialects.torque.environment import submitter_variables
from gridmill.dialects.torque.joboptions import Circumstances
from gridmill.link.api import Submit
from gridmill.model import limits
from gridmill.model.details import Details, Output
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Spec
from gridmill.model.text import printable, quoted, to_bytes, to_text
from gridmill.server.draft import Draft
from gridmill.server.invocation import Invocation
from gridmill.server.operations import submitting
from gridmill.server.session import Session

_OWN_OPTIONS = {
    "C": Option("C", "PREFIX", "what starts a directive, instead of #PBS; if empty, nothing does"),
    "z": Option("z", "", "do not print the job's id"),
}
_SYNTAX = Syntax(
    "qsub",
    "[script]",
    "Submit a script, or standard input, as a job and print its id. Options may also stand on "
    "#PBS lines before the script's first command; the command line overrides those.",
    sorted((joboptions.OPTIONS | _OWN_OPTIONS).values(), key=lambda option: option.letter.lower()),
)
_STEM_BYTES = 200
"""A file's name can have 255 bytes, and this leaves room for `.oNUMBER-INDEX`."""
_SHOWN_ARGUMENT_BYTES = 4096
_MOST_NOTICES = 20
_MOST_ARRAY_OPTIONS = 4


async def _qsub(invocation: Invocation, arguments: Arguments) -> int:
    if len(arguments.operands) > 1:
        raise RefusedError(Fault.USAGE, "only one script can be named; give it arguments with -F")
    session, environment = invocation.session, await invocation.environment()
    given = Circumstances.of(session, invocation.folder, environment, invocation.zone)
    if arguments.operands in ([], ["-"]):
        # A mistake in the options should not wait until a script has been typed in.
        _read(b"", "STDIN", arguments, given, invocation.umask)
        name, script = "STDIN", await invocation.read_stdin()
    else:
        name, script = arguments.operands[0], await invocation.read_file(arguments.operands[0])
    words = list(map(to_bytes, invocation.arguments))
    script, notices = await _prepared(session, script, words, given.folder)
    draft, quiet = _read(script, name, arguments, given, invocation.umask)
    draft.details = replace(
        draft.details, submit_arguments=b" ".join(words)[:_SHOWN_ARGUMENT_BYTES]
    )
    if draft.details.start_folder:
        await invocation.check_folder(draft.details.start_folder)
    for notice in notices + draft.notices:
        invocation.warn(notice)
    (job_id,) = await submitting.submit(session, [draft])
    if not quiet:
        invocation.write(job_id + "\n")
    return 0


QSUB = Command(_SYNTAX, _qsub, server_error="submit error ({})")


def drafter(request: Submit, session: Session) -> Callable[[bytes], Awaitable[Draft]]:
    arguments = _SYNTAX.parse(list(map(to_text, request.options)))
    if stray := arguments.operands or [
        each for each, _ in arguments.options if each.startswith("--")
    ]:
        raise RefusedError(Fault.USAGE, f"{quoted(stray[0])} is not an option of a job")
    given = Circumstances.of(session, request.folder, request.environment)

    async def read(script: bytes) -> Draft:
        script, notices = await _prepared(session, script, request.options, given.folder)
        draft, _ = _read(script, request.default_name, arguments, given, request.umask & 0o777)
        draft.environment |= request.variables
        draft.notices += notices
        return draft

    return read


async def _prepared(
    session: Session, script: bytes, words: list[bytes], folder: bytes
) -> tuple[bytes, list[str]]:
    notices: list[str] = []
    script, said = await submitting.filtered(session, cleaned(script, notices), words, folder)
    return script, notices + said


def _read(
    script: bytes, path: str, arguments: Arguments, given: Circumstances, umask: int
) -> tuple[Draft, bool]:
    """Return the job, and whether its id is to be left unprinted."""
    if not given.folder.startswith(b"/"):
        raise RefusedError(Fault.BAD_SCRIPT, "the current directory no longer exists")
    here = Output(given.folder)
    draft = Draft(
        Spec(_default_name(path)),
        Details(submit_folder=given.folder, umask=umask, stdout=here, stderr=here),
        script,
        environment=submitter_variables(given.environment, given.folder, given.host),
    )
    prefix = arguments.get("C")
    if prefix is None:
        prefix = to_text(given.environment.get(b"PBS_DPREFIX", b"#PBS"))
    limits.enforce(len(prefix), limits.TEXT_CHARACTERS, "characters in a directive's prefix")
    quiet = arguments.has("z")
    arrays = 0
    for line, text in directives(script, prefix, draft.notices):
        try:
            found = _SYNTAX.parse(words_of(text, quoted_lists="-v"))
            arrays += sum(letter == "t" for letter, _ in found.options)
            limits.enforce(arrays, _MOST_ARRAY_OPTIONS, "-t options in a script")
            _apply(draft, found, given)
        except RefusedError as error:
            raise RefusedError(error.fault, f"line {line}: {error}") from None
        quiet = quiet or found.has("z")
        if found.has("C"):
            draft.notices.append(f"line {line}: -C has no effect inside a script")
        if found.operands:
            words = quoted(" ".join(found.operands))
            draft.notices.append(f"line {line}: ignoring {words}, which is not an option")
    _apply(draft, arguments, given)
    stem = draft.spec.name.replace("/", "_").encode()[:_STEM_BYTES].decode(errors="ignore")
    draft.details = replace(draft.details, output_stem=stem.encode())
    draft.notices = list(dict.fromkeys(draft.notices))[:_MOST_NOTICES]
    return draft, quiet


def _apply(draft: Draft, arguments: Arguments, given: Circumstances) -> None:
    options = [
        each for each in arguments.options if each[0] in joboptions.OPTIONS and each[0] != "t"
    ]
    if (array := arguments.get("t")) is not None:
        options.append(("t", array))
    joboptions.apply(draft, options, given)


def _default_name(path: str) -> str:
    name = re.sub(r"\s", "_", printable(os.path.basename(path)))
    return name[: limits.TEXT_CHARACTERS] or "STDIN"
