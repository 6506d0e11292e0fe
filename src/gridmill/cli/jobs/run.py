"""`gridmill run`: submit a script, show its output as it comes, and exit as it does."""

import os
import re
import time
from argparse import Namespace
from pathlib import Path

from msgspec.structs import replace

from gridmill.cli.admin import daemons
from gridmill.cli.admin.delegation import is_ours
from gridmill.cli.inputs import read_bounded
from gridmill.cli.jobs.tail import Tail
from gridmill.cli.printing import tell
from gridmill.cli.relay import INTERRUPTED_STATUS
from gridmill.client import Client
from gridmill.link.home import Home
from gridmill.link.results import JobInfo
from gridmill.model.errors import GridmillError
from gridmill.model.job import State
from gridmill.model.outcome import SIGNALLED
from gridmill.model.shell import shell_status

_PATIENCE_SECONDS = 0.1
_JDL = re.compile(rb'(?im)^[ \t\[]{0,80}(?:executable|type)[ \t]+=[ \t]*"')
"""No shell script has a blank before the sign in an assignment."""


def run(arguments: Namespace) -> int:
    script = read_bounded(arguments.file)
    home = Home.locate()
    if is_ours(home):
        daemons.start(home)
    with Client(on_notice=tell) as client:
        if _is_jdl(arguments.file, script):
            from gridmill.cli.jobs import runjdl

            if arguments.options:
                raise GridmillError("a JDL takes no options here; glite-wms-job-submit has some")
            return runjdl.run(client, Path(arguments.file))
        name = os.path.basename(arguments.file)
        job_id = client.submit(script, default_name=name, options=arguments.options)
        try:
            job = _follow(client, job_id)
        except (KeyboardInterrupt, BrokenPipeError):
            client.cancel(job_id)
            tell(f"job {job_id} has been cancelled")
            return INTERRUPTED_STATUS
    status = job.exit_status or 0
    if job.comment:
        tell(f"job {job_id}: {job.comment}")
    if status > SIGNALLED:
        return shell_status(SIGNALLED - status)
    return status if status >= 0 else 1


def _is_jdl(path: str, text: bytes) -> bool:
    return path.lower().endswith(".jdl") or (not text.startswith(b"#!") and bool(_JDL.search(text)))


def _follow(client: Client, job_id: str) -> JobInfo:
    told_of_wait, began = False, time.monotonic()
    for job, tasks in Tail().follow(client, job_id):
        if job.state is State.FINISHED:
            break
        if error := next((task.error for task in tasks if task.error), None):
            client.cancel(job_id)
            return replace(job, exit_status=1, comment=f"{error}; it has been deleted")
        is_late = time.monotonic() > began + _PATIENCE_SECONDS
        if job.state is not State.RUNNING and is_late and not told_of_wait:
            told_of_wait = True
            tell(f"job {job_id} waits: {client.why(job_id).summary} (Ctrl-C cancels it)")
    return job
