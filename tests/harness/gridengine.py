"""Real Grid Engine, from `benchmarks/peers`, driven like a `Cluster`."""

import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "peers" / "gridengine"
USER = "gridpeer"
HOST = "localhost"
QUEUE = "batch"
_SMP = """pe_name smp
slots 999
user_lists NONE
xuser_lists NONE
start_proc_args NONE
stop_proc_args NONE
allocation_rule $pe_slots
control_slaves TRUE
job_is_first_task TRUE
urgency_slots min
accounting_summary FALSE
qsort_args NONE
"""


def is_installed():
    try:
        pwd.getpwnam(USER)
    except KeyError:
        return False
    return Path("/usr/lib/gridengine/sge_qmaster").exists()


class GridEngine:
    """One host with the queue `batch` and the environment `smp`. Its user has no home: use -cwd."""

    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="gm-peer-", dir="/var/tmp"))
        self.root.chmod(0o755)
        self.work = self.root / "work"

    def up(self):
        subprocess.run([SCRIPT, "start", self.root], check=True, timeout=150)
        (self.root / "smp").write_text(_SMP)
        self.ok("qconf", "-Ap", self.root / "smp", admin=True)
        self.ok("qconf", "-aattr", "queue", "pe_list", "smp", QUEUE, admin=True)
        return self

    def close(self):
        subprocess.run([SCRIPT, "stop", self.root], check=True, timeout=60)
        shutil.rmtree(self.root)

    def folder(self, name):
        """Return a new folder that the peer's user can write."""
        path = self.work / name
        path.mkdir()
        shutil.chown(path, USER, USER)
        return path

    def run(self, name, *arguments, stdin="", admin=False, cwd=None):
        verb, within = "admin" if admin else "exec", ["env", "-C", cwd] if cwd else []
        command = [SCRIPT, verb, self.root, *within, name, *map(str, arguments)]
        done = subprocess.run(
            command, input=os.fsencode(stdin), capture_output=True, timeout=180, check=False
        )
        stdout, stderr = os.fsdecode(done.stdout), os.fsdecode(done.stderr)
        return subprocess.CompletedProcess(command, done.returncode, stdout, stderr)

    def ok(self, name, *arguments, **options):
        result = self.run(name, *arguments, **options)
        assert result.returncode == 0, result
        return result.stdout
