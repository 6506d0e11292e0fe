"""`gridmill logs`."""

import os
from argparse import Namespace

from gridmill.cli.jobs.tail import Tail
from gridmill.cli.printing import tell
from gridmill.client import Client
from gridmill.link.outputs import Excerpt, uid_of
from gridmill.link.results import JobInfo
from gridmill.model.errors import GridmillError
from gridmill.model.ids import is_jdl_id
from gridmill.model.job import WAITING


def logs(arguments: Namespace) -> int:
    with Client() as client:
        job = client.job(_id_at_this_site(client, arguments.job))
        if job.is_interactive:
            raise GridmillError(f"job {job.id}: {client.output(job).trouble}")
        if not client.story(job.id).may_control:
            raise GridmillError(f"job {job.id}: it has no output that you may see")
        ends = _show(client, job, arguments.bytes, follows=arguments.follow)
    if is_jdl_id(arguments.job) and arguments.follow:  # Its files have gone to the broker.
        tell(f"it has ended; for all of its output, run: glite-wms-job-output {arguments.job}")
        return 0
    faults = [each for each in ends if each.trouble and not each.is_harmless]
    if faults:
        others = f" (and {len(faults) - 1:,} more)" * (len(faults) > 1)
        tell(f"job {job.id}: {faults[0].trouble}{others}")
    elif all(each.is_harmless for each in ends):
        tell(f"job {job.id}: {ends[0].trouble}")
    return int(bool(faults))


def _show(client: Client, job: JobInfo, last_bytes: int | None, *, follows: bool) -> list[Excerpt]:
    """Return why each file has no more to show, or else why there is none."""
    tail = Tail(last_bytes=last_bytes, escapes=uid_of(job.owner) != os.geteuid())
    first_task, has_told_of_wait = job, False
    for job_now, tasks in tail.follow(client, job.id):
        first_task = tasks[0]
        if not follows:
            break
        if job_now.state in WAITING and not (has_told_of_wait or tail.ends):
            has_told_of_wait = True
            tell(f"job {job.id} waits: {client.why(job.id).summary}")
    return list(tail.ends.values()) or [client.output(first_task)]


def _id_at_this_site(client: Client, job_id: str) -> str:
    if not is_jdl_id(job_id):
        return job_id
    job = client.grid.job(job_id)
    if job.site or job.has_ended or not job.id_at_site:
        raise GridmillError(
            "a JDL job's output can be seen only while it runs at this site; once it has ended, "
            f"fetch it with: glite-wms-job-output {job.id}"
        )
    return job.id_at_site
