"""A `qsub` that waits for its job: Grid Engine's `-sync y` and PBS Pro's `-W block=true`.

Such a `qsub` ends with `Invocation.follow`, upon which its relay makes this request. It names
only the job, so it can be repeated after any restart of the server, however much later.
"""

from collections.abc import Awaitable, Callable

from gridmill.link import dial
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.server.invocation import Invocation
from gridmill.server.operations import jobs

Ending = Callable[[Invocation, Job], Awaitable[int]]
"""Prints how a job has ended, and returns the exit status of the `qsub` that waited for it."""


class Follower:
    def __init__(self, **endings: Ending) -> None:
        self._endings = endings

    async def __call__(self, invocation: Invocation) -> int:
        session, (job_id, *news) = invocation.session, invocation.arguments or [""]
        invocation.name = "qsub"
        if news == [dial.INTERRUPTED.decode()]:
            failures = await jobs.cancel(session, [job_id], finished_ok=True)
            said = f"not been deleted: {failures[0].detail}" if failures else "been deleted"
            invocation.warn(f"interrupted; job {job_id} has {said}")
            return 1
        job = session.job(job_id)
        ending = self._endings.get(job.spec.dialect)
        if ending is None:
            raise RefusedError(Fault.USAGE, f"no qsub waits for a job of {job.spec.dialect}")
        await invocation.while_connected(session.wait([job.key]))
        return await ending(invocation, session.job(job_id))
