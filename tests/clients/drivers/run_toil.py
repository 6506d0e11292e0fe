"""A workflow gives its result, one with a failing job fails, and an issued job can be killed."""

import os

from common import FOREVER, HERE, VARIANT, eventually
from toil.common import Config, Toil
from toil.exceptions import FailedJobsException
from toil.job import Job, JobDescription

NEEDS = {"memory": "1G", "cores": 1, "disk": "1M"}


def job_id():
    return os.environ.get("PBS_JOBID") or os.environ["JOB_ID"]


def fail():
    raise ValueError("as intended")


def options_for(store):
    arguments = [str(HERE / store), f"--batchSystem={VARIANT}", f"--workDir={HERE}"]
    # Only the waiting is shortened.
    return Job.Runner.getDefaultArgumentParser().parse_args(
        [*arguments, "--statePollingWait=1", "--retryCount=0"]
    )


def run(function):
    with Toil(options_for(function.__name__)) as toil:
        return toil.start(Job.wrapFn(function, **NEEDS))


def kill():
    config = Config()
    config.setOptions(options_for("killed"))
    config.workflowID = "killed"
    system = Toil.createBatchSystem(config)
    try:
        job = JobDescription(NEEDS, "long")
        job.assignConfig(config)
        issued = system.issueBatchJob(FOREVER, job)
        eventually(lambda: issued in system.getRunningBatchJobIDs())
        system.killBatchJobs([issued])
        assert not system.getIssuedBatchJobIDs()
    finally:
        system.shutdown()


if __name__ == "__main__":
    assert run(job_id).partition(".")[0] == "1"
    try:
        run(fail)
    except FailedJobsException as error:
        assert "as intended" in str(error), error  # noqa: PT017
    else:
        raise AssertionError("the failure went unnoticed")
    kill()
