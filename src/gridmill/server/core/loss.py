"""Giving up a node that has fallen silent. Until then its jobs count as running, as they may be."""

from msgspec.structs import replace

from gridmill.link.node import Forget
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.model.outcome import Cause, Outcome
from gridmill.server.core import delegation, runs
from gridmill.server.core.cluster import Cluster, run_id


def check_is_down(cluster: Cluster, node: str) -> None:
    if cluster.loads[node].connected:
        raise RefusedError(Fault.WRONG_STATE, f"node {node} is in touch, and so is not lost")


def give_up_node(cluster: Cluster, node: str, why: str) -> None:
    """Settle its jobs without it. Should it return, it is told to kill what is left of them."""
    detail = f"its node {node} was {why}"
    for job in cluster.runs_on(node):
        _settle(cluster, node, job, detail)
    cluster.conditions.silent.pop(node, None)


def purge(cluster: Cluster, job: Job, by: str, *, running_too: bool) -> None:
    """After a job has been deleted, stop waiting for its output or, `running_too`, its node."""
    for member in cluster.jobs.tasks_of(job.key.number) if job.array else [job]:
        if running_too and (current := cluster.jobs.get(member.key)) and current.handover:
            delegation.purge(cluster, current, by)
        for node in (share.node for share in member.run.shares) if member.run else ():
            current = runs.current(cluster, node, run_id(member))
            if not (current and current.run and current.run.stop):
                continue
            if current.run.ending or (running_too and not cluster.loads[node].connected):
                cluster.tell(node, Forget(run_id(current)))
                _settle(cluster, node, current, f"purged by {by}")


def next_due(cluster: Cluster) -> list[float]:
    seconds, conditions = cluster.site.settings.node_lost_time, cluster.conditions
    if not (seconds and conditions.silent):
        return []
    return [max(min(conditions.silent.values()), conditions.serving_since) + seconds]


def give_up_overdue(cluster: Cluster) -> None:
    """An outage of the server itself does not count against its nodes."""
    seconds, conditions = cluster.site.settings.node_lost_time, cluster.conditions
    conditions.serving_since = conditions.serving_since or cluster.now
    for node, since in list(conditions.silent.items()) if seconds else ():
        if max(since, conditions.serving_since) + seconds <= cluster.now:
            give_up_node(cluster, node, f"silent for {seconds} s, the site's node_lost_time")


def _settle(cluster: Cluster, node: str, job: Job, detail: str) -> None:
    run, outcome = job.run, Outcome(Cause.LOST, cluster.now, detail=detail)
    assert run is not None
    if run.ending:
        # Its results are as lost as if it had not finished, and so it has not succeeded.
        status = f"it had ended with status {run.ending.exit_status}"
        left = f"{status}, and its output is in spool/undelivered on {node}"
        detail = f"{outcome.detail}; {left}"
        outcome = replace(outcome, returncode=run.ending.returncode, detail=detail)
    else:
        last_heard = cluster.conditions.silent.get(node) or cluster.now
        usage = replace(run.usage, wall_seconds=max(0, last_heard - run.started_at))
        job = replace(job, run=replace(run, usage=usage))
    runs.lose(cluster, node, job, outcome)
