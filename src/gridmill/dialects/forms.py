"""Full listings of waiting jobs, rendered by filling in forms.

Jobs in a long queue differ in their numbers, names, times, paths, arguments and variables, and
seldom in anything else. A form is a job's text with blanks for those. It is made by the plain
renderer, holds nothing of the entries that were blanked, and lasts for one listing.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from operator import itemgetter

from msgspec.structs import replace

from gridmill.dialects.listings import stencilled
from gridmill.model.details import Details
from gridmill.model.job import NO_DEPENDS, Job
from gridmill.server.session import Session

_FIRST_BLANK = 0xE000
_BLANK = re.compile("([\ue000-\ue0ff])")
"""Characters for private use, which no layout escapes. A text that has one is not made a form."""
_MOST_FORMS = 1024
_LONGEST_FORM = 8192
_MOST_VARIABLE_CHARACTERS = 1024 * 1024

_Form = tuple[list[str], Callable[[Sequence[str]], Sequence[str]]]
"""Its parts, of which every other is a blank, and what picks the entries for those in order."""


def blank(position: int) -> str:
    """Return what stands in a form for the entry at this position."""
    return chr(_FIRST_BLANK + position)


class Forms(ABC):
    """One listing in one layout."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._forms: dict[Hashable, _Form | None] = {}
        self._variables: dict[tuple[bytes, str], str] = {}
        self._variable_characters = 0

    @abstractmethod
    def plain(self, job: Job) -> str:
        """Return a job's text."""

    @abstractmethod
    def blanked(self, job: Job) -> str:
        """Return its text with a `blank` for each entry that it has."""

    @abstractmethod
    def entries(self, job: Job, details: Details | None) -> Sequence[str]:
        """Return, as the layout shows it, all that comes of the fields that `_likeness` drops."""

    @abstractmethod
    def render_variables(self, details: Details, queue: str) -> str:
        """Return the entry for a job's variables."""

    def rows(self, jobs: list[Job]) -> Iterator[str]:
        """Yield `plain(job)` for each job."""
        return stencilled(self._text, self._session.with_details(jobs))

    def variables(self, details: Details, queue: str) -> str:
        """Return `render_variables`, which is the same for the jobs from one shell and folder."""
        key = (details.environment, queue)
        if (text := self._variables.get(key)) is None:
            if self._variable_characters > _MOST_VARIABLE_CHARACTERS:
                self._variables, self._variable_characters = {}, 0
            text = self._variables[key] = self.render_variables(details, queue)
            self._variable_characters += len(text)
        return text

    def _text(self, job: Job) -> str:
        if job.run or job.outcome or job.array or job.is_task or job.depends is not NO_DEPENDS:
            return self.plain(job)
        details = self._session.details(job)
        entries = self.entries(job, details)
        likeness = (_likeness(job, details), *map(bool, entries))
        if form := self._forms.get(likeness):
            parts, pick = form[0].copy(), form[1]
            parts[1::2] = pick(entries)
            return "".join(parts)
        text = self.plain(job)
        if likeness not in self._forms:  # It takes a second job to make a form worth its cost.
            if len(self._forms) == _MOST_FORMS:
                self._forms.clear()
            self._forms[likeness] = None
        elif len(text) - max(map(len, entries)) <= _LONGEST_FORM and not _BLANK.search(text):
            parts = _BLANK.split(self.blanked(job))
            positions = (ord(each) - _FIRST_BLANK for each in parts[1::2])
            self._forms[likeness] = (parts, itemgetter(*positions))
        return text


def _likeness(job: Job, details: Details | None) -> Hashable:
    """Name what may differ, so that a field which is added later tells jobs apart."""
    return (
        replace(
            job,
            key=None,
            spec=replace(job.spec, name=None),
            details=None,
            submitted_at=None,
            changed_at=None,
            eligible_at=None,
            history=None,
        ),
        details
        and replace(
            details,
            script=None,
            script_path=None,
            environment=None,
            arguments=None,
            start_folder=None,
            submit_folder=None,
            submit_arguments=None,
            stdout=None,
            stderr=None,
            output_stem=None,
        ),
    )
