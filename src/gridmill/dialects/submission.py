"""Reading a script as a job, in whichever dialect it is: for `qsub` and the Python interface.

The dialect is chosen as `choice` says. Directives speak by their prefix; a script with both
prefixes was written for either, and decides nothing. Dialects that share a prefix judge its lines
as they would a command line.
"""

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from gridmill.dialects.choice import Choice, Command
from gridmill.dialects.circumstances import Circumstances
from gridmill.dialects.precedents import Callers
from gridmill.dialects.script import cleaned, header_of, words_of
from gridmill.dialects.syntax import Arguments
from gridmill.link.api import Submit
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import printable, quoted, to_text
from gridmill.server.draft import Draft
from gridmill.server.invocation import Invocation
from gridmill.server.operations import submitting
from gridmill.server.session import Session

_DIRECTIVES = {
    "#PBS": re.compile(rb"^[ \t]*+#PBS[ \t\xc2\xa0]*+(-.*)", re.MULTILINE),
    "#$": re.compile(rb"^#\$[ \t\xc2\xa0]*+(-[A-Za-z@].*)", re.MULTILINE),
}
"""The two bytes are a no-break space, as in what is copied from a web page."""
_ABOUT_OUTPUT = re.compile(rb"-[joe]\s++\S++\s*+")
_ONLY_TYPED = {"C": "-C", "--help": "--help", "--version": "--version"}
_SHOWN_ARGUMENT_BYTES = 4096
_MOST_NOTICES = 20
_STEM_BYTES = 200
"""A file's name can have 255 bytes, and this leaves room for `.oNUMBER-INDEX`."""


class Reader(NamedTuple):
    """One dialect's `qsub`."""

    command: Command
    prefix: str
    read: Callable[[bytes, str, Arguments, Circumstances, int], Draft]
    """Given a script, its path, the options and the umask, returns the job. It changes nothing."""
    disowns: Callable[[list[str]], bool] | None = None
    """Tells whether some arguments cannot be this dialect's, whosever they are."""
    is_steady: bool = False
    """It reads only a script's directives, and looks at no other job and at no node's load."""


class Readers(Choice):
    """`qsub` in all its dialects."""

    def __init__(
        self,
        readers: Mapping[str, Reader],
        apply_keywords: Callable[[Draft, list[str], Circumstances], None],
    ) -> None:
        super().__init__({dialect: reader.command for dialect, reader in readers.items()})
        self._readers = readers
        self._apply_keywords = apply_keywords
        self._callers = Callers()

    async def __call__(self, invocation: Invocation) -> int:
        words, usual = invocation.arguments, invocation.usual_dialect
        dialects = self._by_options(words, invocation.dialect_setting, usual)
        script = await self._script_of(invocation, dialects) if dialects[1:] else b""
        return await self.of(self._by_directives(script, dialects))(invocation)

    def drafter(self, request: Submit, session: Session) -> Callable[[bytes], Awaitable[Draft]]:
        """Return what reads each script of a request into a job, without submitting it."""
        environment, umask = request.environment, request.umask & 0o777
        given = Circumstances.of(session, request.folder, environment, None, request.defaults)
        words, keywords = list(map(to_text, request.options)), list(map(to_text, request.keywords))
        precedents = self._callers.precedents(request, session)
        dialects = precedents.dialects = precedents.dialects or self.possible(words, given)

        async def read_anew(script: bytes) -> Draft:
            _, reader = self.for_script(script, dialects)
            arguments = _only_options(reader.command.syntax.parse(words))
            final, notices = await prepared(
                session, script, request.keywords + request.options, given.folder, reader.prefix
            )
            draft = reader.read(final, request.default_name, arguments, given, umask)
            draft.notices += notices
            if reader.is_steady:
                precedents.keep(script, draft)
            return draft

        async def read(script: bytes) -> Draft:
            draft = precedents.draft_for(script) or await read_anew(script)
            if keywords:
                self._apply_keywords(draft, keywords, given)
                name_outputs(draft)
            if draft.spec.interactive:
                raise RefusedError(Fault.USAGE, "only qsub can run an interactive job (-I)")
            draft.environment |= request.variables
            draft.notices += [f"{each} has no effect outside qsub" for each in draft.waits]
            return draft

        return read

    def possible(self, words: list[str], given: Circumstances) -> list[str]:
        """Return the dialects that a caller's options and environment leave to its scripts."""
        environment = given.environment
        in_sge_job = b"SGE_ROOT" in environment and b"JOB_ID" in environment
        usual = "sge" if in_sge_job else given.site.settings.dialect
        return self._by_options(words, to_text(environment.get(b"GRIDMILL_DIALECT", b"")), usual)

    def for_script(self, script: bytes, dialects: list[str]) -> tuple[str, Reader]:
        dialect = self._by_directives(cleaned(script, []), dialects)
        return dialect, self._readers[dialect]

    def _by_options(self, words: list[str], setting: str, usual: str) -> list[str]:
        """Return the dialects that remain possible, the one to fall back on first."""
        if (claimant := self.claimant(words, setting)) is not None:
            return [claimant if claimant in self._readers else next(iter(self._readers))]
        verdicts = {
            name: each.disowns(words) for name, each in self._readers.items() if each.disowns
        }
        for name, is_disowned in verdicts.items():
            # It has accepted every option, so a rival's sign is among a script's own arguments.
            if not is_disowned and self.commands[name].claim(words):
                return [name]
        possible = [name for name in self._readers if not verdicts.get(name)]
        possible = self._surest(sorted(possible, key=lambda name: name != usual), words)
        return possible[:1] if _has_own_prefix(words) else possible

    def _by_directives(self, script: bytes, dialects: list[str]) -> str:
        if len(dialects) == 1 or not (lines := _telling_lines(script)):
            return dialects[0]
        if _has_leftovers(lines):
            del lines["#PBS"]
        spoken = [name for name in dialects if self._readers[name].prefix in lines]
        if not spoken:
            return dialects[0]
        prefix = self._readers[spoken[0]].prefix
        alike = [name for name in spoken if self._readers[name].prefix == prefix]
        return self._surest(alike, _words_in(lines[prefix]))[0] if alike[1:] else alike[0]

    def _surest(self, dialects: list[str], words: list[str]) -> list[str]:
        claims = {name: self.commands[name].claim(words) for name in dialects}
        return [name for name in dialects if claims[name] == max(claims.values())]

    async def _script_of(self, invocation: Invocation, dialects: Iterable[str]) -> bytes:
        """Return nothing if there is a fault, which the chosen dialect is to find and to word."""
        for reader in map(self._readers.__getitem__, dialects):
            with suppress(RefusedError):
                arguments = reader.command.syntax.parse(invocation.arguments)
                if arguments.has({"--help", "--version"}):
                    break
                if arguments.operands[:1] not in ([], ["-"]):
                    return cleaned(await invocation.read_file(arguments.operands[0]), [])
                # A mistake in the options should not wait until a script has been typed in.
                environment = await invocation.environment()
                given = Circumstances.of(invocation.session, invocation.folder, environment)
                if reader.read(b"", "STDIN", arguments, given, invocation.umask).spec.interactive:
                    break
                return cleaned(await invocation.read_stdin(), [])
        return b""


