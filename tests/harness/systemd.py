"""A machine made of namespaces, whose PID 1 is a real systemd with gridmill's units.

It cannot touch the machine that it runs on. Its root is a folder of its own, with /usr, /sys and
/proc/sys read-only, no real device, and none of the distribution's units or generators. It lacks
the capabilities for modules, the clock and reboots. Its cgroups lie beneath the test's.
"""

import os
import shutil
import subprocess
import uuid
from pathlib import Path

from gridmill.cli import scripts
from harness.cluster import Cluster
from harness.waiting import eventually

UNITS = Path(__file__).parents[2] / "systemd"
SYSTEMD = Path("/usr/lib/systemd/systemd")

_BOOT = """
tree=$1 name=$2; shift 2
mount --bind $tree $tree; cd $tree
mkdir -p usr proc sys dev run tmp opt root home var/lib var/log var/tmp; chmod 1777 tmp var/tmp
ln -sfn /run var/run
for each in /bin /sbin /lib*; do cp -P $each .; done
mount --bind -o ro /usr usr
for each in system system-generators; do mount -t tmpfs none usr/lib/systemd/$each; done
for each; do mkdir -p .$each; mount --bind $each .$each; done
mount -t tmpfs -o mode=755 none run
mount -t tmpfs -o mode=755 none dev
for each in null zero full random urandom tty; do cp -a /dev/$each dev; done
ln -s pts/ptmx dev/ptmx
mount -t proc none proc; mount --bind -o ro proc/sys proc/sys
mount --bind boot_id proc/sys/kernel/random/boot_id
mount -t sysfs -o ro none sys; mount -t cgroup2 none sys/fs/cgroup
hostname $name; ip link set lo up
pivot_root . home; umount --lazy /home
exec env -i container=gridmill setpriv \
    --bounding-set=-sys_module,-sys_time,-sys_boot,-sys_rawio,-syslog,-audit_control,-wake_alarm \
    /usr/lib/systemd/systemd --unit=multi-user.target --log-target=journal
"""
_EARLY = "[Unit]\nDefaultDependencies=no\n"
_STAND_INS = {
    "sysinit.target": _EARLY + "Wants=systemd-journald.service\nAfter=systemd-journald.service\n",
    "shutdown.target": _EARLY,
    "multi-user.target": "[Unit]\nRequires=sysinit.target\nAfter=sysinit.target\n",
    "systemd-journald.service": _EARLY
    + "[Service]\nType=notify\nExecStart=/usr/lib/systemd/systemd-journald\nStandardOutput=null\n",
    "munge.service": "[Service]\nType=forking\nRuntimeDirectory=munge\n"
    "ExecStart=/usr/sbin/munged --force --syslog --key-file=/etc/test.key --seed-file=/run/seed\n",
}
_JOURNAL = "[Journal]\nStorage=persistent\nReadKMsg=no\nAudit=\n"


def own_cgroup():
    """Return this process's folder in the unified hierarchy, or None."""
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    top = next((point for _, point, kind, *_ in mounts if kind == "cgroup2"), None)
    path = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    return top and Path(top, path)


