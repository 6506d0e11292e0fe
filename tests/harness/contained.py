"""An installation in cgroups of the test's own, with or without the means to make more."""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from gridmill.node.containment.ground import own_folders
from harness.cluster import Cluster
from harness.waiting import eventually

_ENTER = 'for each in $0; do echo $$ > "$each/cgroup.procs"; done; exec "$@"'
_HIDE = 'mount -t tmpfs none /sys/fs/cgroup; exec "$@"'

with_one_method = pytest.mark.parametrize("method", ["cgroups"], ids=["once"], indirect=True)
"""For a test in tests/limits of something that all methods do with the same code."""


class Contained(Cluster):
    """Each `up` is in a new cgroup, as under systemd, and sees no other installation's cores."""

    def __init__(self, *, polling, **options):
        own = own_folders()
        self._is_unified = "memory" not in own
        if os.geteuid() != 0:
            pytest.skip("needs root")
        if self._is_unified and "memory" not in Path(own[""], "cgroup.subtree_control").read_text():
            pytest.skip("needs a cgroup that can pass on the memory controller")
        super().__init__(**options)
        self.method = "polling" if polling else f"cgroup v{2 if self._is_unified else 1}"
        names = [""] if self._is_unified else ["memory", "cpuacct", "cpuset"]
        self._tops = [_make(Path(own[name], self.root.name)) for name in names]
        self._scopes = []
        if self._is_unified:
            (self._tops[0] / "cgroup.subtree_control").write_text("+memory +cpuset")

    def popen(self, name, *arguments, prefix=(), **options):
        if (name, *arguments[:1]) == ("gridmill", "up"):
            scopes = [_make(top / str(len(self._scopes))) for top in self._tops]
            self._scopes += scopes
            prefix = [
                "sh",
                "-ec",
                _ENTER,
                " ".join(map(str, scopes)),
                "unshare",
                "--net",
                "--mount",
            ]
            prefix += ["sh", "-ec", _HIDE, "hide"] if self.method == "polling" else []
        return super().popen(name, *arguments, prefix=prefix, **options)

    @contextmanager
    def with_only_free(self, size_bytes):
        """Make the node run short once it uses this much more memory."""
        stat = (self._tops[0] / "memory.stat").read_text()
        used = re.findall(r"^(?:anon|shmem|total_rss|total_shmem) (\d+)", stat, re.MULTILINE)
        name = "memory.max" if self._is_unified else "memory.limit_in_bytes"
        (self._tops[0] / name).write_text(str(sum(map(int, used)) + size_bytes))
        try:
            yield
        finally:
            (self._tops[0] / name).write_text("max" if self._is_unified else "-1")

    def cpu_seconds(self):
        """Return what its daemons and its jobs have used."""
        if self._is_unified:
            return int((self._tops[0] / "cpu.stat").read_text().split()[1]) / 1e6
        return int((self._tops[1] / "cpuacct.usage").read_text()) / 1e9

    def cgroups(self):
        """Return those that gridmill has made."""
        return [path for scope in self._scopes for path in scope.iterdir() if path.is_dir()]

    def copy_of(self, program, name):
        """Return the path of a real program that is a file of its own."""
        return Path(shutil.copy(shutil.which(program), self.root / name))

    def exempt(self, *paths, more="", host=""):
        """Return what qmgr warns of."""
        value = f"EXEMPT_PROGRAMS={':'.join(map(str, paths))} {more}"
        setting = f"set server configuration.execd_params{host and '@'}{host} = '{value}'"
        result = self.run("qmgr", "-c", setting)
        assert result.returncode == 0, result
        return result.stderr

    def stop(self):
        self.ok("gridmill", "down", "--kill")
        eventually(lambda: self.cgroups() == [])

    def close(self):
        try:
            super().close()
        finally:
            for folder in (*self.cgroups(), *self._scopes, *self._tops):
                eventually(lambda folder=folder: not (folder / "cgroup.procs").read_text())
                folder.rmdir()


def _make(folder):
    folder.mkdir()
    for name in ("cpuset.cpus", "cpuset.mems"):
        if (folder / "tasks").exists() and (folder / name).exists():
            (folder / name).write_text((folder.parent / name).read_text())
    return folder


def hold(megabytes, until, program="dd"):
    """Return a command that has so much memory in use until another command returns."""
    return f"{program} if=/dev/zero bs={megabytes}M count=1 2>/dev/null | {{ {until}; }}"
