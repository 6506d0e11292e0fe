"""What the Python interface returns."""

from typing import Self

from msgspec import Struct

from gridmill.model.job import Array, State
from gridmill.model.outcome import Cause
from gridmill.model.units import format_time


class TaskCounts(Struct, frozen=True, gc=False):
    total: int
    running: int
    succeeded: int
    failed: int

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(len(array.indices), array.running, array.succeeded, array.failed)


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
    error: str = ""
    """Why a Grid Engine job is in the error state, in which it waits for its owner."""
    output_starts: tuple[int, ...] = ()
    """The bytes that others had left in each of `outputs`, if a Grid Engine job found any."""
    exempt_cpu_seconds: float = 0.0
    exempt_memory_bytes: int = 0
    """What its exempt programs used, besides `cpu_seconds` and `peak_memory_bytes`."""
    submit_host: str = ""
    tasks: TaskCounts | None = None
    """None unless it is an array."""
    is_interactive: bool = False


class NodeInfo(Struct, frozen=True):
    name: str
    state: str
    pid: int | None
    """The node's agent, on the node's own host, while it is connected."""
    slots: int
    used_slots: int
    memory_bytes: int
    used_memory_bytes: int
    note: str
    containment: str = ""
    """How it holds jobs to their limits: `cgroup v2`, `cgroup v1` or `polling`."""
    has_joined: bool = False
    """Its name belongs to a host's key."""


class ServerInfo(Struct, frozen=True):
    pid: int
    name: str
    version: str
    host: str = ""
    """Where the active server runs."""
    addresses: list[str] = []
    """Where it and its standbys listen."""


class BrokerProcess(Struct, frozen=True):
    pid: int


class Status(Struct, frozen=True):
    server: ServerInfo
    nodes: list[NodeInfo]
    jobs: dict[State, int]
    broker: BrokerProcess | None = None


class Vitals(Struct, frozen=True):
    host: str
    skew_seconds: float = 0.0
    """By how much its clock is surely ahead of the server's."""
    free_bytes: int | None = None
    """Where its installation's folder is. None: it has not answered."""


class Explanation(Struct, frozen=True):
    """Why a job waits, or how it ended, in plain words."""

    summary: str
    details: list[str] = []
    remedy: str = ""
    expected_start: float | None = None

    def lines(self) -> list[str]:
        lines = [
            f"{self.summary[:1].upper()}{self.summary[1:]}.",
            *(f"  {each}" for each in self.details),
        ]
        if self.expected_start:
            lines.append(f"Expected start: {format_time(self.expected_start)}")
        return [*lines, f"What helps: {self.remedy}"] if self.remedy else lines


class UsageRow(Struct, frozen=True):
    """What the runs that ended in some period used. Fields that are not grouped by are empty."""

    period: str
    user: str
    group: str
    account: str
    queue: str
    runs: int
    slot_seconds: float
    cpu_seconds: float


class Adoption(Struct, frozen=True):
    """What importing an old site's files does."""

    changes: list[str]
    unhonoured: list[str]
    """What has no effect or another one, each with its file and line."""
    errors: list[str]
    """If there are any, nothing is applied."""
    applied: bool


class Remark(Struct, frozen=True):
    line: int | None
    text: str


class Asked(Struct, frozen=True):
    """What a script asks for, before any site's defaults and choices."""

    name: str
    queue: str
    resources: dict[str, str]
    parallel_environment: str
    tasks: int
    """0: it is not an array."""
    is_held: bool
    account: str
    start_folder: str
    """Empty: the home directory."""
    shell: str = ""


class Checked(Struct, frozen=True):
    """What submitting a script would do."""

    file: str
    dialect: str | None = None
    asks: Asked | None = None
    can_run: bool | None = None
    """None: the script has no fault of its own, and no site was asked."""
    problems: list[Remark] = []
    remarks: list[Remark] = []
    """What would be converted or ignored, or has no effect."""


class BrokerInfo(Struct, frozen=True):
    """Another site's broker, and the local accounts of its users and VOs."""

    name: str
    is_paired: bool
    users: dict[str, str]
    vos: dict[str, str]


class Submitted(Struct, frozen=True):
    ids: list[str]
    notices: list[str]
