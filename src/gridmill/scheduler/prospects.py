"""Whether a line's first job waits only for its turn, and so is worth keeping anything for."""

from gridmill.model.job import Job
from gridmill.scheduler.backlog import Line
from gridmill.scheduler.placement import place
from gridmill.scheduler.state import Scheduler
from gridmill.scheduler.views import Empty

_WORK_OF_CHECK = 100


def gang_of(scheduler: Scheduler, line: Line) -> list[Job]:
    job = scheduler.jobs[line.first[-1]]
    return scheduler.jobs.gang_of(job) if line.shape.of_gang else [job]


def is_held_back(scheduler: Scheduler, line: Line) -> bool:
    """Tell whether its array is at its own limit, or its gang is partly in a stopped queue."""
    if not (line.of_array or line.shape.of_gang):
        return False
    gang = gang_of(scheduler, line)
    return scheduler.is_throttled(gang[0]) or (
        line.shape.of_gang and not scheduler.are_started(gang)
    )


def is_hopeless(scheduler: Scheduler, line: Line) -> bool:
    """Tell whether it would not fit the nodes in service even if they were empty."""
    shape, pool = line.shape, scheduler.pool
    if shape.hopeless_in == pool.generation:
        return True
    if shape.hopeful_in == pool.generation and not shape.of_gang:
        return False
    gang = gang_of(scheduler, line)
    demands = [scheduler.claim(job)._replace(closures=()).starting_at(0) for job in gang]
    if place(pool, Empty(pool), demands):
        shape.hopeful_in = pool.generation
        return False
    if not gang[1:]:  # A gang's members can be altered without its shape changing.
        pool.work += _WORK_OF_CHECK
        shape.hopeless_in = pool.generation
    return True
