"""The short forms of explanations, in listings: a running job's, and which jobs share one."""

from collections.abc import Hashable, Iterator
from itertools import groupby
from operator import attrgetter

from gridmill.model.ids import WHOLE
from gridmill.model.job import NO_DEPENDS, Job
from gridmill.server.core import delegation
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.wording import some_of

_FIELDS = (
    *("state", "holds", "error", "owner", "resources", "handover"),
    *("spec.queue", "spec.account", "spec.start_after"),
)
_CIRCUMSTANCES = attrgetter(*_FIELDS)
_CIRCUMSTANCES_AND_PECULIARITIES = attrgetter(
    *_FIELDS, "run", "outcome", "array", "key.task", "depends"
)


def comment_likeness(job: Job) -> Hashable:
    """Waiting jobs that share this wait for the same reason."""
    key, depends = job.key, job.depends
    own: Hashable = key.number if job.array or key.task != WHOLE else 0
    if depends != NO_DEPENDS:
        own = key if own or depends.gang_size or depends.gang_leader else depends
    return _CIRCUMSTANCES(job), own


def with_one_comment(jobs: list[Job]) -> Iterator[list[Job]]:
    """Yield the jobs in runs that share a comment. This is quicker than hashing each likeness."""
    for _, group in groupby(jobs, _CIRCUMSTANCES_AND_PECULIARITIES):
        first, *_ = alike = list(group)
        if first.run or first.array or first.is_task or first.depends != NO_DEPENDS:
            yield from ([job] for job in alike)
        else:
            yield alike


def run_comment(cluster: Cluster, job: Job) -> str:
    """Return what is unusual about a running job, if anything."""
    assert job.run is not None
    run = job.run
    if job.handover:
        return delegation.run_comment(cluster, job)
    silent = [
        share.node
        for share in run.shares[: 1 if run.ending else None]
        if (load := cluster.loads.get(share.node)) and not load.connected
    ]
    if silent:
        state = "its output is still there" if run.ending else "the job may still be running"
        return f"out of touch with {some_of(silent, len(silent))}; {state}"
    if run.undelivered:
        return f"its output is kept on {run.shares[0].node}: {run.undelivered}"
    return "its output is on its way" if run.ending else ""
