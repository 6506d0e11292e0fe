"""`qsub`."""

import re
from collections.abc import Awaitable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from gridmill.dialects.circumstances import Circumstances
from gridmill.dialects.joboptions import Form, OptionTable
from gridmill.dialects.script import directives, located, words_of
from gridmill.dialects.submission import (
    Reader,
    check_current_folder,
    conclude,
    default_name,
    earlier_job,
    idle_in_script,
    note_command_line,
    prepared,
)
from gridmill.dialects.syntax import Arguments, Option, Syntax, alphabetical
from gridmill.dialects.torque import joboptions
from gridmill.dialects.torque.command import Command
from gridmill.dialects.torque.environment import submitter_variables
from gridmill.model import limits
from gridmill.model.details import Details, Environment, Output, StartMode
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Spec
from gridmill.model.text import quoted, to_bytes, to_text
from gridmill.server.draft import Draft
from gridmill.server.invocation import Invocation
from gridmill.server.operations import submitting

_OWN_OPTIONS = (
    Option("C", "PREFIX", "what starts a directive, instead of #PBS; if empty, nothing does"),
    Option("x", "", "with -I: the operand is a command, to run instead of a shell"),
    Option("z", "", "do not print the job's id"),
)
SUMMARY = (
    "Submit a script, or standard input, as a job and print its id. Options may also stand on "
    "#PBS lines before the script's first command; the command line overrides those."
)
_NOT_IN_NAMES = re.compile(r"\s")
_ARRAY_OPTIONS = ("t", "J")
_MOST_ARRAY_OPTIONS = 4


class Reading(NamedTuple):
    draft: Draft
    options: list[tuple[str, str]]
    """Those of the directives and then of the command line, for what is not about the job."""


class Variant(NamedTuple):
    """How one PBS dialect reads scripts and options."""

    dialect: str
    syntax: Syntax
    table: OptionTable[Form]

    async def submit(
        self, invocation: Invocation, arguments: Arguments, pending: Awaitable[Reading]
    ) -> tuple[str, Reading]:
        """Submit what is being read, and print its id."""
        try:
            job_id = await _submit(invocation, reading := await pending)
        except RefusedError as refusal:
            job_id, draft = await earlier_job(invocation.session, refusal)
            lines = self._lines(draft.script or b"", arguments, await invocation.environment(), [])
            options = [option for _, found in lines for option in found.options]
            reading = Reading(draft, options + arguments.options)
        if reading.draft.spec.interactive:
            invocation.write(f"qsub: waiting for job {job_id} to start\n")
            invocation.attach(job_id)
        elif ("z", "") not in reading.options:
            invocation.write(job_id + "\n")
        return job_id, reading

    async def read_script(self, invocation: Invocation, arguments: Arguments) -> Reading:
        if arguments.has("x"):
            return await self._read_command(invocation, arguments)
        if arguments.operands not in ([], ["-"]):
            name = arguments.operands[0]
            return await self.read_given(
                invocation, arguments, name, await invocation.read_file(name)
            )
        # A mistake in the options should not wait until a script has been typed in.
        given = await _circumstances(invocation)
        trial = self.draft(b"", "STDIN", arguments, given, invocation.umask)
        script = b"" if trial.spec.interactive else await invocation.read_stdin()
        return await self.read_given(invocation, arguments, "STDIN", script)

    async def _read_command(self, invocation: Invocation, arguments: Arguments) -> Reading:
        command = to_bytes(" ".join(arguments.operands))
        limits.enforce(len(command), limits.ARGUMENT_BYTES, "bytes of arguments")
        reading = await self.read_given(invocation, arguments, "STDIN", b"")
        draft = reading.draft
        if not (command and draft.spec.interactive):
            raise RefusedError(Fault.USAGE, "-x goes with -I and a command")
        draft.details = replace(draft.details, arguments=(command,), start_mode=StartMode.COMMAND)
        return reading

    async def read_given(
        self, invocation: Invocation, arguments: Arguments, path: str, script: bytes
    ) -> Reading:
        given, words = await _circumstances(invocation), list(map(to_bytes, invocation.arguments))
        script, notices = await prepared(invocation.session, script, words, given.folder)
        draft, options = self.read(script, path, arguments, given, invocation.umask)
        note_command_line(draft, words, notices)
        return Reading(draft, options)

    def draft(
        self, script: bytes, path: str, arguments: Arguments, given: Circumstances, umask: int
    ) -> Draft:
        return self.read(script, path, arguments, given, umask).draft

    def apply(self, form: Form, arguments: Arguments) -> None:
        """A range can take long to read, so only the last is."""
        options = [each for each in arguments.options if each[0] in self.table.options]
        arrays = [each for each in options if each[0] in _ARRAY_OPTIONS]
        others = [each for each in options if each[0] not in _ARRAY_OPTIONS]
        for letter, value in others + arrays[-1:]:
            self.table.apply(form, letter, value)

    def read(
        self, script: bytes, path: str, arguments: Arguments, given: Circumstances, umask: int
    ) -> Reading:
        check_current_folder(given)
        here = Output(given.folder)
        draft = Draft(
            Spec(default_name(path, _NOT_IN_NAMES), dialect=self.dialect),
            Details(submit_folder=given.folder, umask=umask, stdout=here, stderr=here),
            script,
            environment=submitter_variables(given.environment, given.folder, given.host),
        )
        form, options, arrays = Form(draft, given), [], 0
        for line, found in self._lines(script, arguments, given.environment, draft.notices):
            with located(f"line {line}: "):
                arrays += sum(letter in _ARRAY_OPTIONS for letter, _ in found.options)
                limits.enforce(arrays, _MOST_ARRAY_OPTIONS, "-t options in a script")
                with draft.on_line(line):
                    self.apply(form, found)
            options += found.options
            draft.notices += idle_in_script(found.options, line)
            if found.operands:
                words = quoted(" ".join(found.operands))
                draft.notices.append(f"line {line}: ignoring {words}, which is not an option")
        self.apply(form, arguments)
        draft.notices += joboptions.idle_placements(draft)
        if draft.running_limit and not draft.indices:
            draft.notices.append(joboptions.IDLE_LIMIT)
        conclude(draft)
        return Reading(draft, options + arguments.options)

    def _lines(
        self, script: bytes, arguments: Arguments, environment: Environment, notices: list[str]
    ) -> Iterator[tuple[int, Arguments]]:
        prefix = arguments.get("C")
        if prefix is None:
            prefix = to_text(environment.get(b"PBS_DPREFIX", b"#PBS"))
        limits.enforce(len(prefix), limits.TEXT_CHARACTERS, "characters in a directive's prefix")
        for line, text in directives(script, prefix, notices):
            with located(f"line {line}: "):
                found = self.syntax.parse(words_of(text, quoted_lists="-v"))
            yield line, found


