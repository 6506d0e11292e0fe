"""Keeping the server's own waits as long as they were meant to be, when its clock is set.

Times that people have named, such as a reservation's or that of `qsub -a`, go by the clock.
"""

from msgspec.structs import replace

from gridmill.server.core import health, lifecycle
from gridmill.server.core.cluster import Cluster


def on_step(cluster: Cluster, seconds: float) -> None:
    """The clock has been set forwards by so much; if negative, back."""
    conditions = cluster.conditions
    for times in (conditions.resting, conditions.silent):
        times.update({node: time + seconds for node, time in times.items() if time})
    if conditions.serving_since:
        conditions.serving_since += seconds
    if cluster.routing_due is not None:
        cluster.routing_due += seconds
    if seconds < 0:
        release_put_off(cluster)


def release_put_off(cluster: Cluster) -> None:
    """Free the jobs that were put off at a time which, by the clock, is yet to come."""
    for _, key in list(cluster.start_times):
        job = cluster.jobs.get(key)
        if job and job.changed_at > cluster.now and health.is_put_off(job):
            lifecycle.wait(cluster, replace(job, spec=replace(job.spec, start_after=0.0)))
