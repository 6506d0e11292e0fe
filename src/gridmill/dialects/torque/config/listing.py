"""What `list` and `print` show, and `qstat -Qf` and `-Bf` with them."""

from collections import Counter
from collections.abc import Iterable

from gridmill import __version__
from gridmill.dialects.torque.attributes import server_state
from gridmill.dialects.torque.config.edits import Part, shown
from gridmill.dialects.torque.config.statements import as_value
from gridmill.model.job import State
from gridmill.model.site import STARTER_ENVIRONMENTS, Node, ParallelEnvironment, Queue, Site
from gridmill.server.core.cluster import Cluster

Pairs = list[tuple[str, str]]


def server_attributes(cluster: Cluster) -> Pairs:
    own = pairs_of(cluster.site.settings)
    reported = [("server_state", server_state(cluster)), *_count_pairs(cluster.jobs.by_state())]
    return [*reported, *own, ("pbs_version", __version__)]


def queue_attributes(cluster: Cluster, queue: Queue) -> Pairs:
    queue_type, *rest = pairs_of(queue)
    return [queue_type, *_count_pairs(cluster.jobs.by_state(queue.name)), *rest]


def printed_server(site: Site) -> str:
    """Return statements that make all of this site but its nodes on a new server."""
    settings = "#\n# Set server attributes.\n#\n" + _statements("server", site.settings)
    return _changed_environments(site) + printed_queues(site.queues.values()) + settings


def _changed_environments(site: Site) -> str:
    """A new server has the starter environments, so those are mentioned only if they differ."""
    own, starters = site.environments, STARTER_ENVIRONMENTS
    gone = (f"delete environment {name}\n" for name in starters if own.get(name) != starters[name])
    made = [each for name, each in sorted(own.items()) if each != starters.get(name)]
    return "".join(gone) + (printed_environments(made) if made else "")


def printed_environments(environments: Iterable[ParallelEnvironment]) -> str:
    return _printed("environment", environments)


def printed_queues(queues: Iterable[Queue]) -> str:
    return _printed("queue", sorted(queues, key=lambda queue: queue.name))


def printed_nodes(nodes: Iterable[Node]) -> str:
    return _printed("node", nodes)


def _printed(kind: str, parts: Iterable[Queue | Node | ParallelEnvironment]) -> str:
    return f"#\n# Create {kind}s and set their attributes.\n#\n" + "".join(
        f"#\n# Create and define {kind} {part.name}\n#\ncreate {kind} {part.name}\n"
        + _statements(f"{kind} {part.name}", part)
        for part in parts
    )


def statements_for(subject: str, target: Part) -> list[str]:
    return [
        f"set {subject} {attribute} {'+=' if position else '='} {as_value(value)}"
        for attribute, values, is_set in shown(target)
        for position, value in enumerate(values)
        if is_set
    ]


def _statements(subject: str, target: Part) -> str:
    return "".join(line + "\n" for line in statements_for(subject, target))


def pairs_of(target: Part) -> Pairs:
    return [(attribute, ",".join(values)) for attribute, values, _ in shown(target)]


def _count_pairs(count: Counter[State]) -> Pairs:
    text = (
        f"Transit:0 Queued:{count[State.QUEUED]} Held:{count[State.HELD]} "
        f"Waiting:{count[State.DEFERRED]} Running:{count[State.RUNNING]} Exiting:0 "
        f"Complete:{count[State.FINISHED]} "
    )
    return [("total_jobs", str(count.total())), ("state_count", text)]
