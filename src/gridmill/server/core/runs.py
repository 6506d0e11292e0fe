"""Runs: starting them, and what their nodes report.

A run is committed before its start is sent, and a node's launcher takes each run at most once
and remembers it until told to forget. So whatever is lost in between can simply be said again.
"""

from msgspec.structs import replace

from gridmill.link.node import (
    Ended,
    Forget,
    Halt,
    Hello,
    Measured,
    RunId,
    StartClock,
    Started,
    Suspend,
)
from gridmill.model import limits
from gridmill.model.job import Job, State, Stop
from gridmill.model.outcome import DECLINED, Cause, Outcome
from gridmill.model.site import Declaration, Node
from gridmill.model.text import printable
from gridmill.server.core import health, lifecycle, sisters
from gridmill.server.core.cluster import Cluster, run_id, walltime_order

_STALE = Stop(Cause.CANCELLED, "the server has given this run up", 0)
_FAILED_STARTS = (Cause.NO_OUTPUT, Cause.LAUNCH_FAILED)
_RERUN_STATUS = 99
_ERROR_STATUS = 100


def on_hello(cluster: Cluster, hello: Hello) -> None:
    known = cluster.site.nodes.get(hello.name)
    node = _described(known, hello)
    if node != known:
        cluster.configure(replace(cluster.site, nodes={**cluster.site.nodes, node.name: node}))
    stale = {run for run in hello.runs if current(cluster, node.name, run) is None}
    cluster.conditions.of[node.name].stale = stale
    cluster.conditions.silent.pop(node.name, None)
    health.on_arrival(cluster, node.name, hello.containment)
    for run in stale:
        cluster.tell(node.name, Halt(run, _STALE))
    on_node, is_new_boot = set(hello.runs), bool(known and known.boot_id not in ("", hello.boot_id))
    for job in cluster.runs_on(node.name):
        if current(cluster, node.name, run_id(job)) is None:
            continue
        if run_id(job) in on_node:
            _repeat_orders(cluster, node.name, job)
        else:
            _on_missing(cluster, node.name, job, is_new_boot=is_new_boot)


def _described(known: Node | None, hello: Hello) -> Node:
    """What a manager has set stands, until the agent is told something other than before."""
    declared = hello.declared
    node = known or Node(name=hello.name)
    before, is_news = node.declared or Declaration(0), declared != node.declared
    node = replace(node, memory_bytes=hello.memory_bytes, declared=declared, boot_id=hello.boot_id)
    if "np" not in node.explicit or (is_news and not declared.detected):
        node = replace(node, slots=declared.slots)
    if declared.gpus != before.gpus:
        node = replace(node, gpus=declared.gpus)
    elif declared.found_gpus != before.found_gpus and "gpus" not in node.explicit:
        node = replace(node, gpus=len(declared.found_gpus))
    if declared.properties != before.properties:
        node = replace(node, properties=declared.properties)
    return node


def _repeat_orders(cluster: Cluster, node: str, job: Job) -> None:
    assert job.run is not None
    cluster.tell(node, walltime_order(job))
    cluster.tell(node, Suspend(run_id(job), job.is_suspended))
    if job.run.stop:
        cluster.tell(node, Halt(run_id(job), job.run.stop))
    elif job.run.spans_nodes:
        sisters.on_present(cluster, node, job)


def _on_missing(cluster: Cluster, node: str, job: Job, *, is_new_boot: bool) -> None:
    """The start was lost on its way, and is sent again; unless either side may have forgotten."""
    run, now = job.run, cluster.now
    assert run is not None
    if run.ending:
        conclude(cluster, job, run.ending)
    elif run.started_at < cluster.site.restored_at:
        detail = "it ended after the backup from which the server was restored"
        lose(cluster, node, job, Outcome(Cause.UNKNOWN, now, detail=detail))
    elif is_new_boot:
        detail = f"its node {node} was rebooted" if run.spans_nodes else "its node was rebooted"
        lose(cluster, node, job, Outcome(Cause.REBOOT, now, detail=detail))
    elif run.spans_nodes:
        sisters.on_missing(cluster, node, job)
        _advance(cluster, job)
    elif run.stop:
        conclude(cluster, job, Outcome(Cause.NOT_STARTED, now))
    else:
        cluster.tell(node, job)


def lose(cluster: Cluster, node: str, job: Job, outcome: Outcome) -> None:
    """End a run of which this node will tell nothing more."""
    assert job.run is not None
    if job.run.spans_nodes:
        sisters.lose(cluster, node, job, outcome)
        _advance(cluster, job)
    else:
        conclude(cluster, job, outcome)


def _advance(cluster: Cluster, spanning: Job) -> None:
    job = cluster.jobs[spanning.key]
    if over := sisters.advance(cluster, job):
        node, report = over
        _on_over(cluster, node, job, report)


def on_disconnect(cluster: Cluster, node: str) -> None:
    """Its jobs stay as they are: they are most likely still running."""
    health.refresh(cluster, node, connected=False)
    if cluster.runs_on(node):
        cluster.conditions.silent.setdefault(node, cluster.now)


def on_started(cluster: Cluster, node: str, report: Started) -> None:
    job = current(cluster, node, report.run)
    if job is None or job.run is None:
        return
    health.on_launched(cluster, node, job)
    if node != job.run.shares[0].node:
        sisters.on_ready(cluster, node, job)
        _advance(cluster, job)
    else:
        outputs = report.outputs or job.run.outputs
        starts = report.output_starts or job.run.output_starts
        run = replace(job.run, session=report.pid, outputs=outputs, output_starts=starts)
        cluster.observe(replace(job, run=run))
        if run.spans_nodes:
            cluster.tell_run(job, StartClock(report.run))


