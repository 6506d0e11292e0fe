"""Suspending runs and resuming them. A suspended run keeps all that it holds on its nodes.

Only an operator's suspension stops the walltime: otherwise a job could keep its nodes for ever.
"""

from msgspec.structs import replace

from gridmill.link.node import Suspend
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job, Run, Suspension
from gridmill.server.core import control, lifecycle
from gridmill.server.core.cluster import Cluster, run_id, walltime_order


def suspend(cluster: Cluster, job: Job, by: str, *, as_operator: bool) -> None:
    """An operator's suspension takes the place of the owner's."""
    for member, run in _runs(cluster, job):
        if not run.is_paused and (as_operator or not run.suspension):
            suspended = replace(run, suspension=Suspension(cluster.now, as_operator))
            _change(cluster, replace(member, run=suspended), f"suspended by {by}")


def resume(cluster: Cluster, job: Job, by: str, *, as_operator: bool) -> None:
    runs = _runs(cluster, job)
    if not as_operator and any(run.is_paused for _, run in runs):
        raise RefusedError(Fault.UNAUTHORIZED, "an operator has suspended it")
    for member, run in runs:
        if run.suspension:
            pause_seconds = max(0, cluster.now - run.suspension.since) * run.is_paused
            paused_seconds = run.paused_seconds + pause_seconds
            resumed = replace(run, suspension=None, paused_seconds=paused_seconds)
            _change(cluster, replace(member, run=resumed), f"resumed by {by}")


def _runs(cluster: Cluster, job: Job) -> list[tuple[Job, Run]]:
    members = control.running_members(cluster, job)
    if any(member.handover for member in members):
        raise RefusedError(Fault.WRONG_STATE, "only its queue's engine can suspend or resume it")
    runs = [(each, each.run) for each in members if each.run and not each.run.stop]
    if not runs:
        raise RefusedError(Fault.WRONG_STATE, "invalid state for job - EXITING")
    return runs


def _change(cluster: Cluster, job: Job, note: str) -> None:
    lifecycle.update(cluster, lifecycle.noted(cluster, job, note))
    cluster.tell_run(job, walltime_order(job))
    cluster.tell_run(job, Suspend(run_id(job), job.is_suspended))
