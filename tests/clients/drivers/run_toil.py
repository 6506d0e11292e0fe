"""A workflow gives its result, a failing job is retried and reported, and a job is killed."""

import os
from pathlib import Path

from common import FOREVER, HERE, VARIANT, eventually
from toil.common import Config, Toil
from toil.exceptions import FailedJobsException
from toil.job import Job, JobDescription


def job_id():
    return os.environ.get("PBS_JOBID") or os.environ["JOB_ID"]


def fail():
    with (Path.home() / "attempts").open("a") as attempts:
        print(job_id(), file=attempts)
    raise ValueError("as intended")


def options_for(store):
    arguments = [str(HERE / store), f"--batchSystem={VARIANT}"]
    return Job.Runner.getDefaultArgumentParser().parse_args(arguments)


def run(function):
    with Toil(options_for(function.__name__)) as toil:
        return toil.start(Job.wrapFn(function))


def kill():
    config = Config()
    config.setOptions(options_for("killed"))
    config.workflowID = "killed"
    system = Toil.createBatchSystem(config)
    try:
        job = JobDescription({}, "long")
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
    assert len(set((HERE / "attempts").read_text().split())) > 1
    kill()
