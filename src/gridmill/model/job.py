"""A job, whichever dialect it came from.

These structs are the store's records, by field name. A new field needs a default; any other
change needs a migration in `server/store/schema.py`.
"""

from enum import StrEnum
from math import ceil

from msgspec import Struct

from gridmill.model.ids import WHOLE, JobKey, format_id
from gridmill.model.indices import IndexSet
from gridmill.model.outcome import Cause, Outcome, Usage
from gridmill.model.resources import Request, Resources, request_of


class State(StrEnum):
    QUEUED = "queued"
    HELD = "held"
    """Kept back by a hold or by a dependency."""
    DEFERRED = "deferred"
    """Waiting for its start time."""
    RUNNING = "running"
    FINISHED = "finished"


WAITING = frozenset({State.QUEUED, State.HELD, State.DEFERRED})


class Owner(Struct, frozen=True, gc=False, array_like=True):
    uid: int
    name: str
    gid: int
    group: str
    other_groups: tuple[str, ...] = ()
    """Those of the owner's other groups that some queue's access list names."""


class Spec(Struct, frozen=True, gc=False, omit_defaults=True):
    """What the owner chose, and everyone may see."""

    name: str
    queue: str = ""
    resources: Resources = ()
    priority: int = 0
    rerunnable: bool = True
    account: str = ""
    start_after: float = 0.0
    kill_delay_seconds: int | None = None
    mail_points: str = "a"
    mail_users: str = ""
    dialect: str = "torque"
    project: str = ""
    environment: str = ""
    """The parallel environment through which it asked for its slots, if any."""
    notify: bool = False
    """It gets SIGUSR2, and some time, before it is killed."""
    submit_host: str = ""
    """Empty: the host after which the server is named."""
    warning_seconds: int = 0
    """After running for this long it gets SIGUSR1. 0: never."""
    idle_requests: Resources = ()
    """What it asked for, in its dialect's words, that has no effect."""
    soft_requests: Resources = ()
    """What it would have liked, in its dialect's words. What it got of that is in `resources`."""

    interactive: bool = False
    """Its streams are those of the command that submitted it, and it runs at most once."""

    @property
    def has_error_state(self) -> bool:
        """It is kept if it cannot start, and its exit status can ask for that or for a rerun."""
        return self.dialect == "sge"


class Event(StrEnum):
    """What a job can wait for in another."""

    STARTED = "started"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    ENDED = "ended"


class Condition(Struct, frozen=True, gc=False, omit_defaults=True):
    event: Event
    target: JobKey
    tasks: int | None = None
    """How many tasks of an array it must happen to, 0 being all. None: to the job as a whole."""
    counted: bool = False
    """The target asked for this condition (`before`), and it counts towards `awaited`."""


class Depends(Struct, frozen=True, gc=False, omit_defaults=True):
    """What a job still waits for. Conditions are dropped as they are met."""

    conditions: tuple[Condition, ...] = ()
    awaited: int = 0
    """How many counted conditions must yet be met (`on`)."""
    gang_size: int = 0
    """How many other jobs are to start together with this one (`synccount`)."""
    gang_leader: JobKey | None = None
    """The job with which this one starts (`syncwith`)."""
    paired: tuple[int, ...] = ()
    """The arrays among whose tasks its counterparts have yet to be made `conditions`."""


NO_DEPENDS = Depends()


class Array(Struct, frozen=True, gc=False, omit_defaults=True):
    indices: IndexSet
    pending: IndexSet
    """Tasks that have no record of their own yet, and so share the array's state."""
    running_limit: int = 0
    """0: no limit."""
    running: int = 0
    started: int = 0
    succeeded: int = 0
    failed: int = 0
    first_failure: Outcome | None = None

    @property
    def ended(self) -> int:
        return self.succeeded + self.failed


class Share(Struct, frozen=True, gc=False, array_like=True):
    """What a run holds on one node."""

    node: str
    slots: tuple[int, ...]
    memory_bytes: int = 0
    gpus: tuple[int, ...] = ()
    exclusive: bool = False
    chunks: tuple[int, ...] = ()
    """For each of the request's loose chunks that is here, which kind it is."""


class Stop(Struct, frozen=True, gc=False):
    """A decision to end a run: SIGTERM, and SIGKILL after the grace."""

    cause: Cause
    detail: str
    grace_seconds: int


class Suspension(Struct, frozen=True, gc=False):
    since: float
    by_operator: bool
    """If so, the run's walltime stands still, and its owner cannot resume it."""