def on_measured(cluster: Cluster, node: str, report: Measured) -> bool:
    """Return whether its nodes together have used more CPU time than the job may."""
    job, usage = current(cluster, node, report.run), report.usage
    if job is None or job.run is None:
        return False
    if job.run.spans_nodes:
        usage = sisters.on_measured(cluster, node, job, usage)
    cluster.observe(replace(job, run=replace(job.run, usage=job.run.usage.highest(usage))))
    return job.run.spans_nodes and usage.cpu_seconds > sisters.cpu_limit(cluster, job)


def on_ended(cluster: Cluster, node: str, report: Ended) -> None:
    job = current(cluster, node, report.run)
    if job is None or job.run is None:
        cluster.tell(node, Forget(report.run))
        cluster.conditions.of[node].stale.discard(report.run)
        health.refresh(cluster, node)
        return
    outcome = job.run.ending or _believable(report.outcome, job.run.started_at, cluster.now)
    if outcome is not report.outcome:
        report = replace(report, outcome=outcome)
    if job.run.spans_nodes:
        sisters.on_ended(cluster, node, job, report)
        _advance(cluster, job)
    else:
        _on_over(cluster, node, job, report)


def _on_over(cluster: Cluster, node: str, job: Job, report: Ended) -> None:
    """No process of the run is left anywhere."""
    assert job.run is not None
    if report.undelivered is None:
        cluster.tell(node, Forget(report.run))
    run = replace(
        job.run,
        session=report.pid or job.run.session,
        outputs=report.outputs or job.run.outputs,
        output_starts=report.output_starts or job.run.output_starts,
        usage=job.run.usage.highest(report.usage),
    )
    outcome = report.outcome
    if run.is_paused or run.paused_seconds:
        seconds = min(run.usage.wall_seconds, run.wall_seconds(outcome.ended_at))
        run = replace(run, usage=replace(run.usage, wall_seconds=seconds))
    if report.pid and not run.ending:
        health.on_launched(cluster, node, job)
    if report.undelivered is not None:
        run = replace(run, ending=outcome, undelivered=_brief(report.undelivered))
        if run != job.run:
            lifecycle.update(cluster, replace(job, run=run))
        return
    job = replace(job, run=run)
    if outcome.cause in DECLINED:
        if outcome.cause is Cause.POSTPONED or health.takes_blame(cluster, node, job, outcome):
            job = health.put_off(cluster, job, outcome.cause)
        else:
            outcome = replace(outcome, cause=Cause.LAUNCH_FAILED)
    conclude(cluster, job, outcome)


def conclude(cluster: Cluster, job: Job, outcome: Outcome) -> None:
    """Decide whether the end of a run is the end of its job."""
    assert job.run is not None
    stop, cause = job.run.stop, outcome.cause
    ran = cause not in DECLINED
    if job.run.ending:
        job = replace(job, run=replace(job.run, ending=None, undelivered=""))
    if stop and stop.cause is not Cause.RERUN:
        # A script that ended by itself before the order reached it keeps its own outcome.
        if cause is not Cause.EXITED:
            more = outcome.detail.removeprefix(stop.detail).removeprefix("; ") * ran
            outcome = replace(outcome, cause=stop.cause, detail=stop.detail).with_remark(more)
        lifecycle.finish(cluster, job, outcome)
    elif job.spec.interactive and ran:
        lifecycle.finish(cluster, job, outcome)
    elif stop or not ran or (cause in sisters.RERUN_AFTER and job.spec.rerunnable):
        lifecycle.requeue(cluster, job, stop.detail if stop else outcome.detail, ran=ran)
    elif job.spec.has_error_state:
        _conclude_or_keep(cluster, job, outcome)
    else:
        lifecycle.finish(cluster, job, outcome)


def _conclude_or_keep(cluster: Cluster, job: Job, outcome: Outcome) -> None:
    status = outcome.returncode if outcome.cause is Cause.EXITED else None
    reason = outcome.detail if status is None else f"its script exited with status {status}"
    if status == _RERUN_STATUS:
        lifecycle.requeue(cluster, job, reason, ran=True)
    elif status == _ERROR_STATUS or outcome.cause in _FAILED_STARTS:
        # A manager's own hold must not become one that the owner can clear.
        kept = job if "s" in job.holds else replace(job, holds=job.holds + "s", error=reason)
        lifecycle.requeue(cluster, kept, reason, ran=status is not None)
    else:
        lifecycle.finish(cluster, job, outcome)


def _believable(outcome: Outcome, started_at: float, now: float) -> Outcome:
    """Another host's clock may be wrong, and its words are not to be printed as they come."""
    if started_at <= outcome.ended_at <= now and not outcome.detail:
        return outcome
    ended_at = outcome.ended_at if started_at <= outcome.ended_at <= now else now
    return replace(outcome, ended_at=ended_at, detail=_brief(outcome.detail))


def _brief(text: str) -> str:
    return printable(text[: 2 * limits.PATH_BYTES])


def current(cluster: Cluster, node: str, run: RunId) -> Job | None:
    """Return the job if this is its present run, and this node's: nodes report only on theirs."""
    job = cluster.jobs.get(run.job)
    if job and job.state is State.RUNNING and job.attempt == run.attempt and not job.handover:
        assert job.run is not None
        if job.run.spans_nodes:
            return job if node in cluster.muster(job).nodes and node not in job.run.lost else None
        return job if job.run.shares[0].node == node else None
    return None
