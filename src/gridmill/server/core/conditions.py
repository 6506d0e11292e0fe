"""What the server knows of its nodes besides what is stored. After a restart they tell it again."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from gridmill.link.node import Ended, RunId
from gridmill.model.ids import JobKey
from gridmill.model.outcome import Usage


@dataclass(slots=True)
class NodeCondition:
    stale: set[RunId] = field(default_factory=set)
    """Runs that it still has, though the server has given them up."""
    containment: str = ""
    complaint: str = ""
    """Of its health check."""
    refusal: str = ""
    """Why it gave a run back, while it rests."""
    strikes: int = 0
    """How many rests it has had since it last started a run."""
    unknown_uids: Counter[int] = field(default_factory=Counter)
    """The users whose accounts it has lacked in that time, and how many rests each has caused."""

    @property
    def trouble(self) -> str:
        """Why it gets no job, if it does not."""
        stale = "it is ending jobs that were given up while it was away" if self.stale else ""
        return self.complaint or self.refusal or stale


@dataclass(slots=True)
class Muster:
    """How far each node of a run that spans several has come: see `sisters`."""

    first: str
    nodes: frozenset[str]
    busy: set[str]
    """Those that may have the run, and have not reported its end."""
    unready: set[str]
    """The sisters that have yet to report that they take tasks."""
    unsent: set[str] = field(default_factory=set)
    """Those that certainly have not had the run."""
    usage: dict[str, Usage] = field(default_factory=dict)
    total: Usage = field(default_factory=Usage)
    """Of `usage`. Each of thousands of nodes may report every second."""
    ends: dict[str, Ended] = field(default_factory=dict)
    is_dismissed: bool = False


@dataclass(slots=True)
class Conditions:
    of: defaultdict[str, NodeCondition] = field(default_factory=lambda: defaultdict(NodeCondition))
    resting: dict[str, float] = field(default_factory=dict)
    """When each node that gave a run back is to be tried again."""
    silent: dict[str, float] = field(default_factory=dict)
    """Since when each node that has runs has been down. 0: since before `serving_since`."""
    serving_since: float = 0.0
    delivering: defaultdict[str, set[JobKey]] = field(default_factory=lambda: defaultdict(set))
    """For each node, the jobs that have only their output left on it."""
    musters: dict[RunId, Muster] = field(default_factory=dict)
    launched_uids: set[int] = field(default_factory=set)
    """The users as whom some node has been able to run."""
