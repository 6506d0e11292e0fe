"""Showing a job's output files as they grow."""

import os
import stat
import sys
from contextlib import suppress
from itertools import zip_longest
from typing import BinaryIO

from gridmill.link.api import JobInfo
from gridmill.model.job import State

_READ_BYTES = 64 * 1024


class Tail:
    """Copies what is new in a job's output files to our own streams."""

    def __init__(self) -> None:
        self.offsets: dict[bytes, int] = {}
        self._whole: set[str] = set()

    def show(self, jobs: list[JobInfo]) -> None:
        self.offsets = _starts(jobs) | self.offsets
        for job in jobs:
            if job.id not in self._whole:
                streams = (sys.stdout.buffer, sys.stderr.buffer)
                for path, stream in zip(job.outputs, streams, strict=False):
                    self._copy(path, stream)
            if job.state is State.FINISHED:
                self._whole.add(job.id)

    def _copy(self, path: bytes, stream: BinaryIO) -> None:
        with suppress(FileNotFoundError, PermissionError):
            if not stat.S_ISREG(os.stat(path).st_mode):
                return
            with open(path, "rb") as file:
                file.seek(self.offsets.get(path, 0))
                while data := file.read(_READ_BYTES):
                    stream.write(data)
                self.offsets[path] = file.tell()
            stream.flush()


def _starts(jobs: list[JobInfo]) -> dict[bytes, int]:
    """Return where the job's own part of each file begins. An array's tasks may share one."""
    starts: dict[bytes, int] = {}
    for job in jobs:
        for path, start in zip_longest(job.outputs, job.output_starts):
            starts[path] = min(start or 0, starts.get(path, start or 0))
    return starts
