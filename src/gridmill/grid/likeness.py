"""Recognising a JDL that is like one seen before, without parsing it.

A user's burst is thousands of texts that differ in Arguments or a file name, and parsing one
takes longer than anything else about matching it again. So once enough jobs have shared a key, the
last becomes a stencil: a pattern of its text, with a hole at each string or whole number in the
attributes that matching cannot read. A hole takes only a literal of the same kind, so a text
that fits has the same tokens elsewhere, and therefore the same key.
"""

import re
from collections import Counter
from collections.abc import Iterator

from gridmill.grid.classad import lexer
from gridmill.grid.job import Job

_STENCILS = 16
_LONGEST_CHARACTERS = 16_384
# Compiling a stencil costs about as much as parsing this many jobs.
_SIGHTINGS_FOR_A_STENCIL = 8
_KEYS_COUNTED = 256
_INTEGER = r"(?:0|[1-9][0-9]{0,17})"


class JobReader:
    """Safe to share between threads: a race costs at most a stencil or a count."""

    def __init__(self) -> None:
        self._stencils: tuple[tuple[re.Pattern[str], Job], ...] = ()
        self._sightings: Counter[int] = Counter()

    def like(self, text: str) -> Job:
        """Return a job that matches as `text` does. Its other attributes may differ."""
        if len(text) > _LONGEST_CHARACTERS:
            return Job(text)
        for stencil, job in self._stencils:
            if stencil.fullmatch(text):
                return job
        job = Job(text)
        if not job.is_volatile:
            self._count(job)
        return job

    def _count(self, job: Job) -> None:
        if len(self._sightings) > _KEYS_COUNTED:
            self._sightings.clear()
        self._sightings[key := hash(job.key)] += 1
        if self._sightings[key] >= _SIGHTINGS_FOR_A_STENCIL:
            del self._sightings[key]
            stencil = re.compile("".join(_stencil(job)), re.DOTALL)
            self._stencils = ((stencil, job), *self._stencils[: _STENCILS - 1])


def _stencil(job: Job) -> Iterator[str]:
    copied = 0
    free = (each for key, each in job.ad.definitions.items() if key not in job.significant)
    for definition in sorted(free, key=lambda each: each.start):
        for token in lexer.TOKEN.finditer(job.text, definition.start, definition.end):
            kind = token.lastgroup or ""
            if kind == "string" or (kind == "number" and token[kind].isdigit()):
                yield re.escape(job.text[copied : token.start(kind)])
                yield lexer.STRING if kind == "string" else _INTEGER
                copied = token.end(kind)
    yield re.escape(job.text[copied:])
