"""What the server knows of its nodes besides what is stored. After a restart they tell it again."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from gridmill.link.node import RunId
from gridmill.model.ids import JobKey


@dataclass(slots=True)
class NodeCondition:
    stale: set[RunId] = field(default_factory=set)
    """Runs that it still has, though the server has given them up."""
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
class Conditions:
    of: defaultdict[str, NodeCondition] = field(default_factory=lambda: defaultdict(NodeCondition))
    resting: dict[str, float] = field(default_factory=dict)
    """When each node that gave a run back is to be tried again."""
    silent: dict[str, float] = field(default_factory=dict)
    """Since when each node that has runs has been down. 0: since before `serving_since`."""
    serving_since: float = 0.0
    delivering: defaultdict[str, set[JobKey]] = field(default_factory=lambda: defaultdict(set))
    """For each node, the jobs that have only their output left on it."""
    launched_uids: set[int] = field(default_factory=set)
    """The users as whom some node has been able to run."""
