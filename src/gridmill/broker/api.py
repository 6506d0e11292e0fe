"""The requests that users make of a broker, and their replies."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from gridmill.model.attempt import Work
from gridmill.model.limits import KIB
from gridmill.model.units import LARGEST_COUNT

CHUNK_BYTES = 256 * KIB
"""Sandboxes travel, and are stored, in chunks of at most this size."""
IDS_PER_REQUEST = 500
"""In `Read`; and digests in `Lacking`, and chunks in `Upload`."""
LATEST_TIME = 2**33
ID_SCHEME = "https://"


class GridState(StrEnum):
    SUBMITTED = "Submitted"
    """It waits for other nodes of its DAG, or to be started."""
    WAITING = "Waiting"
    READY = "Ready"
    """Its CE is chosen, and the site may have it already."""
    SCHEDULED = "Scheduled"
    RUNNING = "Running"
    DONE = "Done"
    CLEARED = "Cleared"
    ABORTED = "Aborted"
    CANCELLED = "Cancelled"


ENDED = frozenset({GridState.DONE, GridState.CLEARED, GridState.ABORTED, GridState.CANCELLED})
USUAL_REASONS = ("Job terminated successfully", "Warning: job exit code != 0")
"""Of a job that is Done, with exit code 0 and with another, if its site has nothing to add."""

EventKind = Literal[
    "RegJob",
    "EnQueued",
    "Match",
    "Transfer",
    "Running",
    "Done",
    "Resubmission",
    "Cancel",
    "Abort",
    "Clear",
]


class Event(Struct, frozen=True, gc=False, array_like=True):
    kind: EventKind
    time: float
    detail: str = ""
    """The CE of a Match or a Transfer, the host of Running, or else a reason."""
    failed: bool = False


class GridJob(Struct, frozen=True, gc=False, omit_defaults=True):
    """A JDL job, a compound job or one of its nodes, at one moment."""

    id: str
    state: GridState
    owner: str
    events: tuple[Event, ...]
    name: str = ""
    """Of a node."""
    nodes: int = 0
    """How many a parametric job, a collection or a DAG has."""
    reason: str = ""
    destination: str = ""
    site: str = ""
    """The destination's. Empty: the broker's own."""
    id_at_site: str = ""
    """What `qstat` calls it there, once it has started."""
    exit_code: int | None = None
    outputs: tuple[tuple[str, int], ...] = ()
    """The name and size of each file that can be fetched."""
    tags: tuple[tuple[str, str], ...] = ()

    @property
    def submitted_at(self) -> float:
        return self.events[0].time

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED


class SiteInfo(Struct, frozen=True):
    name: str
    """Empty for the broker's own."""
    ces: int
    trouble: str
    """Why it is out of touch, if it is."""


class Summary(Struct, frozen=True):
    sites: list[SiteInfo]
    jobs: dict[GridState, int]
    """Those that have not ended."""


class Publication(Struct, frozen=True):
    texts: list[tuple[str, bytes]]
    """The name and LDIF of each paired site, and then of each of the `grid_sources`."""
    troubles: list[str]


class Demand(Struct, frozen=True, gc=False, omit_defaults=True):
    """All that decides where a job may go. Like jobs share one."""

    text: str
    """A JDL of only the attributes that matching can reach."""
    vo: str = ""
    submit_to: str = ""
    slots: int = 1


class Plan(Struct, frozen=True, gc=False, omit_defaults=True):
    """A plain job, or a node."""

    work: Work
    demand: int
    """An index into the request's `demands`."""
    name: str = ""
    retries: int = 0
    shallow_retries: int = 0
    """-1: every failure counts as deep."""
    expires_at: Annotated[float, Meta(ge=0, le=LATEST_TIME)] | None = None


class Description(Struct, frozen=True, omit_defaults=True):
    """One JDL, expanded."""

    plans: list[Raw]
    """Each is a `Plan`, which the broker decodes when its turn comes."""
    is_compound: bool = False
    successors: dict[int, tuple[int, ...]] = {}
    """The nodes that wait for each node, all as indices into `plans`."""
    max_running: int = 0
    tags: tuple[tuple[str, str], ...] = ()


class InputChunk(Struct, frozen=True, gc=False, array_like=True):
    digest: bytes
    size: int
    """Of the whole file."""
    offset: int
    data: bytes


class OutputChunk(Struct, frozen=True, gc=False, array_like=True):
    job: int
    """An index into the request's `ids`."""
    place: int
    """It counts the job's chunks, which go through its files in order."""
    name: str
    data: bytes


class _Request(Struct, frozen=True, tag=True):
    pass


class Lacking(_Request, frozen=True):
    """Answered with those of the caller's input files that have to be uploaded."""

    digests: list[bytes]


class Upload(_Request, frozen=True):
    chunks: list[InputChunk]


class Submit(_Request, frozen=True):
    """Answered with an id for each description, once all are on disk."""

    descriptions: list[Description]
    demands: list[Demand]
    register_only: bool = False


class Start(_Request, frozen=True):
    id: str


class Query(_Request, frozen=True):
    """Answered with lists of `GridJob`."""

    ids: list[str] | None
    """None: all the caller's, without their nodes."""


class QueryNodes(_Request, frozen=True):
    id: str


class Wait(_Request, frozen=True):
    """Answered with whether all had ended before the timeout."""

    ids: list[str]
    timeout_seconds: Annotated[float, Meta(ge=0)] | None


class Cancel(_Request, frozen=True):
    ids: list[str]


class Read(_Request, frozen=True):
    """Answered with the next `OutputChunk`s, from this place of the first job on, or with none."""

    ids: list[str]
    place: Annotated[int, Meta(ge=0, le=LARGEST_COUNT)]


class Clear(_Request, frozen=True):
    ids: list[str]


class Why(_Request, frozen=True):
    id: str


class Summarize(_Request, frozen=True):
    pass


class Publish(_Request, frozen=True):
    pass


Request = (
    Lacking
    | Upload
    | Submit
    | Start
    | Query
    | QueryNodes
    | Wait
    | Cancel
    | Read
    | Clear
    | Why
    | Summarize
    | Publish
)
