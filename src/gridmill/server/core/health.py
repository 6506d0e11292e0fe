"""Taking a troubled node out of service, so that it does not drain the queue, and putting it back.

A node that gives a run back rests, for twice as long each time, and is then tried with another.
"""

from msgspec.structs import replace

from gridmill.link.node import Configure
from gridmill.model.job import Job, State
from gridmill.model.limits import TEXT_CHARACTERS
from gridmill.model.outcome import Cause, Outcome
from gridmill.model.site import Site
from gridmill.model.text import printable
from gridmill.server.core.cluster import Cluster

REST_SECONDS = 2.0
_LONGEST_REST_SECONDS = 300.0
_RESTS_FOR_A_VERDICT = 2
_EXCEPTIONS = 2
"""A node that lacks more accounts than this has something wrong with it."""
_UNCHECKED = "its health check has not finished yet"


def orders_for(site: Site, node: str) -> Configure:
    settings = site.settings
    return Configure(
        settings.node_check_script, settings.node_check_interval, site.exemptions(node)
    )


def on_arrival(cluster: Cluster, node: str, containment: str) -> None:
    cluster.conditions.of[node].containment = printable(containment[:TEXT_CHARACTERS])
    settings = cluster.site.settings
    cluster.conditions.of[node].complaint = _UNCHECKED if settings.node_check_script else ""
    refresh(cluster, node, connected=True)
    cluster.tell(node, orders_for(cluster.site, node))


def on_check(cluster: Cluster, node: str, complaint: str) -> None:
    cluster.conditions.of[node].complaint = complaint and f"health check: {complaint}"
    refresh(cluster, node)


def on_launched(cluster: Cluster, node: str, job: Job) -> None:
    cluster.conditions.launched_uids.add(job.owner.uid)
    if (condition := cluster.conditions.of[node]).strikes:
        condition.strikes = 0
        condition.unknown_uids.clear()


def takes_blame(cluster: Cluster, node: str, job: Job, outcome: Outcome) -> bool:
    """Rest a node that has given a run back, unless by now the job must be at fault.

    That is so if the node keeps lacking an account that no node has been seen to have, and lacks
    few others. Otherwise the jobs of one new user would take every node out of service.
    """
    conditions, uid = cluster.conditions, job.owner.uid
    condition, is_resting = conditions.of[node], node in conditions.resting
    if outcome.cause is Cause.NO_ACCOUNT:
        unknown = condition.unknown_uids
        is_exception = uid not in conditions.launched_uids and len(unknown) <= _EXCEPTIONS
        if is_exception and unknown[uid] >= _RESTS_FOR_A_VERDICT:
            return False
        unknown[uid] += not is_resting
    if not is_resting:
        conditions.resting[node] = cluster.now + _doubled(REST_SECONDS, condition.strikes)
        condition.strikes += 1
    condition.refusal = outcome.detail or "it could not start a job"
    refresh(cluster, node)
    return True


def put_off(cluster: Cluster, job: Job, cause: Cause) -> Job:
    """Have a job that keeps coming back wait, so that others can show whether its node is well."""
    setbacks = job.attempt - job.run_count
    if cause is not Cause.POSTPONED and setbacks < _RESTS_FOR_A_VERDICT:
        return job
    start_after = cluster.now + 2 * _doubled(REST_SECONDS, setbacks)
    return replace(job, spec=replace(job.spec, start_after=start_after))


def is_put_off(job: Job) -> bool:
    """Tell that from a start time which its owner has chosen."""
    is_brief = job.spec.start_after <= job.changed_at + 2 * _LONGEST_REST_SECONDS
    return job.state is State.DEFERRED and job.attempt > job.run_count and is_brief


def _doubled(seconds: float, times: int) -> float:
    return min(seconds * (1 << min(times, 16)), _LONGEST_REST_SECONDS)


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
