"""What passes between the server and the processes of a node.

Orders go down (server, agent, launcher, shepherd) and reports come up, mostly unchanged. Any
order may be repeated without harm. After an upgrade, shepherds of the old version still run:
they must go on understanding `Halt`, `Signal` and `Retire`, and their reports be understood.
"""

from signal import SIGTERM
from typing import Literal, NamedTuple

from msgspec import Struct, msgpack

from gridmill.model.budget import Budget
from gridmill.model.details import Environment, Output, StartMode
from gridmill.model.ids import JobKey
from gridmill.model.job import Owner, Stop
from gridmill.model.outcome import Outcome, Usage
from gridmill.model.parameters import Exemptions
from gridmill.model.site import Declaration

NODE_PROTOCOL = 3

ItemKind = Literal["output", "stagein", "stageout"]
Place = Literal[
    "commands", "folder", "installation", "rsh", "scratch", "script", "spool",
    "stdin", "stdout", "stderr",
]  # fmt: skip
"""A path that only a run's node knows."""
Role = Literal["script", "sister", "terminal"]
"""What starts on a node: the script, only tasks, or the job's command once it has a terminal."""


class RunId(NamedTuple):
    number: int
    task: int
    attempt: int

    @property
    def job(self) -> JobKey:
        return JobKey(self.number, self.task)


class Item(NamedTuple):
    """One of the files that a run may have to fetch from another host, or take there."""

    kind: ItemKind
    position: int


class Ran(NamedTuple):
    returncode: int
    stdout: bytes
    stderr: list[str]


class _Message(Struct, frozen=True, gc=False, tag=True, omit_defaults=True):
    pass


class Payload(_Message, frozen=True):
    """What the `Start` orders that follow are to run. An array sends it once, not per task."""

    script: bytes
    environment: Environment
    arguments: tuple[bytes, ...]
    shell: bytes
    start_folder: bytes
    umask: int


class Destination(Struct, frozen=True, gc=False, array_like=True):
    output: Output
    default_name: bytes
    suffix: bytes
    """Appended to the file's name, unless the file is a device such as /dev/null."""


class Layout(Struct, frozen=True, gc=False):
    """The surroundings of one run, which its dialect decides."""

    variables: Environment
    destinations: tuple[Destination, ...]
    """Of stdout and stderr; a single one takes both."""
    host_file_variable: bytes
    host_file: bytes
    notice_prefix: str
    """Starts each line that gridmill adds to the job's stderr."""
    places: dict[bytes, Place] = {}
    """More variables, whose values the node fills in."""
    stdin: bytes = b""
    appends: bool = False
    """Even a first run keeps what its output files hold."""
    stop_signal: int = int(SIGTERM)
    """What a run that is to be ended gets before its grace."""
    transient: tuple[int, ...] = ()
    """Which of the destinations are removed if the run succeeds."""
    files: dict[bytes, bytes] = {}
    """The content of more files, by the variable that names each."""


class SandboxPlan(Struct, frozen=True, gc=False, omit_defaults=True):
    """What a node has to know of a JDL job's files. It is journalled."""

    has_inputs: bool = False
    outputs: tuple[bytes, ...] = ()
    is_in_home: bool = False
    """Other hosts must see the job's folder, so it cannot be in the node's scratch space."""
    streams: tuple[bytes, ...] = ()


class Hooks(Struct, frozen=True, gc=False):
    """A run's prologues and epilogues, and what they are told of it. It is journalled."""

    folder: bytes
    """Of the site's own, if it has any."""
    own: dict[str, bytes]
    """The job's `prologue` and `epilogue`."""
    seconds: int
    """For each of them."""
    position: int
    """Of this node among the job's."""
    first_node: str
    job_id: str
    name: str
    requested: dict[str, str]
    queue: str
    account: str
    of_queue: dict[str, bytes] = {}
    """As `own`: the `prolog` and `epilog` of the job's queue, or else of the server."""

    @property
    def most_seconds(self) -> int:
        """Each end of a run has up to four."""
        return 8 * self.seconds


class Start(_Message, frozen=True):
    run: RunId
    owner: Owner
    layout: Layout
    login_shell: bool
    append: bool
    """Keep what an earlier run of this job wrote."""
    walltime_seconds: int | None
    grace_seconds: int
    overtime_seconds: int
    """The longest grace once the walltime is up, whatever the job's owner has asked for."""
    output_hosts: tuple[str, ...] = ()
    """For each destination, the other host on which it is, if any. Empty: all are here."""
    stage_in: tuple[bytes, ...] = ()
    stage_out: tuple[bytes, ...] = ()
    """The paths on the node."""
    warning_seconds: int = 0
    start_mode: StartMode = StartMode.INTERPRETER
    shell: bytes = b""
    """For a payload that names none. Empty: the owner's login shell."""
    budget: Budget = Budget()
    sandbox: SandboxPlan | None = None
    node: str = ""
    role: Role = "script"
    has_sisters: bool = False
    most_tasks: int | None = None
    why_no_more: str = ""
    """How many tasks may run on the node at once, and the reason."""
    hooks: Hooks | None = None
    is_suspended: bool = False

    @property
    def may_travel(self) -> bool:
        return bool(self.output_hosts or self.stage_in or self.stage_out or self.sandbox)


