"""Reading a job's output where the caller is, and with the caller's own rights.

The server only says which files those are, and says that only to the owner and operators.
"""

import os
import pwd
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from msgspec import Struct

from gridmill.link.locate import host_name
from gridmill.link.paths import pinned
from gridmill.link.results import JobInfo
from gridmill.model.ids import names_host
from gridmill.model.job import WAITING, State
from gridmill.model.text import printable, to_text

Stream = Literal["stdout", "stderr"]

_CLOCK_SLACK_SECONDS = 300


class Excerpt(Struct, frozen=True):
    """A piece of a job's stdout or stderr. If the two are joined, both have the same `path`."""

    path: bytes = b""
    data: bytes = b""
    end: int = 0
    """The offset at which `data` ends, and from which to read on."""
    size: int = 0
    """How long the file was."""
    trouble: str = ""
    """Why it could not be read, or may be empty for now. A sentence's part, for people."""
    is_harmless: bool = False
    """The trouble is only that there is nothing yet, or that the job was to keep nothing."""


class _UnreadableError(Exception):
    pass


def read(job: JobInfo, stream: Stream, offset: int, most_bytes: int) -> Excerpt:
    if not job.outputs:
        is_pending = job.state in WAITING and not job.is_interactive
        return Excerpt(end=max(offset, 0), trouble=_why_none(job), is_harmless=is_pending)
    position = 0 if stream == "stdout" else -1
    path = job.outputs[position]
    if path == os.fsencode(os.devnull):
        return Excerpt(path, trouble=f"its {stream} is sent to {os.devnull}", is_harmless=True)
    try:
        with _opened(path, job) as descriptor:
            size = os.fstat(descriptor).st_size
            own_start = job.output_starts[position] if job.output_starts else 0
            start = max(size + offset if offset < 0 else offset, own_start)
            if start > size:  # The file has been emptied since.
                start = 0
            data = os.pread(descriptor, min(most_bytes, size - start), start)
    except (OSError, _UnreadableError) as error:
        said = getattr(error, "strerror", None) or str(error)
        if isinstance(error, FileNotFoundError) and not _is_submit_host(job):
            said = f"it is not on this host; look on {job.submit_host}, where the job came from"
        return Excerpt(path, end=max(offset, 0), trouble=printable(f"{to_text(path)}: {said}"))
    trouble = "" if size else _why_empty(job)
    return Excerpt(path, data, start + len(data), size, trouble, is_harmless=bool(trouble))


@contextmanager
def _opened(path: bytes, job: JobInfo) -> Iterator[int]:
    """The owner can put anything at that path, so it is judged before it is really opened."""
    with pinned(path) as file:
        _check(file.stat(), job)
        descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _check(found: os.stat_result, job: JobInfo) -> None:
    if not stat.S_ISREG(found.st_mode):
        raise _UnreadableError("it is not a plain file")
    if uid_of(job.owner) not in (os.geteuid(), found.st_uid):
        raise _UnreadableError(f"it does not belong to {job.owner}")
    is_older = found.st_mtime < (job.started_at or 0) - _CLOCK_SLACK_SECONDS
    if is_older and not job.output_starts and not _is_submit_host(job):
        raise FileNotFoundError  # This host has another file of that name.


def uid_of(user: str) -> int | None:
    with suppress(KeyError):
        return pwd.getpwnam(user).pw_uid
    return None


def _is_submit_host(job: JobInfo) -> bool:
    return names_host(job.submit_host, host_name())


def _why_none(job: JobInfo) -> str:
    if job.tasks:
        return "each of an array's tasks has its own output"
    if job.is_interactive:
        return "it is interactive, so its output goes to the command that submitted it"
    if job.started_at is None:
        return "it never ran" if job.state is State.FINISHED else "it has not started"
    if uid_of(job.owner) != os.geteuid():
        return "it has no output that you may see"
    return "it had no output files" if job.state is State.FINISHED else "it has no output files yet"


def _why_empty(job: JobInfo) -> str:
    if job.state is State.RUNNING and job.hosts and not names_host(job.hosts[0], job.submit_host):
        return f"unless {job.hosts[0]} shares that folder, the output arrives when the job ends"
    return ""
