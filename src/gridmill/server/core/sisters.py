"""A run that spans nodes. The script runs on the first; the others, its sisters, only take tasks.

Each node has a run of its own. The sisters are started first, and the script once all of them
are ready, so a sister that declines costs nothing. When the script ends the sisters are
dismissed; when a sister ends by itself, the job is stopped. The run is over, and its slots are
free, only once every node has said that its processes are gone, or has been given up.

No node is told to forget until then. So a `Muster` is not stored: after a restart, the nodes'
own reports fill it again.
"""

from math import inf

from msgspec.structs import replace

from gridmill.link.node import Ended, Forget, Halt, StartClock
from gridmill.model.job import Job, Stop
from gridmill.model.outcome import DECLINED, Cause, Outcome, Usage
from gridmill.server.core import control, lifecycle
from gridmill.server.core.budgets import whole_cpu_seconds
from gridmill.server.core.cluster import Cluster, run_id
from gridmill.server.core.conditions import Muster

RERUN_AFTER = (Cause.REBOOT, Cause.LOST)
_LOSSES = (*RERUN_AFTER, Cause.UNKNOWN)
"""A script that has succeeded all the same did not need that sister any more."""


def on_present(cluster: Cluster, node: str, job: Job) -> None:
    if job.run and job.run.session:
        cluster.tell(node, StartClock(run_id(job)))
    if cluster.muster(job).is_dismissed:
        cluster.tell(node, _dismissal(cluster, job))


def on_ready(cluster: Cluster, node: str, job: Job) -> None:
    cluster.muster(job).unready.discard(node)


def on_missing(cluster: Cluster, node: str, job: Job) -> None:
    """The node has never had the run."""
    muster = cluster.muster(job)
    muster.busy.discard(node)
    muster.unsent.add(node)


def on_measured(cluster: Cluster, node: str, job: Job, usage: Usage) -> Usage:
    """Return what the whole run has used."""
    muster = cluster.muster(job)
    before = muster.usage.get(node, Usage())
    muster.usage[node] = after = before.highest(usage)
    muster.total = muster.total.beside(after.beyond(before))
    return muster.total


def cpu_limit(cluster: Cluster, job: Job) -> float:
    """Return what a run's nodes may use together. Each of them holds it only to the whole."""
    assert job.run is not None
    return inf if job.run.stop else whole_cpu_seconds(cluster.site, job) or inf


def stop_for_cpu_time(cluster: Cluster, job: Job) -> None:
    assert job.run is not None
    used, limit = int(job.run.usage.cpu_seconds) + 1, cpu_limit(cluster, job)
    detail = f"on its nodes together: cput {used} exceeded limit {limit}"
    control.halt(cluster, job, Cause.CPU_TIME, detail, None)


def on_ended(cluster: Cluster, node: str, job: Job, report: Ended) -> None:
    assert job.run is not None
    muster, outcome = cluster.muster(job), report.outcome
    is_own = not (job.run.stop and outcome.detail.startswith(job.run.stop.detail))
    if is_own and outcome.detail and outcome.cause is not Cause.WALLTIME:
        outcome = replace(outcome, detail=f"on {node}: {outcome.detail}")
    on_measured(cluster, node, job, report.usage)
    muster.busy.discard(node)
    muster.ends[node] = replace(report, outcome=outcome)
    has_cause = outcome.cause is not Cause.EXITED and outcome.cause not in DECLINED
    if node != muster.first and has_cause:
        _stop(cluster, job, node, outcome)


def lose(cluster: Cluster, node: str, job: Job, outcome: Outcome) -> None:
    """Go on without a node's word. Should it return, it is told to kill what is left."""
    assert job.run is not None
    if node in job.run.lost:
        return
    muster = cluster.muster(job)
    job = replace(job, run=replace(job.run, lost=(*job.run.lost, node)))
    lifecycle.update(cluster, job)
    _stop(cluster, job, node, outcome)
    muster.busy.discard(node)
    muster.ends.pop(node, None)


def advance(cluster: Cluster, job: Job) -> tuple[str, Ended] | None:
    """Send the orders that are due. Once the run is over, return its end and whose that is."""
    assert job.run is not None
    muster = cluster.muster(job)
    if not (job.run.stop or (muster.ends and muster.first not in muster.busy)):
        cluster.send_starts(job)
        return None
    if muster.busy:
        if not (muster.is_dismissed or job.run.stop):
            muster.is_dismissed = True
            cluster.tell_run(job, _dismissal(cluster, job))
        return None
    del cluster.conditions.musters[run_id(job)]
    node, end = _verdict(cluster, job, muster)
    for other in muster.ends.keys() - {node}:
        cluster.tell(other, Forget(end.run))
    usage = muster.total
    if muster.first in muster.ends:
        usage = replace(usage, wall_seconds=muster.ends[muster.first].usage.wall_seconds)
    return node, replace(end, usage=usage)


def _stop(cluster: Cluster, job: Job, node: str, outcome: Outcome) -> None:
    """End the whole job for what has become of one node, unless it is being ended already."""
    assert job.run is not None
    muster, cause = cluster.muster(job), outcome.cause
    script = muster.ends.get(muster.first) if node != muster.first else None
    if job.run.stop or (script and script.outcome.succeeded and cause in _LOSSES):
        return
    if cause in RERUN_AFTER and (job.spec.rerunnable or muster.first in muster.unsent):
        cause = Cause.RERUN
    control.halt(cluster, job, cause, outcome.detail, None)


def _verdict(cluster: Cluster, job: Job, muster: Muster) -> tuple[str, Ended]:
    assert job.run is not None
    stop, first, ends = job.run.stop, muster.first, muster.ends
    if end := ends.get(first):
        # A script may end for the loss of its tasks before the order to stop has reached it.
        if stop and end.outcome.cause is Cause.EXITED:
            end = replace(end, outcome=replace(end.outcome, cause=stop.cause, detail=stop.detail))
        return first, end
    if stop is None:
        return min(ends.items(), key=lambda item: item[1].outcome.cause not in DECLINED)
    has_not_run = stop.cause is Cause.RERUN and first in muster.unsent
    cause = Cause.POSTPONED if has_not_run else stop.cause
    return first, Ended(run_id(job), Outcome(cause, cluster.now, detail=stop.detail))


def _dismissal(cluster: Cluster, job: Job) -> Halt:
    return Halt(run_id(job), Stop(Cause.EXITED, "", control.kill_delay(cluster, job)))