class Halt(_Message, frozen=True):
    run: RunId
    stop: Stop


class Signal(_Message, frozen=True):
    run: RunId
    number: int
    lasts: bool = False
    """A shepherd is told of a `Suspend` by SIGSTOP or SIGCONT, which an old one understands too."""


class Suspend(_Message, frozen=True):
    run: RunId
    is_suspended: bool


class SetWalltime(_Message, frozen=True):
    run: RunId
    seconds: int | None
    warning_seconds: int = 0


class StartClock(_Message, frozen=True):
    """To a sister: the script has begun, and with it the walltime."""

    run: RunId


class Forget(_Message, frozen=True):
    """The server has committed this run's end."""

    run: RunId


class Recount(_Message, frozen=True):
    """From the agent to the launcher, which answers with `Inventory`."""


class Configure(_Message, frozen=True):
    """The server's first word to an agent that it works with, repeated when this changes."""

    check_program: str = ""
    check_seconds: int = 0
    exemptions: Exemptions = Exemptions()


class Confirm(_Message, frozen=True):
    """Answer once all earlier orders have taken effect."""

    ticket: bytes


class Confirmed(_Message, frozen=True):
    ticket: bytes
    remarks: list[str] = []
    """On those of its exempt programs that the node does not accept."""
    clock: float = 0.0
    free_bytes: int = 0
    """Where its installation's folder is."""


class Attend(_Message, frozen=True):
    """Be the courier of one file of a job that may run elsewhere: see `link.files`."""

    ticket: bytes
    owner: Owner
    item: Item
    destination: Destination
    variables: Environment
    umask: int
    is_submit_host: bool
    """On any other, the owner must be someone who can log in."""
    harvest: tuple[bytes, ...] | None = None
    """The path is a JDL job's folder, and these are its outputs, to be sent as its node would."""


class Execute(_Message, frozen=True):
    """Run one of the site's programs as a user, for a server that has no right to."""

    ticket: bytes
    owner: Owner
    command: list[bytes]
    stdin: bytes


class Meet(_Message, frozen=True):
    """Take a line from the server, on which a command asks for tasks: see `link.sessions`."""

    ticket: bytes
    run: RunId
    is_terminal: bool = False


class HangUp(_Message, frozen=True):
    """The command on that line has gone for good."""

    ticket: bytes
    run: RunId


class Executed(_Message, frozen=True):
    ticket: bytes
    ran: Ran


class Health(_Message, frozen=True):
    complaint: str
    """Empty if the node's check has passed."""


class Rejected(_Message, frozen=True):
    """From the server to an agent that it will not work with."""

    reason: str


class Started(_Message, frozen=True):
    run: RunId
    pid: int
    birth_ticks: int
    """When that process started. With the pid, it names one process for the life of a boot."""
    shepherd_pid: int
    """Nothing uses it, but 0.3 would skip a record of the journal that lacked it, as torn."""
    outputs: tuple[bytes, ...]
    output_starts: tuple[int, ...] = ()
    began: float = 0.0
    """In seconds since the boot: when its prologues were over, and its walltime began."""


class Ended(_Message, frozen=True):
    """Every process of the run is gone. It is sent again whenever `undelivered` changes."""

    run: RunId
    outcome: Outcome
    usage: Usage = Usage()
    pid: int = 0
    outputs: tuple[bytes, ...] = ()
    undelivered: str | None = None
    """None once its output is whole. Until then, why it is not; nothing while that is normal."""
    output_starts: tuple[int, ...] = ()


class Measured(_Message, frozen=True):
    run: RunId
    usage: Usage


class Inventory(_Message, frozen=True):
    """Every run that the node has taken on and not forgotten. Their latest reports follow."""

    runs: list[RunId]
    containment: str = ""


class Hello(_Message, frozen=True):
    protocol: int
    name: str
    declared: Declaration
    memory_bytes: int
    runs: list[RunId]
    pid: int = 0
    boot_id: str = ""
    containment: str = ""
    """How it holds jobs to their limits."""


Order = (
    Payload
    | Start
    | Halt
    | Signal
    | Suspend
    | SetWalltime
    | StartClock
    | Forget
    | Recount
    | Configure
    | Confirm
    | Attend
    | Execute
    | Meet
    | HangUp
    | Rejected
)
Report = Hello | Inventory | Started | Measured | Ended | Health | Executed | Confirmed
ORDERS: msgpack.Decoder[Order] = msgpack.Decoder(Order)
REPORTS: msgpack.Decoder[Report] = msgpack.Decoder(Report)