async def prepared(
    session: Session, script: bytes, words: list[bytes], folder: bytes, prefix: str = "#PBS"
) -> tuple[bytes, list[str]]:
    """Return a script as it is to be read and run, and what its owner should know of that."""
    notices: list[str] = []
    script, said = await submitting.filtered(session, cleaned(script, notices), words, folder)
    found = _telling_lines(script)
    if found and prefix not in found and not _has_own_prefix(list(map(to_text, words))):
        notices.append(
            f"ignoring the script's {min(found)} lines: the options or GRIDMILL_DIALECT "
            f"chose a dialect that reads {prefix}"
        )
    return script, notices + said


async def earlier_job(session: Session, refusal: RefusedError) -> tuple[str, Draft]:
    """Return the job that a command made before it lost the server, or else raise the refusal.

    A retry reads its script again, by a site and folders that may have changed meanwhile.
    """
    if not session.is_repeat():
        raise refusal
    job_id = await submitting.Batch(session).submit_one()
    job, engine = session.job(job_id), session.services.engine
    details = engine.details(job.details)
    return job_id, Draft(job.spec, details, engine.blob(details.script))


def check_current_folder(given: Circumstances) -> None:
    if not given.folder.startswith(b"/"):
        raise RefusedError(Fault.BAD_SCRIPT, "the current directory no longer exists")


def default_name(path: str, unfit: re.Pattern[str]) -> str:
    """Return a job's name from its script's, with `_` for each character that is unfit."""
    return unfit.sub("_", printable(os.path.basename(path)))[: limits.TEXT_CHARACTERS] or "STDIN"


def idle_in_script(options: Iterable[tuple[str, str]], line: int) -> list[str]:
    """Return notices about those of a directive's options that count only on the command line."""
    names = (_ONLY_TYPED[name] for name, _ in options if name in _ONLY_TYPED)
    return [f"line {line}: {name} has no effect inside a script" for name in names]


def conclude(draft: Draft) -> None:
    """Do what has to wait until all the options are known."""
    name_outputs(draft)
    draft.notices = list(dict.fromkeys(draft.notices))[:_MOST_NOTICES]


def note_command_line(draft: Draft, words: list[bytes], notices: list[str]) -> None:
    """Add what `qsub` was given, and what it had to say before it read the options."""
    draft.details = replace(
        draft.details, submit_arguments=b" ".join(words)[:_SHOWN_ARGUMENT_BYTES]
    )
    draft.notices[:0] = notices


def name_outputs(draft: Draft) -> None:
    """Have the default names of a job's files start with its own."""
    stem = draft.spec.name.replace("/", "_").encode()[:_STEM_BYTES].decode(errors="ignore")
    draft.details = replace(draft.details, output_stem=stem.encode())


def _only_options(arguments: Arguments) -> Arguments:
    about = [name for name, _ in arguments.options if name.startswith("--")]
    if stray := arguments.operands or about:
        raise RefusedError(Fault.USAGE, f"{quoted(stray[0])} is not an option of a job")
    return arguments


def _has_own_prefix(words: Sequence[str]) -> bool:
    return any(word.startswith("-C") for word in words)


def _telling_lines(script: bytes) -> dict[str, list[bytes]]:
    """Return a script's own directives, by prefix. A here-document may hold another job's."""
    return _directive_lines(header_of(script)) or _directive_lines(script.partition(b"<<")[0])


def _has_leftovers(lines: Mapping[str, list[bytes]]) -> bool:
    """ipyparallel's scripts for Grid Engine have kept the lines that direct PBS's output."""
    pbs, sge = lines.get("#PBS", []), lines.get("#$", [])
    return 0 < len(pbs) < len(sge) and all(map(_ABOUT_OUTPUT.fullmatch, pbs))


def _directive_lines(script: bytes) -> dict[str, list[bytes]]:
    present = (prefix for prefix in _DIRECTIVES if prefix.encode() in script)
    return {prefix: lines for prefix in present if (lines := _DIRECTIVES[prefix].findall(script))}


def _words_in(lines: list[bytes]) -> list[str]:
    words: list[str] = []
    for line in b"\n".join(lines)[: limits.DIRECTIVE_BYTES].split(b"\n"):
        with suppress(RefusedError):
            words += words_of(to_text(line))
    return words
