"""A host whose daemons have a disk and a clock of their own, and can be killed."""

import errno
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from gridmill.link.home import Home
from gridmill.link.locks import lock_holder
from harness.waiting import wait_until_gone

_PYTHON = """#!/bin/bash
export LD_PRELOAD={library} FAKETIME_TIMESTAMP_FILE=${{GRIDMILL_HOME%/*}}/clock
export FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1
exec -a "$0" {interpreter} "$@"
"""
# When it leaves the monotonic clock alone, libfaketime 0.9.10 fails `time.sleep` with EINVAL.
_SLEEP = "import select, time; time.sleep = lambda seconds, s=select: s.select([], [], [], seconds)"


def python_under_faketime(folder, commands):
    """Return a Python that has the gridmill of `commands`, and reads the time beside its home.

    Daemons start each other with a clean environment, so only their interpreter can load faketime.
    """
    (theirs,) = commands.parent.glob("lib/*/site-packages")
    ours, python = folder / theirs.relative_to(commands.parent), folder / "bin" / "python"
    ours.mkdir(parents=True)
    (ours / "ordeal.pth").write_text(f"{theirs}\n{_SLEEP}\n")
    shutil.copy(commands.parent / "pyvenv.cfg", folder)
    (library,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    python.parent.mkdir()
    python.write_text(_PYTHON.format(library=library, interpreter=(commands / "python").resolve()))
    python.chmod(0o755)
    return python


class Victim:
    def __init__(self, host, python, disk_bytes):
        self.host = host
        self.name = host.name
        self.home = Home(host.machine.path(host.home.path))
        """As the test can reach it."""
        self._python = python
        self._clock_seconds = 0
        self._revivals = []
        self.step_clock(0)
        host.home.path.mkdir()
        # faketime leaves files in /dev/shm for each process that is killed.
        for folder, mode in ((host.home.path, 711), ("/dev/shm", 1777)):
            mount = ["mount", "-t", "tmpfs", "-o", f"size={disk_bytes},mode={mode}", "none", folder]
            subprocess.run([*host.machine.prefix, *mount], check=True)

    def up(self, *options):
        self.host.ok(self._python, "-m", "gridmill", "up", *options)

    def step_clock(self, seconds):
        self._clock_seconds += seconds
        draft = self.host.root / "clock.new"
        draft.write_text(f"{self._clock_seconds:+}\n")
        draft.replace(self.host.root / "clock")

    @contextmanager
    def disk_full(self):
        filler = self.home.path / "filler"
        with filler.open("wb", buffering=0) as file:
            size = shutil.disk_usage(filler).free
            while size:
                try:
                    os.posix_fallocate(file.fileno(), filler.stat().st_size, size)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    size //= 2
        try:
            yield
        finally:
            filler.unlink()

    def pids(self, kind):
        if kind == "shepherd":
            return self._shepherds()
        locks = {
            "server": self.home.server_lock,
            "broker": self.home.broker_lock,
            "agent": self.home.agent_lock(self.name),
            "launcher": self.home.launcher_lock(self.name),
        }
        return list(filter(None, [lock_holder(locks[kind])]))

    def kill(self, kind, pid):
        """Return whether it was still there. Restart it, if that is an administrator's job."""
        try:
            handle = os.pidfd_open(pid)
        except ProcessLookupError:
            return False
        try:
            if pid not in self.pids(kind):  # Its pid may be another's by now.
                return False
            signal.pidfd_send_signal(handle, signal.SIGKILL)
        except ProcessLookupError:
            return False
        finally:
            os.close(handle)
        wait_until_gone(pid)
        if kind in ("server", "agent"):
            self._revivals.append(self.host.popen(self._python, "-m", "gridmill", "up"))
        return True

    def recover(self):
        """Return once its daemons are ready. A further fault may have made an `up` fail."""
        revivals, self._revivals = self._revivals, []
        for revival in revivals:
            revival.communicate()
        if any(revival.returncode for revival in revivals):
            self.up()

    def close(self):
        """The host's own `close` cannot see this disk, and so not the daemons either."""
        for revival in self._revivals:
            with revival:
                revival.kill()
        self.host.ok("gridmill", "down", "--kill")

    def tracebacks(self):
        lines = (
            line for log in self.home.state.rglob("*.log") for line in log.read_text().splitlines()
        )
        return [line for line in lines if "Traceback" in line]

    def _shepherds(self):
        """A shepherd's own child has its name too, until it has become a job."""
        network, names = os.readlink(self.host.machine.path("").parent / "ns" / "net"), {}
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(process / "ns" / "net") == network:
                    name, _, rest = (process / "stat").read_text().partition("(")[2].rpartition(")")
                    names[int(process.name)] = name, int(rest.split()[1])
        anchors = {pid for pid, (name, _) in names.items() if name == "gridmill-anchor"}
        return [
            pid
            for pid, (name, parent) in names.items()
            if name == "gridmill-shep" and parent in anchors
        ]
