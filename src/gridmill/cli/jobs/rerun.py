"""`gridmill rerun`."""

from argparse import Namespace

from gridmill.cli.printing import tell
from gridmill.client import Client
from gridmill.model.errors import GridmillError
from gridmill.model.ids import is_jdl_id


def rerun(arguments: Namespace) -> int:
    if is_jdl_id(arguments.job):
        raise GridmillError("a JDL job cannot be rerun; submit it again, or give it a RetryCount")
    with Client() as client:
        job_id = client.rerun(arguments.job, only_failed=arguments.failed, hold=arguments.hold)
    if job_id:
        print(job_id)
    else:
        tell("nothing has failed, so nothing is rerun")
    return 0
