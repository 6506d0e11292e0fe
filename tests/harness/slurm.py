"""Real Slurm, from `benchmarks/peers`, and an installation that has a queue on it."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from harness.cluster import Cluster
from harness.waiting import eventually

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "peers" / "slurm"
SLOTS = 8
"""Of `localhost`, the one node of the default partition, `batch`."""
_CONFIGURATION = """\
NodeName=n1 NodeAddr=localhost Port=7001 CPUs=2 RealMemory=1000 Features=fast
NodeName=n2 NodeAddr=localhost Port=7002 CPUs=2 RealMemory=1000
PartitionName=pair Nodes=n1,n2 MaxTime=60 State=UP
PartitionName=closed Nodes=n1 AllowGroups=root State=UP"""


def is_installed():
    return Path("/usr/sbin/slurmctld").exists()


class Slurm:
    """It has no accounting database, and a network of its own."""

    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="gm-slurm-", dir="/var/tmp"))
        self.root.chmod(0o755)
        self.configuration = self.root / "slurm.conf"

    def up(self):
        settings = {
            "PEER_SLOTS": str(SLOTS),
            "PEER_SLURM_EXTRA": _CONFIGURATION,
            "PEER_SLURM_TIMEOUT": "5",
        }
        subprocess.run([SCRIPT, "start", self.root], env=os.environ | settings, check=True)
        return self

    def close(self):
        subprocess.run([SCRIPT, "stop", self.root], check=True, timeout=60)
        shutil.rmtree(self.root)

    @property
    def in_its_network(self):
        return ("nsenter", "--net", "--target", (self.root / "init.pid").read_text().split()[0])

    def ok(self, *command):
        """Run one of its commands as root."""
        environment = {"PATH": os.defpath, "SLURM_CONF": str(self.configuration)}
        return subprocess.check_output([*self.in_its_network, *command], env=environment, text=True)

    def jobs(self, form="%i"):
        """Return those that wait or run."""
        return self.ok("squeue", "--noheader", "--array", f"--format={form}").splitlines()

    def set_partition(self, state):
        self.ok("scontrol", "update", "PartitionName=batch", f"State={state}")

    def reset(self):
        if left := self.jobs():
            self.ok("scancel", "--quiet", *left)
        self.set_partition("UP")
        eventually(lambda: not self.jobs())

    @contextmanager
    def stopped(self, *, forgetting=False):
        """Stop its controller for a while. If `forgetting`, it comes back knowing of no job."""
        inside = [SCRIPT, "admin", self.root]
        pid = (self.root / "slurmctld.pid").read_text().strip()
        subprocess.run([*inside, "kill", pid], check=True)
        eventually(lambda: subprocess.call([*inside, "test", "-e", f"/proc/{pid}"]))
        try:
            yield
        finally:
            subprocess.run([*inside, "slurmctld", *["-c"] * forgetting], check=True)
            eventually(self._is_settled)

    def _is_settled(self):
        return set(self.ok("sinfo", "-h", "-o", "%t").split()) <= {"idle", "mix", "alloc"}


class SlurmSite(Cluster):
    """Its daemons run in Slurm's network. Its users need not, since they use a Unix socket."""

    def __init__(self, slurm, **options):
        super().__init__(**options)
        self.slurm = slurm
        self.path = "/usr/bin:/bin"
        """Where the next server that is started looks for Slurm's commands."""

    def up(self, slots=2):
        super().up(slots)
        self.qmgr("create queue far engine = slurm, enabled = true, started = true")
        return self

    def popen(self, name, *arguments, env=None, prefix=(), **options):
        if (name, *arguments[:1]) == ("gridmill", "up"):
            prefix = (shutil.which("nsenter"), *self.slurm.in_its_network[1:], *prefix)
            env = {"SLURM_CONF": str(self.slurm.configuration), "PATH": self.path} | (env or {})
        return super().popen(name, *arguments, env=env, prefix=prefix, **options)
