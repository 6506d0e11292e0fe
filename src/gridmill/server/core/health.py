"""Taking a troubled node out of service, so that it does not drain the queue, and putting it back.

A node that gives a run back rests, for twice as long each time, and is then tried with another.
"""

from gridmill.link.node import Configure
from gridmill.model.job import Job
from gridmill.model.outcome import Cause, Outcome
from gridmill.model.site import Settings
from gridmill.server.core.cluster import Cluster

REST_SECONDS = 2.0
_LONGEST_REST_SECONDS = 300.0
_STRIKES_FOR_A_VERDICT = 2
_UNCHECKED = "its health check has not finished yet"


def orders_for(settings: Settings) -> Configure:
    return Configure(settings.node_check_script, settings.node_check_interval)


def on_arrival(cluster: Cluster, node: str) -> None:
    settings = cluster.site.settings
    cluster.conditions.of[node].complaint = _UNCHECKED if settings.node_check_script else ""
    refresh(cluster, node, connected=True)
    cluster.tell(node, orders_for(settings))


def on_check(cluster: Cluster, node: str, complaint: str) -> None:
    cluster.conditions.of[node].complaint = complaint and f"health check: {complaint}"
    refresh(cluster, node)


def on_launched(cluster: Cluster, node: str, job: Job) -> None:
    conditions = cluster.conditions
    conditions.launched_on[job.owner.uid] = node
    if (condition := conditions.of[node]).strikes and node not in conditions.resting:
        condition.strikes, condition.unknown_uids = 0, set()


def takes_blame(cluster: Cluster, node: str, job: Job, outcome: Outcome) -> bool:
    """Rest a node that has given a run back, unless by now the job must be at fault.

    That is so if the node keeps lacking just one account, which no other node has been seen to
    have. Otherwise the jobs of one deleted user would take every node out of service.
    """
    conditions, uid = cluster.conditions, job.owner.uid
    condition = conditions.of[node]
    if outcome.cause is Cause.NO_ACCOUNT:
        condition.unknown_uids.add(uid)
        is_alone = condition.unknown_uids == {uid} and conditions.launched_on.get(uid, node) == node
        if is_alone and condition.strikes >= _STRIKES_FOR_A_VERDICT:
            return False
    if node not in conditions.resting:
        seconds = min(REST_SECONDS * 2 ** min(condition.strikes, 16), _LONGEST_REST_SECONDS)
        conditions.resting[node] = cluster.now + seconds
        condition.strikes += 1
    condition.refusal = outcome.detail or "it could not start a job"
    refresh(cluster, node)
    return True


def end_rest(cluster: Cluster, node: str) -> None:
    if cluster.conditions.resting.pop(node, None) is not None:
        cluster.conditions.of[node].refusal = ""
        refresh(cluster, node)


def refresh(cluster: Cluster, node: str, *, connected: bool | None = None) -> None:
    """Tell the scheduler what has changed."""
    if load := cluster.loads.get(node):
        connected = load.connected if connected is None else connected
        trouble = cluster.conditions.of[node].trouble if connected else ""
        if (connected, trouble) != (load.connected, load.trouble):
            cluster.scheduler.pool.set_condition(node, connected=connected, trouble=trouble)
