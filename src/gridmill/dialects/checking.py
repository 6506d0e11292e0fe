"""`gridmill check`: what `qsub FILE` would make of a script, without making it."""

import asyncio
import math
import os
import pwd
import re
import sys
from collections.abc import Iterator

from msgspec.structs import replace

from gridmill.dialects.circumstances import Circumstances
from gridmill.dialects.script import cleaned
from gridmill.dialects.submission import Reader, Readers, prepared
from gridmill.dialects.syntax import Arguments
from gridmill.link.api import Check
from gridmill.link.locate import host_name
from gridmill.link.results import Asked, Checked, Remark
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.site import new_site
from gridmill.model.text import printable, to_text
from gridmill.server.draft import Draft
from gridmill.server.operations import submitting
from gridmill.server.session import Session

_LOCATED = re.compile(r"line ([0-9]+): (.*)", re.DOTALL)
_ANY_DIRECTIVE = re.compile(rb"^([ \t]*+)(#(?:PBS|\$|SBATCH|BSUB|MSUB))[ \t]*+-", re.MULTILINE)
_WHOLE_LINE = {"#PBS": re.compile(rb"(?>[^\n\\]++|\\\n?)*+"), "#$": re.compile(rb".*")}
"""By the directives' prefix: only PBS lets a backslash continue one."""
_SITE_FAULTS = (Fault.UNKNOWN_RESOURCE, Fault.UNKNOWN_QUEUE, Fault.UNKNOWN_JOB, Fault.BAD_USER)
"""What is wrong at one site may be right at another."""
_MOST_BAD_LINES = 10
_MOST_REMARKS = 100
_UMASK = 0o022


class Checker:
    def __init__(self, readers: Readers) -> None:
        self._readers = readers

    async def __call__(self, request: Check, session: Session | None) -> list[Checked]:
        """With no session, only the scripts themselves are judged."""
        limits.enforce(len(request.scripts), limits.JOBS_PER_REQUEST, "scripts in one request")
        given = _circumstances(request, session)
        possible = self._readers.possible([], given)
        results = []
        for name, script in request.scripts:
            try:
                dialect, reader = self._readers.for_script(script, possible)
                results.append(await _checked(dialect, reader, name, script, given))
            except RefusedError as error:
                results.append(Checked(name, can_run=False, problems=[_remark(error.detail)]))
            await asyncio.sleep(0)
        return results


def _circumstances(request: Check, session: Session | None) -> Circumstances:
    folder, environment, defaults = request.folder, request.environment, request.defaults
    if session:
        return Circumstances.of(session, folder, environment, None, defaults)
    site = new_site(host_name())
    # The real site may well send mail, so this one names a program that can be run.
    site = replace(site, settings=replace(site.settings, sendmail_path=sys.executable))
    try:
        user = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        user = ""
    return Circumstances(None, site, user, site.name, folder, environment, None, defaults)


async def _checked(
    dialect: str, reader: Reader, name: str, script: bytes, given: Circumstances
) -> Checked:
    notices: list[str] = []
    if given.is_at_site:
        script, notices = await prepared(given.session, script, [], given.folder, reader.prefix)
    else:
        script = cleaned(script, notices)
    if not script.strip():
        notices.append("the script is empty")
    # The site may settle what a script leaves open, or refuse it before that is known.
    written, errors = await _read(reader, name, script, replace(given, site_session=None))
    draft = written
    if given.is_at_site:
        draft, errors = await _read(reader, name, script, given)
        if draft and not errors:
            try:
                submitting.rehearse(given.session, draft)
            except RefusedError as error:
                errors.append(error)
    else:
        doubts = [error for error in errors if error.fault in _SITE_FAULTS]
        notices += [f"{error} (unless the site knows it)" for error in doubts]
        errors = [error for error in errors if error not in doubts]
    remarks = [*map(_remark, notices), *_unread_lines(script, reader)]
    if shown := draft or written:
        remarks += _remarks_on(shown)
    return Checked(
        name,
        dialect,
        _asked(written) if written else None,
        can_run=False if errors else given.is_at_site or None,
        problems=sorted(
            (_remark(e.detail) for e in errors), key=lambda each: each.line or math.inf
        ),
        remarks=sorted(dict.fromkeys(remarks), key=lambda each: each.line or 0)[:_MOST_REMARKS],
    )


async def _read(
    reader: Reader, name: str, script: bytes, given: Circumstances
) -> tuple[Draft | None, list[RefusedError]]:
    """`qsub` stops at the first bad line. To find the next, this leaves that one out."""
    errors: list[RefusedError] = []
    while len(errors) < _MOST_BAD_LINES:
        await asyncio.sleep(0)  # The other clients get a turn.
        try:
            return reader.read(script, name, Arguments([], []), given, _UMASK), errors
        except RefusedError as error:
            errors.append(error)
            if (line := _remark(error.detail).line) is None:
                break
            script = _without(script, line, reader.prefix)
    return None, errors


def _without(script: bytes, line: int, prefix: str) -> bytes:
    """Empty a line and its continuations, so that the others keep their numbers."""
    rest = script.split(b"\n", line - 1)[-1]
    found = _WHOLE_LINE[prefix].match(rest)
    assert found is not None
    return script[: len(script) - len(rest)] + b"\n" * found[0].count(b"\n") + rest[found.end() :]


def _unread_lines(script: bytes, reader: Reader) -> Iterator[Remark]:
    """Yield what looks like a directive, but is a comment to this dialect."""
    line, end = 1, 0
    for _, found in zip(range(_MOST_REMARKS), _ANY_DIRECTIVE.finditer(script), strict=False):
        line, end = line + script.count(b"\n", end, found.start()), found.start()
        if (prefix := found[2].decode()) != reader.prefix:
            yield Remark(line, f"ignoring {prefix}, as this script is read for {reader.prefix}")
        elif found[1] and prefix == "#$":
            yield Remark(line, "ignoring #$, as it is not at the start of the line")


def _remarks_on(draft: Draft) -> Iterator[Remark]:
    if draft.spec.interactive:
        yield Remark(None, "the job is an interactive shell; the script's commands are not run")
    located = {notice for _, notice in draft.line_notices}
    yield from (_remark(notice) for notice in draft.notices if notice not in located)
    yield from (Remark(line, printable(notice)) for line, notice in draft.line_notices)


def _remark(text: str) -> Remark:
    found = _LOCATED.fullmatch(text)
    return Remark(int(found[1]), printable(found[2])) if found else Remark(None, printable(text))


def _asked(draft: Draft) -> Asked:
    spec = draft.spec
    return Asked(
        spec.name,
        printable(spec.queue),
        {name: printable(value) for name, value in spec.resources},
        printable(spec.environment),
        tasks=len(draft.indices) if draft.indices else 0,
        is_held=bool(draft.holds),
        account=spec.account or spec.project,
        start_folder=printable(to_text(draft.details.start_folder)),
        shell=printable(to_text(draft.details.shell)),
    )
