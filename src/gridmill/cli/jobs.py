"""`gridmill logs` and `gridmill rerun`."""

import os
import sys
from argparse import Namespace

from gridmill.cli.tail import Tail
from gridmill.client import Client
from gridmill.link.api import JobInfo
from gridmill.link.outputs import Excerpt, uid_of
from gridmill.model.errors import GridmillError
from gridmill.model.job import WAITING


def logs(arguments: Namespace) -> int:
    with Client() as client:
        job = client.job(_id_at_this_site(client, arguments.job))
        ends = _show(client, job, arguments.bytes, follows=arguments.follow)
    if "://" in arguments.job and arguments.follow:  # Its files have gone to the broker.
        _tell(f"it has ended; for all of its output, run: glite-wms-job-output {arguments.job}")
        return 0
    faults = [each for each in ends if each.trouble and not each.is_pending]
    if faults:
        others = f" (and {len(faults) - 1:,} more)" * (len(faults) > 1)
        _tell(f"job {job.id}: {faults[0].trouble}{others}")
    elif all(each.is_pending for each in ends):
        _tell(f"job {job.id}: {ends[0].trouble}")
    return int(bool(faults))


def _show(client: Client, job: JobInfo, last_bytes: int | None, *, follows: bool) -> list[Excerpt]:
    """Return why each file has no more to show, or else why there is none."""
    is_own = uid_of(job.owner) == os.geteuid()
    may_read = is_own or client.story(job.id).may_control
    tail, has_told_of_wait = Tail(last_bytes=last_bytes, escapes=not is_own), False
    for job_now, _ in tail.follow(client, job.id):
        if not (follows and may_read):
            break
        if job_now.state in WAITING and not (has_told_of_wait or tail.ends):
            has_told_of_wait = True
            _tell(f"job {job.id} waits: {client.why(job.id).summary}")
    return list(tail.ends.values()) or [client.output(client.jobs([job.id], tasks=True)[0])]


def _id_at_this_site(client: Client, job_id: str) -> str:
    if "://" not in job_id:
        return job_id
    job = client.grid.job(job_id)
    if job.site or job.has_ended or not job.id_at_site:
        raise GridmillError(
            "a JDL job's output can be seen only while it runs at this site; once it has ended, "
            f"fetch it with: glite-wms-job-output {job.id}"
        )
    return job.id_at_site


def rerun(arguments: Namespace) -> int:
    if "://" in arguments.job:
        raise GridmillError("a JDL job cannot be rerun; submit it again, or give it a RetryCount")
    with Client() as client:
        job_id = client.rerun(arguments.job, only_failed=arguments.failed, hold=arguments.hold)
    if job_id:
        print(job_id)
    else:
        _tell("nothing has failed, so nothing is rerun")
    return 0


def _tell(message: str) -> None:
    print(f"gridmill: {message}", file=sys.stderr)
