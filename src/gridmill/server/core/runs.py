"""Runs: starting them, and what their nodes report.

A run is committed before its start is sent, and a node's launcher takes each run at most once
and remembers it until told to forget. So whatever is lost in between can simply be said again.
"""

from msgspec.structs import replace

from gridmill.link.node import Ended, Forget, Halt, Hello, Measured, RunId, SetWalltime, Started
from gridmill.model.job import Job, State, Stop
from gridmill.model.outcome import Cause, Outcome, Usage
from gridmill.model.site import Declaration, Node
from gridmill.server.core import lifecycle
from gridmill.server.core.cluster import Cluster, run_id

REST_SECONDS = 2.0
"""How long a node that could not start a run is left alone."""


def on_hello(cluster: Cluster, hello: Hello) -> None:
    node = _described(cluster.site.nodes.get(hello.name), hello)
    if node != cluster.site.nodes.get(hello.name):
        cluster.configure(replace(cluster.site, nodes={**cluster.site.nodes, node.name: node}))
    cluster.scheduler.pool.set_condition(node.name, connected=True)
    load = cluster.loads[node.name]
    on_node = set(hello.runs)
    for run in hello.runs:
        if _current(cluster, node.name, run) is None:
            stop = Stop(Cause.CANCELLED, "the server does not know this run", 0)
            cluster.tell(node.name, Halt(run, stop))
    for job in [cluster.jobs[key] for key in load.shares]:
        assert job.run is not None
        if job.run.shares[0].node == node.name:
            _repeat_orders(cluster, node.name, job, taken=run_id(job) in on_node)


def _described(known: Node | None, hello: Hello) -> Node:
    """What a manager has set stands, until the agent is told something other than before."""
    declared = hello.declared
    node = known or Node(name=hello.name)
    before = node.declared or Declaration(0)
    node = replace(node, memory_bytes=hello.memory_bytes, declared=declared)
    if declared != before and not (declared.detected and "np" in node.explicit):
        node = replace(node, slots=declared.slots)
    if declared.gpus != before.gpus:
        node = replace(node, gpus=declared.gpus)
    if declared.properties != before.properties:
        node = replace(node, properties=declared.properties)
    return node


def _repeat_orders(cluster: Cluster, node: str, job: Job, *, taken: bool) -> None:
    assert job.run is not None
    run, stop = run_id(job), job.run.stop
    if taken:
        cluster.tell(node, SetWalltime(run, job.request.walltime_seconds))
        if stop:
            cluster.tell(node, Halt(run, stop))
    elif stop:
        _conclude(cluster, job, Outcome(Cause.NOT_STARTED, cluster.now))
    else:
        cluster.tell(node, job)


def on_disconnect(cluster: Cluster, node: str) -> None:
    """Its jobs stay as they are: they are most likely still running."""
    if node in cluster.loads:
        cluster.scheduler.pool.set_condition(node, connected=False)


def on_started(cluster: Cluster, node: str, report: Started) -> None:
    if (job := _current(cluster, node, report.run)) and job.run:
        outputs = report.outputs or job.run.outputs
        cluster.observe(replace(job, run=replace(job.run, session=report.pid, outputs=outputs)))


def on_measured(cluster: Cluster, node: str, report: Measured) -> None:
    if (job := _current(cluster, node, report.run)) and job.run:
        usage = _highest(job.run.usage, report.usage)
        cluster.observe(replace(job, run=replace(job.run, usage=usage)))


def on_ended(cluster: Cluster, node: str, report: Ended) -> None:
    cluster.tell(node, Forget(report.run))
    job = _current(cluster, node, report.run)
    if job is None or job.run is None:
        return
    run = replace(
        job.run,
        session=report.pid or job.run.session,
        outputs=report.outputs or job.run.outputs,
        usage=_highest(job.run.usage, report.usage),
    )
    if report.outcome.cause is Cause.NOT_STARTED:
        cluster.scheduler.pool.set_condition(node, connected=True, trouble=report.outcome.detail)
        cluster.resting[node] = cluster.now + REST_SECONDS
    _conclude(cluster, replace(job, run=run), report.outcome)


def _conclude(cluster: Cluster, job: Job, outcome: Outcome) -> None:
    """Decide whether the end of a run is the end of its job."""
    assert job.run is not None
    stop, cause = job.run.stop, outcome.cause
    ran = cause is not Cause.NOT_STARTED
    if stop and stop.cause is Cause.CANCELLED:
        # A script that ended by itself before the order reached it keeps its own outcome.
        if cause is not Cause.EXITED:
            outcome = replace(outcome, cause=stop.cause, detail=stop.detail)
        lifecycle.finish(cluster, job, outcome)
    elif stop or not ran or (cause is Cause.REBOOT and job.spec.rerunnable):
        lifecycle.requeue(cluster, job, stop.detail if stop else outcome.detail, ran=ran)
    else:
        lifecycle.finish(cluster, job, outcome)


def _current(cluster: Cluster, node: str, run: RunId) -> Job | None:
    """Return the job if this is its present run, and this node's: nodes report only on theirs."""
    job = cluster.jobs.get(run.job)
    if job and job.state is State.RUNNING and job.attempt == run.attempt:
        assert job.run is not None
        return job if job.run.shares[0].node == node else None
    return None


def _highest(one: Usage, other: Usage) -> Usage:
    return Usage(
        max(one.wall_seconds, other.wall_seconds),
        max(one.cpu_seconds, other.cpu_seconds),
        max(one.peak_memory_bytes, other.peak_memory_bytes),
    )
