"""A job in the making: what a dialect fills in from a script, options or an existing job."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from gridmill.model.details import Details, Environment
from gridmill.model.indices import IndexSet
from gridmill.model.job import NO_DEPENDS, Condition, Depends, Spec


class Draft(Struct):
    spec: Spec
    details: Details
    script: bytes | None = None
    """None leaves the one that `details` names."""
    environment: Environment = {}
    group: str = ""
    """The group to run under. Empty: the owner's own."""
    holds: str = ""
    indices: IndexSet | None = None
    running_limit: int = 0
    depends: Depends = NO_DEPENDS
    precedes: tuple[Condition, ...] = ()
    paired_arrays: tuple[int, ...] = ()
    """The arrays for whose tasks this one's wait, each for its counterpart."""
    waits: tuple[str, ...] = ()
    """The options that ask `qsub` to wait for the job, which no other way to submit does."""
    notices: list[str] = []
    """For the user's stderr: what was converted, ignored or has no effect."""
    line_notices: list[tuple[int, str]] = []
    """Those notices that a directive gave rise to, each with its line."""

    @contextmanager
    def on_line(self, line: int | None) -> Iterator[None]:
        count = len(self.notices)
        yield
        if line:
            self.line_notices += [(line, notice) for notice in self.notices[count:]]
