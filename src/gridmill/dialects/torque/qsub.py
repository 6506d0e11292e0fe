"""`qsub`."""

import os
import re

from msgspec.structs import replace

from gridmill.dialects.circumstances import Circumstances
from gridmill.dialects.script import directives, words_of
from gridmill.dialects.submission import Reader, name_outputs, prepared
from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque import joboptions
from gridmill.dialects.torque.command import Command
from gridmill.dialects.torque.environment import submitter_variables
from gridmill.model import limits
from gridmill.model.details import Details, Output
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Spec
from gridmill.model.text import printable, quoted, to_bytes, to_text
from gridmill.server.draft import Draft
from gridmill.server.invocation import Invocation
from gridmill.server.operations import submitting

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
    script, notices = await prepared(session, script, words, given.folder)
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


READER = Reader(QSUB, "#PBS", lambda *given: _read(*given)[0])


def apply_keywords(draft: Draft, words: list[str], given: Circumstances) -> None:
    """The Python interface spells its keywords as Torque's options, whatever the script is."""
    _apply(draft, _SYNTAX.parse(words), given)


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
    name_outputs(draft)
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
