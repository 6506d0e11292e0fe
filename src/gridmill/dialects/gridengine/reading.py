"""A Grid Engine job from its options: those of `.sge_request`, its script and the command line."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from gridmill.dialects.circumstances import Circumstances
from gridmill.dialects.gridengine import demands, holdlists
from gridmill.dialects.gridengine.command import WordSyntax
from gridmill.dialects.gridengine.environment import submitter_variables
from gridmill.dialects.gridengine.joboptions import NOT_IN_NAMES, OPTIONS, Form
from gridmill.dialects.lines import lines_of
from gridmill.dialects.script import located, words_of
from gridmill.dialects.submission import (
    check_current_folder,
    conclude,
    default_name,
    idle_in_script,
)
from gridmill.dialects.syntax import Arguments, Option, alphabetical, check_dash
from gridmill.model import limits
from gridmill.model.details import Details, StartMode
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Spec
from gridmill.model.text import quoted, to_bytes, to_text
from gridmill.server.draft import Draft

PREFIX = "#$"
_OWN_OPTIONS = (
    Option("@", "FILE", "read more options from a file; only on the command line"),
    Option("C", "PREFIX", "what starts a directive, instead of #$; if empty, nothing does"),
    Option("clear", "", "forget all the options before this one"),
)
SYNTAX = WordSyntax(
    "qsub",
    "[script [argument...]]",
    "Submit a script, or standard input, as a job. Options may also stand on #$ lines anywhere "
    "in the script, and in .sge_request in the current or the home directory. The command line "
    "overrides the script, and that the files.",
    alphabetical([*OPTIONS.options.values(), *_OWN_OPTIONS]),
)
SYNTAX.operands_end_options = True
_BEFORE_COMMENT = re.compile(r"""(?>[^#'"]++|'[^']*+'|"[^"]*+"|['"])*+""")
_INTERPRETER = re.compile(rb"#![ \t]*+(?:\S*/env[ \t]++)?(\S{1,200})")
_DEFAULTS_FILES = ("~/.sge_request", ".sge_request")
_GRID_ENGINES_UMASK = 0o022
_MOST_LINES = 2_000


class Given(NamedTuple):
    """One option, and where it stands if that is not the command line."""

    name: str
    value: str
    where: str = ""
    line: int | None = None
    """If it stands in the script."""


_HARD = Given("hard", "")
"""Goes between sources: the `-soft` of one does not reach into the next."""


def options_in(text: bytes, source: str) -> list[Given]:
    """Return the options of a file that holds nothing else."""
    limits.enforce(len(text), limits.DIRECTIVE_BYTES, f"bytes in {source}")
    with located(f"{source}: "):
        numbered = enumerate(lines_of(to_text(text)), 1)
    lines = [(at, line) for at, line in numbered if line.lstrip()[:1] not in ("", "#")]
    limits.enforce(len(lines), _MOST_LINES, f"lines of options in {source}")
    return [each for at, line in lines for each in _parsed(line, f"{source}, line {at}: ")]


def is_command(arguments: Arguments, given: Circumstances) -> bool:
    """Tell whether the operands are a command, in which case there is no script to read."""
    value = _last(_outside_script(arguments, given), "b")
    return value is not None and value.lower() in ("y", "yes")


def read(
    script: bytes,
    path: str,
    arguments: Arguments,
    given: Circumstances,
    umask: int,
    *,
    as_command: bool = False,
) -> Form:
    """Return the job, and what else its options ask of `qsub`.

    With `as_command` the operands are run, and the script only gives directives.
    """
    check_current_folder(given)
    job_name = default_name(path, NOT_IN_NAMES)
    spec = Spec(job_name, rerunnable=False, kill_delay_seconds=0, mail_points="n", dialect="sge")
    details = Details(
        submit_folder=given.folder,
        umask=umask | _GRID_ENGINES_UMASK,
        start_mode=StartMode.SHELL,
        script_path=to_bytes(path)[: limits.PATH_BYTES],
    )
    variables = submitter_variables(given.environment, given.folder, given.host)
    form = Form(Draft(spec, details, script, variables), given)
    for name, value, where, line in _all_options(form, arguments):
        with located(where), form.draft.on_line(line):
            if name == "@":
                raise RefusedError(Fault.USAGE, "-@ works only on qsub's own command line")
            if name in OPTIONS.options:
                OPTIONS.apply(form, name, value)
    _set_command(form, arguments.operands, as_command=as_command)
    _complete(form)
    return form


def with_switches(draft: Draft, arguments: Arguments, given: Circumstances) -> Form:
    """Return a job that has been made already, with what else its options ask of `qsub`."""
    form = Form(draft, given)
    for name, value, *_ in _all_options(form, arguments):
        if name in ("now", "sync", "terse"):
            OPTIONS.apply(form, name, value)
    return form


def _all_options(form: Form, arguments: Arguments) -> list[Given]:
    draft, prefix = form.draft, _last(_outside_script(arguments, form.given), "C")
    found = _directives(draft.script or b"", PREFIX if prefix is None else prefix, draft.notices)
    typed = [Given(name, value) for name, value in arguments.options]
    return _since_clear([*_defaults(form.given), *found, _HARD, *typed])


def place_outputs(draft: Draft) -> None:
    """Have relative output paths start from the job's own folder."""
    details = draft.details
    stdout, stderr = (
        replace(each, folder=details.start_folder) for each in (details.stdout, details.stderr)
    )
    draft.details = replace(details, stdout=stdout, stderr=stderr)


def _set_command(form: Form, operands: list[str], *, as_command: bool) -> None:
    words = tuple(map(to_bytes, operands))
    limits.enforce(
        sum(len(word) + 1 for word in words), limits.ARGUMENT_BYTES, "bytes of arguments"
    )
    if not as_command:
        if form.switches.get("b"):
            form.draft.notices.append("-b y has no effect on a script that has been read")
        form.set_detail(arguments=words[1:])
        _check_interpreter(form)
    elif words and words[0]:
        form.draft.script = b""
        mode = StartMode.COMMAND if form.switches.get("shell", True) else StartMode.PROGRAM
        form.set_detail(arguments=words, start_mode=mode)
    else:
        raise RefusedError(Fault.USAGE, "command required for a binary job")


def _check_interpreter(form: Form) -> None:
    """A shell that is given a Python script fails in ways that do not point to the cause."""
    found, site = _INTERPRETER.match(form.draft.script or b""), form.given.site
    if not found or form.draft.details.shell:
        return
    if any(site.shell_start_mode(queue, "") == "unix_behavior" for queue in site.queues):
        return
    program = to_text(found[1])
    notice = f"the #! line has no effect; name {quoted(program)} with -S"
    shells = {os.path.basename(queue.shell) for queue in site.queues.values()}
    if not program.endswith("sh"):
        form.draft.notices.append(notice)
    elif os.path.basename(program) in shells or not form.given.is_at_site:
        return
    # Another shell is too common, and too often harmless, for qsub itself to mention.
    form.draft.line_notices.append((1, notice))


def _complete(form: Form) -> None:
    draft = form.draft
    if draft.running_limit and not draft.indices:
        raise RefusedError(Fault.BAD_ARRAY, 'invalid "task concurrency" value in job request')
    if form.given.is_at_site:
        _await_jobs(form)
        demands.settle(draft, form.demands, form.given)
    else:
        demands.leave_open(draft, form.demands, form.given.site)
    place_outputs(draft)
    conclude(draft)
    draft.waits = tuple(f"-{name} y" for name in ("now", "sync") if form.switches.get(name))


def _await_jobs(form: Form) -> None:
    draft, session = form.draft, form.given.session
    if awaited := holdlists.awaited(session, form.hold_list):
        draft.depends = holdlists.after(awaited)
    paired = holdlists.awaited(session, form.array_hold_list)
    if form.array_hold_list and not (draft.indices and all(job.array for job in paired)):
        raise RefusedError(
            Fault.BAD_DEPENDENCY,
            'Can only specify "-hold_jid_ad" option with an array job (using "-t" option)',
        )
    draft.paired_arrays = tuple(job.key.number for job in paired)


def _directives(script: bytes, prefix: str, notices: list[str]) -> Iterator[Given]:
    """The prefix counts in the first columns of any line, even after the first command."""
    limits.enforce(len(prefix), limits.TEXT_CHARACTERS, "characters in a directive's prefix")
    if not prefix:
        return
    line, end, size = 1, 0, 0
    for found in re.finditer(rb"^%b(.*)" % re.escape(to_bytes(prefix)), script, re.MULTILINE):
        line += script.count(b"\n", end, found.start())
        end, size = found.start(), size + len(found[0])
        limits.enforce(size, limits.DIRECTIVE_BYTES, "bytes of directives")
        text, where = to_text(found[1]).strip(), f"line {line}: "
        if text.startswith("-"):
            options = _parsed(text, where)
            notices += idle_in_script(((each.name, each.value) for each in options), line)
            yield from (each._replace(line=line) for each in options)
        elif text and not text.startswith("#"):
            with located(where):
                check_dash(text)
            notices.append(f"{where}ignoring {quoted(text)}, which is not an option")


def _parsed(line: str, where: str) -> list[Given]:
    text = _BEFORE_COMMENT.match(line)
    assert text is not None
    with located(where):
        arguments = SYNTAX.parse(words_of(text[0], quoted_lists="-v", comments=False))
        # AiiDA asks for a hold in these words.
        if arguments.operands and arguments != ([("h", "")], ["True"]):
            raise RefusedError(Fault.USAGE, f"{quoted(arguments.operands[0])} is not an option")
    return [Given(name, value, where) for name, value in arguments.options]


def _defaults(given: Circumstances) -> list[Given]:
    files = zip(given.defaults.split(b"\0"), _DEFAULTS_FILES, strict=False)
    # In the home directory the two are one file.
    distinct = {text: source for text, source in files if text}
    return [each for text, name in distinct.items() for each in (*options_in(text, name), _HARD)]


def _outside_script(arguments: Arguments, given: Circumstances) -> list[Given]:
    return _since_clear(
        chain(_defaults(given), (Given(name, value) for name, value in arguments.options))
    )


def _since_clear(options: Iterable[Given]) -> list[Given]:
    kept: list[Given] = []
    for option in options:
        kept.clear() if option.name == "clear" else kept.append(option)
    return kept


def _last(options: list[Given], name: str) -> str | None:
    return next((each.value for each in reversed(options) if each.name == name), None)
