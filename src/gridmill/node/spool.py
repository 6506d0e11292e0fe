"""The files that a shepherd keeps for its run, such as the script and the node file."""

import os
import stat
from contextlib import suppress
from typing import BinaryIO

from gridmill.link.home import Home
from gridmill.link.node import Layout, Place
from gridmill.link.sessions import SPOOL_VARIABLE
from gridmill.model.details import Environment


class Spool:
    def __init__(self, home: Home, name: str) -> None:
        self.folder = bytes(home.spool / name)
        self.script = self.folder + b"/script"
        self.commands = bytes(home.commands)
        self.places: dict[Place, bytes] = {
            "commands": self.commands,
            "installation": bytes(home.path),
            "rsh": self.commands + b"/pbs_tmrsh",
            "script": self.script,
            "spool": self.folder,
        }
        """Those that are the same for every run."""
        self._hosts = self.folder + b"/hosts"
        self._own_uid = os.geteuid()
        self._intact: dict[bytes, bytes] = {}
        """The last run's files, unless it or its prologue had the right to change them."""

    def fill(self, script: bytes, uid: int, layout: Layout, *, has_hooks: bool) -> None:
        _write(self.script, script, 0o700, uid)
        files, intact, self._intact = {b"hosts": layout.host_file, **layout.files}, self._intact, {}
        for name, content in files.items() - intact.items():
            _write(self.folder + b"/" + name, content, 0o644, self._own_uid)
        if uid != self._own_uid and not has_hooks:
            self._intact = files

    def open_input(self, content: bytes) -> BinaryIO:
        """The file is never reused: a job may have handed it to a process that outlasts it."""
        _write(path := self.folder + b"/stdin", content, 0o600, self._own_uid)
        try:
            return open(path, "rb")
        finally:
            os.unlink(path)

    def variables(self, layout: Layout) -> Environment:
        """Return those by which a run finds these files, and its installation."""
        found = {name: self.folder + b"/" + name for name in layout.files}
        if layout.host_file_variable:
            found[layout.host_file_variable] = self._hosts
        return found | {b"GRIDMILL_HOME": self.places["installation"], SPOOL_VARIABLE: self.folder}


def _write(path: bytes, content: bytes, mode: int, uid: int) -> None:
    """Keep the last job's file if that is safe: a new one takes several times as long."""
    descriptor = _reopen(path, mode, uid)
    is_new = descriptor is None
    if descriptor is None:
        with suppress(FileNotFoundError):
            os.unlink(path)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        if is_new or os.pread(descriptor, len(content) + 1, 0) != content:
            written = 0
            while written < len(content):
                written += os.write(descriptor, content[written:])
            os.ftruncate(descriptor, written)
        if is_new:
            os.fchmod(descriptor, mode)
            os.fchown(descriptor, uid, -1)
    finally:
        os.close(descriptor)


def _reopen(path: bytes, mode: int, uid: int) -> int | None:
    """Open a file only if it is this user's, and has been neither linked nor opened up."""
    try:
        found = os.lstat(path)
        if (found.st_uid, found.st_mode, found.st_nlink) == (uid, stat.S_IFREG | mode, 1):
            return os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        pass
    return None
