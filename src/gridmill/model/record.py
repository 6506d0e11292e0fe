"""Something that happened to a job, for the accounting log, mail and usage."""

from enum import Enum, auto
from typing import NamedTuple

from gridmill.model.job import Job


class Happening(Enum):
    QUEUED = auto()
    """It entered a queue: by submission, routing or a move."""
    STARTED = auto()
    REQUEUED = auto()
    DELETED = auto()
    """Someone asked for that. If the job was running, `ENDED` follows."""
    ENDED = auto()
    """A job or task, whether or not it ran, or an array with its last task."""


class Record(NamedTuple):
    happening: Happening
    at: float
    job: Job
    by: str = ""
