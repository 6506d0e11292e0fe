"""One job succeeds, one fails with its exit code, and one is cancelled while it runs."""

from common import FOREVER, HERE, VARIANT, eventually
from psij import Job, JobExecutor, JobSpec, JobState

executor = JobExecutor.get_instance(VARIANT)


def submit(name, command):
    job = Job(JobSpec("/bin/sh", ["-c", command], name=name, stdout_path=HERE / name))
    executor.submit(job)
    return job


good, bad = submit("good", "echo 42"), submit("bad", "exit 3")
long = submit("long", f"echo started; {FOREVER}")
# It asks only every 30 s, so one answer is to tell of all three.
eventually(lambda: (HERE / "long").exists() and (HERE / "long").read_text())
long.cancel()
assert good.wait().state == JobState.COMPLETED, good.status
assert (HERE / "good").read_text() == "42\n"
assert (bad.wait().state, bad.status.exit_code) == (JobState.FAILED, 3), bad.status
assert long.wait().state == JobState.CANCELED, long.status
