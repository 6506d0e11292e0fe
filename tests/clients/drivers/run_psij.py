"""One job succeeds, one fails with its exit code, and one is cancelled while it runs."""

from common import FOREVER, HERE, VARIANT, eventually
from psij import Job, JobExecutor, JobSpec, JobState
from psij.executors.batch.pbs_base import PBSExecutorConfig

# The default is to ask every 30 s.
executor = JobExecutor.get_instance(VARIANT, config=PBSExecutorConfig(queue_polling_interval=1))


def submit(name, command):
    job = Job(JobSpec("/bin/sh", ["-c", command], name=name, stdout_path=HERE / name))
    executor.submit(job)
    return job


good, bad, long = submit("good", "echo 42"), submit("bad", "exit 3"), submit("long", FOREVER)
assert good.wait().state == JobState.COMPLETED, good.status
assert (HERE / "good").read_text() == "42\n"
assert (bad.wait().state, bad.status.exit_code) == (JobState.FAILED, 3), bad.status
eventually(lambda: long.status.state == JobState.ACTIVE)
long.cancel()
assert long.wait().state == JobState.CANCELED, long.status
