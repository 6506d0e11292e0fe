"""The requests of the Python interface, and their replies."""

from typing import Generic, TypeVar

from msgspec import Struct

from gridmill.model.details import Environment
from gridmill.model.errors import Fault
from gridmill.model.job import State
from gridmill.model.outcome import Cause

Result = TypeVar("Result")


class JobInfo(Struct, frozen=True, gc=False, omit_defaults=True):
    """A job, an array or a task at one moment. Times are seconds since the epoch."""

    id: str
    name: str
    owner: str
    queue: str
    state: State
    resources: dict[str, str]
    submitted_at: float
    run_count: int = 0
    started_at: float | None = None
    ended_at: float | None = None
    hosts: tuple[str, ...] = ()
    exit_status: int | None = None
    """As in `qstat -f`: 0 for success, 256 plus a signal, or negative if gridmill ended it."""
    cause: Cause | None = None
    comment: str = ""
    cpu_seconds: float = 0.0
    peak_memory_bytes: int = 0
    outputs: tuple[bytes, ...] = ()
    """The files of stdout and stderr, once they are open; one file if they are joined."""


class NodeInfo(Struct, frozen=True):
    name: str
    state: str
    pid: int | None
    """The node's agent, while it is connected."""
    slots: int
    used_slots: int
    memory_bytes: int
    used_memory_bytes: int


class ServerInfo(Struct, frozen=True):
    pid: int
    name: str
    version: str


class Status(Struct, frozen=True):
    server: ServerInfo
    nodes: list[NodeInfo]
    jobs: dict[State, int]


class Submitted(Struct, frozen=True):
    ids: list[str]
    notices: list[str]


class _Request(Struct, frozen=True, tag=True):
    pass


class Submit(_Request, frozen=True):
    scripts: list[bytes]
    default_name: str
    options: list[bytes]
    """As on the command line of `qsub`."""
    variables: Environment
    """For the job, whatever the options say."""
    environment: Environment
    """The caller's own, from which the options may pass on some or all."""
    folder: bytes
    umask: int
    key: str | None


class Query(_Request, frozen=True):
    ids: list[str] | None
    tasks: bool = False


class Wait(_Request, frozen=True):
    """Answered like `Query` when all the jobs have finished, or with none after the timeout."""

    ids: list[str]
    timeout_seconds: float | None


class Cancel(_Request, frozen=True):
    ids: list[str]


class Release(_Request, frozen=True):
    ids: list[str]


class Hold(_Request, frozen=True):
    ids: list[str]


class GetStatus(_Request, frozen=True):
    pass


Request = Submit | Query | Wait | Cancel | Hold | Release | GetStatus


class Call(Struct, frozen=True):
    request_id: bytes
    request: Request


class Reply(Struct, Generic[Result], frozen=True, omit_defaults=True):
    result: Result | None = None
    more: bool = False
    """This is one piece of a long list, and the next follows."""
    refusal: tuple[Fault, str] | None = None
