"""Showing a job's output files as they grow."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import TextIO, get_args

from msgspec.structs import replace

from gridmill.client import Client
from gridmill.link import outputs
from gridmill.link.results import JobInfo
from gridmill.model.job import State
from gridmill.model.limits import MIB
from gridmill.model.text import printable

_POLL_SECONDS = 0.1
_TASKS_PER_POLL = 1000


class Tail:
    """Copies what is new in a job's output files to our own streams."""

    def __init__(self, *, last_bytes: int | None = None, escapes: bool = False) -> None:
        """`last_bytes` limits what is there already. `escapes` keeps a terminal from harm."""
        self.offsets: dict[bytes, int] = {}
        self.ends: dict[bytes, outputs.Excerpt] = {}
        """For each file, the empty excerpt at which the last look stopped. It says why."""
        self._last_bytes = last_bytes
        self._escapes = escapes
        self._whole: set[str] = set()

    def follow(self, client: Client, job_id: str) -> Iterator[tuple[JobInfo, list[JobInfo]]]:
        """Show what is new, and yield the job and its tasks, until it has finished."""
        while True:
            job = client.job(job_id)
            tasks = client.jobs([job_id], tasks=True) if job.tasks else [job]
            self.show(tasks)
            yield job, tasks
            if job.state is State.FINISHED:
                return
            with suppress(TimeoutError):
                client.wait(job_id, timeout=_POLL_SECONDS * (1 + len(tasks) // _TASKS_PER_POLL))

    def show(self, jobs: list[JobInfo]) -> None:
        self.offsets = _starts(jobs) | self.offsets
        streams = list(zip(get_args(outputs.Stream), (sys.stdout, sys.stderr), strict=True))
        for job in jobs:
            if job.id not in self._whole:
                for path, (stream, ours) in zip(job.outputs, streams, strict=False):
                    self._copy(job, path, stream, ours)
            if job.state is State.FINISHED:
                self._whole.add(job.id)
        self._last_bytes = None

    def _copy(self, job: JobInfo, path: bytes, stream: outputs.Stream, ours: TextIO) -> None:
        if job.output_starts:  # What its fellow tasks wrote before it is wanted too.
            job = replace(job, output_starts=(0,))
        if self._last_bytes:
            size = outputs.read(job, stream, 0, 0).size
            self.offsets[path] = max(self.offsets[path], size - self._last_bytes)
        while (excerpt := outputs.read(job, stream, self.offsets[path], MIB)).data:
            is_escaped = self._escapes and ours.isatty()
            ours.buffer.write(_escaped(excerpt.data) if is_escaped else excerpt.data)
            self.offsets[path] = excerpt.end
        self.ends[path] = excerpt
        ours.buffer.flush()


def _escaped(data: bytes) -> bytes:
    lines = data.decode(errors="backslashreplace").split("\n")
    return "\n".join(printable(line.expandtabs()) for line in lines).encode()


def _starts(jobs: list[JobInfo]) -> dict[bytes, int]:
    """Return where the job's own part of each file begins. An array's tasks may share one."""
    starts: dict[bytes, int] = {}
    for job in jobs:
        for path, start in zip_longest(job.outputs, job.output_starts):
            starts[path] = min(start or 0, starts.get(path, start or 0))
    return starts
