"""Which of an array's tasks have failed. The array itself keeps only their number."""

from gridmill.model.job import Job
from gridmill.server.session import Session


async def failed_indices(session: Session, job: Job, most: int | None = None) -> list[int]:
    """Return them in order, deleted tasks too, and read no further than it takes to find `most`."""
    if not (job.array and job.array.failed):
        return []
    wanted = job.array.failed if most is None else min(most, job.array.failed)
    with_history = job.array.indices.difference(job.array.pending)
    found: list[int] = []
    async for piece in session.expanded([job], tasks=True, only=with_history):
        found += [task.key.task for task in piece if task.outcome and not task.outcome.succeeded]
        if len(found) >= wanted:
            break
    return found[:wanted]
