"""What a display of the cluster asks for. Times are seconds since the epoch."""

from typing import NamedTuple

from msgspec import Struct

from gridmill.link.results import TaskCounts
from gridmill.model.job import State
from gridmill.model.outcome import Cause
from gridmill.model.site import Reservation


class Capacity(Struct, frozen=True, gc=False):
    """What some nodes have, and how much of it running jobs have been given."""

    slots: int
    used_slots: int
    memory_bytes: int
    used_memory_bytes: int
    gpus: int
    used_gpus: int


class NodeView(Struct, frozen=True, gc=False, omit_defaults=True):
    name: str
    state: str
    """As `pbsnodes` has it, such as `free` or `down,offline`."""
    in_service: bool
    capacity: Capacity
    jobs: int = 0
    properties: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()
    """Those whose jobs may run on it."""
    reservations: tuple[str, ...] = ()
    """Those that have it now, or will."""
    note: str = ""


class QueueView(Struct, frozen=True):
    name: str
    enabled: bool
    started: bool
    engine: str
    routes_to: tuple[str, ...] | None
    """None unless it is a routing queue."""
    is_locked: bool
    """It is confined to nodes with certain names or properties."""
    nodes: int
    slots: int
    """Its nodes that are in service, and their slots, which other queues may share."""
    used_slots: int
    jobs: dict[State, int]
    """Listed jobs, an array counting as its tasks."""
    mean_wait_seconds: float
    """How long its queued jobs have been free to run, so far."""


class ShareView(Struct, frozen=True):
    kind: str
    """`user`, `group`, `account` or `queue`."""
    name: str
    percent: float
    """Its part of all recent usage."""
    target: str
    """A percentage, with `+` for a floor or `-` for a ceiling. Empty: it has none."""
    running_jobs: int
    used_slots: int


class Overview(Struct, frozen=True):
    at: float
    server: str
    caller: str
    total: Capacity
    """Of the nodes that are in service, or still have jobs."""
    jobs: dict[State, int]
    mean_wait_seconds: float
    queues: list[QueueView]
    nodes: list[NodeView]
    reservations: list[Reservation]
    shares: list[ShareView]
    """The largest first. A caller who may not list others' jobs gets only their own."""


class JobRow(Struct, frozen=True, gc=False, omit_defaults=True):
    """A job's summary, with what it asks for as numbers: for an array, what each task does."""

    id: str
    name: str
    owner: str
    queue: str
    state: State
    slots: int
    submitted_at: float
    gpus: int = 0
    memory_bytes: int = 0
    walltime_seconds: int | None = None
    started_at: float | None = None
    ended_at: float | None = None
    wall_seconds: float = 0.0
    """How much of its walltime it has used. That stands still while an operator suspends it."""
    exit_status: int | None = None
    cause: Cause | None = None
    is_suspended: bool = False
    tasks: TaskCounts | None = None


class JobPage(Struct, frozen=True):
    jobs: list[JobRow]
    total: int
    """How many match, on all pages."""


class Upcoming(Struct, frozen=True):
    job: JobRow
    expected_start: float | None
    """As `why` gives it. None: it cannot be foreseen."""


class Timeline(Struct, frozen=True):
    at: float
    running: list[JobRow]
    """Jobs and tasks, those that must end soonest first."""
    upcoming: list[Upcoming]
    """The jobs that lack only their turn and their nodes, in the scheduler's order. There are
    fewer than were asked for if their starts are very costly to foresee."""


class Moment(NamedTuple):
    at: float
    text: str


class JobStory(Struct, frozen=True):
    """What a job's own page needs besides its `JobInfo`."""

    job: JobRow
    history: list[Moment]
    """Others than its owner and the operators get only its submission, start and end."""
    holds: str
    may_control: bool
    foreign_nodes: tuple[str, ...] = ()
    """Those of its nodes that the site does not have: an engine's, or ones deleted since."""
