"""JDL jobs on real installations."""

from pathlib import Path
from tempfile import mkdtemp

from harness.ports import free_port
from harness.waiting import eventually


def shell(command, more=""):
    """Return a JDL whose streams come back as `out`. The command may hold no single quote."""
    command = command.replace("\\", "\\\\").replace('"', '\\"')
    return f"""Executable = "/bin/sh"; Arguments = "-c '{command}'";
        StdOutput = "out"; StdError = "out"; OutputSandbox = "out"; {more}"""


def written(cluster, text, name="job.jdl"):
    path = cluster.work / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def submit(cluster, text, *arguments, **options):
    path = written(cluster, text)
    return cluster.ok("glite-wms-job-submit", "--nomsg", *arguments, path, **options).strip()


def ended(cluster, job_id):
    return cluster.client.grid.wait(job_id, timeout=60)


def outputs(cluster, job_id):
    """Return the text of each file that a job brings back, by its path in the job's folder."""
    ended(cluster, job_id)
    folder = Path(mkdtemp(dir=cluster.root))
    files = cluster.client.grid.output(job_id, folder)
    return {str(file.relative_to(folder)): file.read_text() for file in files}


def until_state(cluster, job_id, state):
    return eventually(lambda: (job := cluster.client.grid.job(job_id)).state == state and job)


def add_queue(cluster, name, settings=""):
    usual = "queue_type = execution, enabled = true, started = true"
    cluster.qmgr(f"create queue {name} {usual}{', ' * bool(settings)}{settings}")


def paired(hub, far, name, user, account, slots=2, prefix=()):
    """Start `far` as a site at which a user of the hub runs under an account."""
    address = f"127.0.0.1:{free_port()}"
    far.ok("gridmill", "up", "--slots", slots, "--listen", address)
    far.qmgr(f"set server login_shell = false, ce_prefix = {name}:2119/jobmanager-gridmill-")
    token = far.client.invite_broker("hub")
    far.client.map_user("hub", user, account)  # Now, so that the first offer tells of it.
    hub.ok(
        "gridmill", "sites", "pair", name, address, "--token-file", "-", stdin=token, prefix=prefix
    )
    eventually(lambda: name in dict(hub.client.grid.publication().texts))
    return far
