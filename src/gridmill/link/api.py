"""The requests of the Python interface. What each returns is in `results` or `overview`."""

from typing import Generic, Literal, TypeVar

from msgspec import Struct

from gridmill.model.details import Environment
from gridmill.model.errors import Fault
from gridmill.model.job import State

Result = TypeVar("Result")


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
    keywords: list[bytes] = []
    """Options in Torque's spelling, which apply to a script of any dialect."""
    defaults: bytes = b""


class Check(_Request, frozen=True):
    scripts: list[tuple[str, bytes]]
    """Each with the name of its file."""
    environment: Environment
    folder: bytes
    defaults: bytes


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


class Rerun(_Request, frozen=True):
    id: str
    only_failed: bool
    hold: bool


class GetVitals(_Request, frozen=True):
    pass


class GetStatus(_Request, frozen=True):
    pass


class Describe(_Request, frozen=True):
    pass


class GetOverview(_Request, frozen=True):
    with_nodes: bool


class Search(_Request, frozen=True):
    text: str
    state: State | None
    failed: bool
    owner: str
    queue: str
    node: str
    offset: int
    limit: int


class GetTimeline(_Request, frozen=True):
    limit: int


class GetStory(_Request, frozen=True):
    id: str


class GetTasks(_Request, frozen=True):
    id: str
    failed: bool
    offset: int
    limit: int


DisplayRequest = GetOverview | Search | GetTasks | GetTimeline | GetStory


class Why(_Request, frozen=True):
    id: str


Grouping = Literal["user", "group", "account", "queue"]
Period = Literal["day", "week", "month", "year"]


class GetUsage(_Request, frozen=True):
    by: list[Grouping]
    period: Period | None
    since: float | None
    until: float | None


class Drain(_Request, frozen=True):
    """Answered with whether the nodes, which it takes offline, were empty before the timeout."""

    nodes: list[str]
    note: str
    timeout_seconds: float | None


class RemoveNodes(_Request, frozen=True):
    nodes: list[str]


class DeclareLost(_Request, frozen=True):
    nodes: list[str]


class IssueToken(_Request, frozen=True):
    lifetime_seconds: float


class Revoke(_Request, frozen=True):
    hosts: list[str]


class ReplaceKey(_Request, frozen=True):
    pass


class InviteBroker(_Request, frozen=True):
    name: str
    lifetime_seconds: float


class MapToAccount(_Request, frozen=True):
    broker: str
    kind: Literal["user", "vo"]
    who: str
    account: str | None


class RevokeBroker(_Request, frozen=True):
    name: str


class ListBrokers(_Request, frozen=True):
    pass


BrokerRequest = InviteBroker | MapToAccount | RevokeBroker | ListBrokers


class ToBroker(_Request, frozen=True):
    """It carries a request of `gridmill.broker.api`, and is answered as that is."""

    request: bytes
    starts_it: bool = True
    """If not, an installation that has had no use for its broker answers with nothing."""


class SiteFile(Struct, frozen=True):
    kind: Literal["qmgr", "nodes", "maui", "qconf"]
    name: str
    content: bytes


class Import(_Request, frozen=True):
    files: list[SiteFile]
    apply: bool


Request = (
    Submit
    | Check
    | Query
    | Wait
    | Cancel
    | Hold
    | Release
    | Why
    | Rerun
    | GetVitals
    | GetStatus
    | Describe
    | DisplayRequest
    | GetUsage
    | Drain
    | RemoveNodes
    | DeclareLost
    | IssueToken
    | Revoke
    | ReplaceKey
    | BrokerRequest
    | Import
    | ToBroker
)


class Call(Struct, frozen=True):
    request_id: bytes
    request: Request


class Reply(Struct, Generic[Result], frozen=True, omit_defaults=True):
    result: Result | None = None
    more: bool = False
    """This is one piece of a long list, and the next follows."""
    refusal: tuple[Fault, str] | None = None