class Booted(Cluster):
    """gridmill is installed in /opt/gridmill as its manual says, and not yet started."""

    def __init__(self, name, commands, shared=()):
        super().__init__(Path("/opt/gridmill/bin"))
        self._shared = [self.work, *shared]
        self.name = name
        self.tree = self.root / "tree"
        self._cgroup = own_cgroup() / self.root.name
        self._process = None
        self.tree.mkdir(0o755)
        subprocess.run(["flock", "/etc", "cp", "-a", "/etc", self.tree], check=True)
        shutil.rmtree(self.tree / "etc/systemd")
        for path in ("fstab", "hostname", "machine-id", "default/gridmill"):
            (self.tree / "etc" / path).unlink(missing_ok=True)
        self.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
        self.write("/etc/systemd/journald.conf", _JOURNAL)
        self.write("/etc/test.key", "k" * 64).chmod(0o600)
        self.write("/etc/machine-id", uuid.uuid4().hex)
        self.write("/etc/sysusers.d/gridmill.conf", (UNITS / "gridmill.sysusers").read_text())
        units = {unit.name: unit.read_text() for unit in UNITS.glob("*.service")}
        for unit, text in (units | _STAND_INS).items():
            self.write(f"/etc/systemd/system/{unit}", text)
        self._install(commands.parent)

    def boot(self, beside=None):
        """Two machines reach each other by sharing a network that has only a loopback."""
        self.write("/boot_id", f"{uuid.uuid4()}\n")
        self._cgroup.mkdir()
        enter = ["sh", "-ec", 'echo $$ > "$0/cgroup.procs"; exec "$@"', self._cgroup]
        enter += beside.network if beside else ["unshare", "--net"]
        kinds = ["--pid", "--mount", "--uts", "--ipc", "--cgroup"]
        script = ["sh", "-ec", _BOOT, "boot", self.tree, self.name, *self._shared]
        self._process = subprocess.Popen(
            [*enter, "unshare", "--kill-child", *kinds, *script],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        init = self._cgroup / "init.scope/cgroup.procs"
        eventually(lambda: self._process.poll() is not None or init.exists())
        assert self._process.poll() is None, "the machine did not boot"
        self.pid = eventually(self._find_init)
        self.network = ["nsenter", f"--target={self.pid}", "--net"]
        eventually(lambda: self.shell("systemctl is-active multi-user.target || :") == "active")
        self.shell("journalctl --flush")
        return self

    def shut_down(self):
        """Stop every unit, in the order of a real shutdown. None may take until its timeout."""
        self.shell("timeout 20 systemctl start --job-mode=replace-irreversibly shutdown.target")
        self._cut_power()

    def close(self):
        self._cut_power()
        journal = ["journalctl", f"--directory={self.tree}/var/log/journal"]
        said = subprocess.run(journal, capture_output=True, text=True, check=False).stdout
        said += "".join(path.read_text() for path in self.tree.glob("var/lib/**/*.log"))
        print(said)
        shutil.rmtree(self.root)
        assert "Traceback" not in said

    def popen(self, name, *arguments, user=None, env=None, **options):
        prefix = ["nsenter", f"--target={self.pid}", "--all", "env", f"--chdir={self.work}"]
        if user:
            prefix += ["setpriv", f"--reuid={user.uid}", f"--regid={user.gid}", "--clear-groups"]
        env = {"GRIDMILL_HOME": None, "HOME": str(user.home if user else "/root")} | (env or {})
        return super().popen(name, *arguments, env=env, prefix=prefix, **options)

    def shell(self, command, **options):
        return self.ok("/bin/sh", "-ec", command, **options).strip()

    def write(self, path, text):
        target = self.tree / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # A link in the copy of /etc may lead to a real file.
        target.write_text(text)
        return target

    def unit(self, name, fact):
        return self.shell(f"systemctl show --value --property={fact} {name}")

    def wait_until_running(self, job):
        """These ask the commands, which alone can follow this machine's links."""
        return int(eventually(lambda: self.attributes(job).get("session_id")))

    def wait_until_finished(self, job):
        """Return its exit status, and how often it was started."""
        eventually(lambda: self.attributes(job)["job_state"] == "C")
        found = self.attributes(job)
        return int(found["exit_status"]), int(found["start_count"])

    def _install(self, environment):
        shutil.copytree(environment, self.tree / "opt/gridmill", True, copy_function=os.link)
        for name in scripts.COMMANDS:
            script = scripts.portable_script(name).replace("#!python", f"#!{self.commands}/python")
            self.write(f"{self.commands}/{name}", script).chmod(0o755)

    def _find_init(self):
        for pid in (self._cgroup / "init.scope/cgroup.procs").read_text().split():
            if Path(f"/proc/{pid}/comm").read_text() == "systemd\n":
                return int(pid)
        return None

    def _cut_power(self):
        if self._process is None:
            return
        # That kills its child, and with PID 1 the kernel ends all else in the namespace.
        self._process.kill()
        self._process.wait()
        self._process = None
        eventually(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(folder)