class Run(Struct, frozen=True, gc=False, omit_defaults=True):
    started_at: float
    shares: tuple[Share, ...]
    """The script runs on the first share's node."""
    session: int = 0
    outputs: tuple[bytes, ...] = ()
    """The files that the node opened for stdout and stderr. Private, like `Details`."""
    usage: Usage = Usage()
    stop: Stop | None = None
    ending: Outcome | None = None
    """Set while all that is left is to deliver its output. It holds nothing on its nodes."""
    undelivered: str = ""
    """What keeps that from being done. Private, like `Details`."""
    output_starts: tuple[int, ...] = ()
    """How long each of `outputs` was when the run began to append, if any was not empty."""
    lost: tuple[str, ...] = ()
    """Those of its nodes that have been given up, while it is being ended on the others."""
    suspension: Suspension | None = None
    paused_seconds: float = 0.0
    """The length of the operators' suspensions that are over."""

    def wall_seconds(self, now: float) -> float:
        """Return how much of its walltime it has used."""
        until = self.suspension.since if self.is_paused and self.suspension else now
        return max(0, until - self.started_at - self.paused_seconds)

    @property
    def is_paused(self) -> bool:
        return self.suspension is not None and self.suspension.by_operator

    @property
    def spans_nodes(self) -> bool:
        return len(self.shares) > 1 and not self.ending


class Handover(Struct, frozen=True, gc=False, omit_defaults=True):
    """A job is with its queue's engine, waiting or running: see `server.core.delegation`."""

    target: tuple[str, str]
    """The queue's, at the time."""
    folder: bytes
    position: int
    """Its bundle, and its place there. Private, like `Details`."""
    as_of: float = 0.0
    """The job's `changed_at`, at the time."""
    stop: Stop | None = None
    """It was deleted while it seemed to wait."""
    engine_id: str = ""
    reason: str = ""
    """What the engine calls it, and why it waits there. The engine would tell these again."""


class Job(Struct, frozen=True, gc=False, omit_defaults=True):
    """A plain job, an array or one task. An array's `state` is that of its pending tasks."""

    key: JobKey
    owner: Owner
    spec: Spec
    details: bytes
    """The digest under which the job's `Details` are stored."""
    submitted_at: float
    changed_at: float
    resources: Resources = ()
    """Those of the spec, with the queue's defaults filled in."""
    state: State = State.HELD
    turn: int = 0
    """Its place among equals, if `qorder` has made that other than its number."""
    eligible_at: float = 0.0
    """When the job last became free to run."""
    holds: str = ""
    """Any of `u`ser, `o`perator and `s`ystem."""
    error: str = ""
    """Why it is in the error state, which is a system hold. Private, like `Details`."""
    depends: Depends = NO_DEPENDS
    array: Array | None = None
    attempt: int = 0
    """Tells this job's runs apart. It counts every dispatch, and never goes down."""
    run_count: int = 0
    run: Run | None = None
    outcome: Outcome | None = None
    history: tuple[tuple[float, str], ...] = ()
    """The latest of what has happened to it besides submission, its last run and its end."""
    handover: Handover | None = None

    @property
    def request(self) -> Request:
        return request_of(self.resources)

    @property
    def is_suspended(self) -> bool:
        run = self.run
        return bool(run and run.suspension and not (run.stop or run.ending or self.outcome))

    @property
    def deadline_seconds(self) -> int | None:
        """For how long after its start its run may go on."""
        return self._put_off(self.request.walltime_seconds)

    @property
    def warning_seconds(self) -> int:
        """How long after its start its run is warned by SIGUSR1. 0: not as things stand."""
        return self._put_off(self.spec.warning_seconds) or 0

    def _put_off(self, seconds: int | None) -> int | None:
        if self.run and seconds:
            return None if self.run.is_paused else seconds + ceil(self.run.paused_seconds)
        return seconds

    @property
    def is_task(self) -> bool:
        return self.key.task != WHOLE

    @property
    def shown_state(self) -> State:
        """The state for a listing, in which an array runs if any of its tasks does."""
        return State.RUNNING if self.array and self.array.running else self.state

    @property
    def placed_holds(self) -> str:
        """Those that someone has put on it, which the error state's is not."""
        return self.holds.replace("s", "") if self.error else self.holds

    def id(self, server: str) -> str:
        return format_id(self.key, server, array=self.array is not None)