def with_own_options(table: OptionTable[Form]) -> list[Option]:
    return alphabetical([*table.options.values(), *_OWN_OPTIONS])


async def _submit(invocation: Invocation, reading: Reading) -> str:
    draft = reading.draft
    if draft.spec.interactive:
        _make_interactive(reading)
    if draft.details.start_folder:
        await invocation.check_folder(draft.details.start_folder)
    for notice in draft.notices:
        invocation.warn(notice)
    return await submitting.submit(invocation.session, draft)


def _make_interactive(reading: Reading) -> None:
    draft = reading.draft
    draft.spec, draft.script = replace(draft.spec, rerunnable=False), b""
    if draft.details.start_mode is StartMode.INTERPRETER:
        draft.details = replace(draft.details, arguments=())
    idle = sorted({letter for letter, _ in reading.options} & set("eFjkorR"))
    draft.notices += [f"-{letter} has no effect on an interactive job" for letter in idle]


async def _qsub(invocation: Invocation, arguments: Arguments) -> int:
    if len(arguments.operands) > 1 and not arguments.has("x"):
        raise RefusedError(Fault.USAGE, "only one script can be named; give it arguments with -F")
    await _VARIANT.submit(invocation, arguments, _VARIANT.read_script(invocation, arguments))
    return 0


_SYNTAX = Syntax("qsub", "[script]", SUMMARY, with_own_options(joboptions.OPTIONS))
_VARIANT = Variant("torque", _SYNTAX, joboptions.OPTIONS)
QSUB = Command(_SYNTAX, _qsub, server_error="submit error ({})")
READER = Reader(QSUB, "#PBS", _VARIANT.draft, is_steady=True)


def apply_keywords(draft: Draft, words: list[str], given: Circumstances) -> None:
    """The Python interface spells its keywords as Torque's options, whatever the script is."""
    _VARIANT.apply(Form(draft, given), _SYNTAX.parse(words))


async def _circumstances(invocation: Invocation) -> Circumstances:
    environment = await invocation.environment()
    return Circumstances.of(invocation.session, invocation.folder, environment, invocation.zone)
