"""Showing a job's output files as they grow."""

import sys
from itertools import zip_longest
from typing import BinaryIO, get_args

from msgspec.structs import replace

from gridmill.link import outputs
from gridmill.link.api import JobInfo
from gridmill.model.job import State
from gridmill.model.limits import MIB


class Tail:
    """Copies what is new in a job's output files to our own streams."""

    def __init__(self) -> None:
        self.offsets: dict[bytes, int] = {}
        self.troubles: dict[bytes, str] = {}
        """For each file, what was wrong at the last look."""
        self._whole: set[str] = set()

    def show(self, jobs: list[JobInfo]) -> None:
        self.offsets = _starts(jobs) | self.offsets
        streams = list(zip(get_args(outputs.Stream), (sys.stdout, sys.stderr), strict=True))
        for job in jobs:
            if job.id not in self._whole:
                for path, (stream, ours) in zip(job.outputs, streams, strict=False):
                    self._copy(job, path, stream, ours.buffer)
            if job.state is State.FINISHED:
                self._whole.add(job.id)

    def _copy(self, job: JobInfo, path: bytes, stream: outputs.Stream, ours: BinaryIO) -> None:
        if job.output_starts:  # What its fellow tasks wrote before it is wanted too.
            job = replace(job, output_starts=(0,))
        while (excerpt := outputs.read(job, stream, self.offsets[path], MIB)).data:
            ours.write(excerpt.data)
            self.offsets[path] = excerpt.end
        self.troubles[path] = excerpt.trouble
        ours.flush()


def _starts(jobs: list[JobInfo]) -> dict[bytes, int]:
    """Return where the job's own part of each file begins. An array's tasks may share one."""
    starts: dict[bytes, int] = {}
    for job in jobs:
        for path, start in zip_longest(job.outputs, job.output_starts):
            starts[path] = min(start or 0, starts.get(path, start or 0))
    return starts
