"""What the broker stores. The structs are stored by field name, so a new field needs a default."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode

from msgspec import Struct

from gridmill.broker.api import ENDED, ID_SCHEME, Demand, Event, GridState
from gridmill.model.attempt import Submitter
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import quoted

TOKEN_BYTES = 12
_INDEX_BYTES = 4
_ID = re.compile(rf"{ID_SCHEME}[^/\s]+/([A-Za-z0-9_-]{{21}}[AQgw])/?")


class Want(Struct, frozen=True, gc=False):
    """Who asks for what. Jobs with equal wants wait in one line, and are matched once."""

    submitter: Submitter
    demand: Demand


class Batch(Struct, frozen=True):
    """The jobs of one request. Their numbers run on from `first`, and nodes follow their parent."""

    first: int
    count: int
    token: bytes
    host: str
    """As in its jobs' ids."""
    uid: int
    owner: str

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + self.count)

    def tail(self, number: int) -> str:
        name = self.token + ((number - self.first) ^ _mask(self.token)).to_bytes(_INDEX_BYTES)
        return urlsafe_b64encode(name).decode().rstrip("=")

    def id(self, number: int) -> str:
        return f"{ID_SCHEME}{self.host}:9000/{self.tail(number)}"


def parse_id(job_id: str) -> tuple[bytes, int]:
    """Return the token of a job's batch, and its place in that."""
    if not (found := _ID.fullmatch(job_id.strip())):
        raise RefusedError(
            Fault.UNKNOWN_JOB, f"{quoted(job_id)} is not a job id such as https://HOST:9000/..."
        )
    name = urlsafe_b64decode(found[1] + "==")
    return name[:TOKEN_BYTES], int.from_bytes(name[TOKEN_BYTES:]) ^ _mask(name)


def _mask(token: bytes) -> int:
    """Without it nearly all ids would end alike, and people tell them apart by their ends."""
    return int.from_bytes(token[:_INDEX_BYTES])


class Job(Struct, gc=False, omit_defaults=True):
    """A plain job, a compound job or a node. Only the ledger changes one."""

    number: int
    batch: int
    state: GridState
    events: tuple[Event, ...]
    name: str = ""
    tags: tuple[tuple[str, str], ...] = ()
    want: int = 0
    """An index into its batch's wants."""
    retries: int = 0
    shallow_retries: int = 0
    expires_at: float | None = None

    parent: int = 0
    successors: tuple[int, ...] = ()
    blockers: int = 0
    """The nodes that it still waits for. While it is Submitted, the store has the first count."""
    is_held: bool = False
    """It is only registered, and so are its nodes."""

    nodes: int = 0
    max_running: int = 0
    active_nodes: int = 0
    """Those that are past Submitted and have not ended."""
    ended_nodes: int = 0
    failed_nodes: int = 0
    """Those that were aborted or cancelled."""
    nonzero_nodes: int = 0

    attempt: int = 0
    site: str = ""
    queue: str = ""
    ce: str = ""
    id_at_site: str = ""
    """These four are of the latest attempt."""
    failures: int = 0
    shallow_failures: int = 0
    """Since the last deep one."""
    failed_at: tuple[str, ...] = ()
    """The CEs to avoid."""
    is_cancelling: bool = False

    reason: str = ""
    exit_code: int | None = None
    outputs: tuple[tuple[str, int], ...] = ()

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def is_at_site(self) -> bool:
        return not self.nodes and self.state in _AT_SITE

    @property
    def node_numbers(self) -> range:
        return range(self.number + 1, self.number + 1 + self.nodes)


_AT_SITE = frozenset({GridState.READY, GridState.SCHEDULED, GridState.RUNNING})
