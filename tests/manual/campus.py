"""The machines that the manual speaks of, made as a page comes to them.

Each has the accounts `ana`, `ben` and `cyd`, a running munged, and gridmill in /opt/gridmill.
They share their homes, each of which begins as a clone. The real machine's files are read-only to
them, but for /tmp.
"""

import shutil
import subprocess
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from harness.munged import Munged
from harness.network import Network
from harness.postgres import Postgres
from manual.pages import CLONE
from manual.reader import Shell

_UIDS = {"root": 0, "ana": 42001, "ben": 42002, "cyd": 42003}
_BOOT = """
homes=$1 munged=$2 venv=$3
mount --rbind /tmp /tmp; mount -o remount,bind,ro /
mount --bind $homes /home; mount --bind $homes/root /root
for each in /opt /run /usr/local/bin /var/lib /var/spool; do
    mount -t tmpfs -o mode=755 none $each
done
ln -s $venv /opt/gridmill
mkdir /run/munge; ln -s $munged /run/munge/munge.socket.2
"""


class Campus:
    def __init__(self, commands):
        self._commands = commands
        self._closing = ExitStack()
        self._network = self._closing.enter_context(closing(Network()))
        self._homes = self._network.folder / "homes"
        self._machines, self._shells = {}, {}
        for user, uid in _UIDS.items():
            shutil.copytree(CLONE / "examples", self._homes / user / "examples")
            shutil.copy(CLONE / "Makefile", self._homes / user)
            (self._homes / user / ".venv").symlink_to(commands.parent)
            subprocess.run(["chown", "-hR", f"{uid}:{uid}", self._homes / user], check=True)
        self._homes.chmod(0o755)

    def shell(self, user, host):
        if (user, host) not in self._shells:
            folder = Path(tempfile.mkdtemp(dir=self._network.folder))
            shutil.chown(folder, _UIDS[user])
            shell = Shell(partial(self._popen, user, self._machine(host)), folder)
            self._shells[user, host] = self._closing.enter_context(closing(shell))
        return self._shells[user, host]

    def add_database(self):
        """Serve postgresql://gridmill@db/gridmill."""
        machine = self._network.machine("db")
        postgres = Postgres((machine.address, 5432), machine.prefix)
        self._closing.callback(postgres.close)
        postgres.sql("postgres", "CREATE ROLE gridmill LOGIN")
        postgres.sql("postgres", "CREATE DATABASE gridmill OWNER gridmill")

    def close(self):
        self._closing.close()

    def _machine(self, host):
        if host not in self._machines:
            machine = self._machines[host] = self._network.machine(host)
            munged = self._closing.enter_context(closing(Munged()))
            _furnish(machine.etc)
            boot = ["sh", "-ec", _BOOT, "boot", self._homes, munged.socket, self._commands.parent]
            subprocess.run([*machine.prefix, *boot], check=True)
            self._closing.callback(self._stop_installations, machine)
        return self._machines[host]

    def _popen(self, user, machine, *command, **options):
        home, uid = _home(user), _UIDS[user]
        identity = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--init-groups"]
        return subprocess.Popen(
            [*machine.prefix, "env", f"--chdir={home}", *identity, *command],
            env={"PATH": f"{self._commands}:/usr/bin:/bin", "HOME": home, "USER": user},
            umask=0o022,
            **options,
        )

    def _stop_installations(self, machine):
        folders = {user: f"/home/{user}/.local/state/gridmill/{machine.name}" for user in _UIDS}
        for user, folder in (folders | {"root": "/var/lib/gridmill"}).items():
            if (home := machine.path(folder)).exists():
                down = ["env", f"GRIDMILL_HOME={folder}", "gridmill", "down", "--kill"]
                assert self._popen(user, machine, *down, stdout=subprocess.DEVNULL).wait() == 0
                logs = "".join(path.read_text() for path in home.rglob("*.log"))
                assert "Traceback" not in logs, logs


def _home(user):
    return "/root" if user == "root" else f"/home/{user}"


def _furnish(etc):
    accounts = (f"{user}:x:{uid}:{uid}::{_home(user)}:/bin/bash\n" for user, uid in _UIDS.items())
    groups = (f"{user}:x:{uid}:\n" for user, uid in _UIDS.items())
    files = {
        "passwd": "".join(accounts),
        "group": "".join(groups) + "vision:x:42010:ana,ben\n",
        "profile": "PATH=/usr/bin:/bin\n",
    }
    for name, text in files.items():
        (etc / name).unlink(missing_ok=True)  # A link in the copy of /etc may lead to a real file.
        (etc / name).write_text(text)
        (etc / name).chmod(0o644)
