"""Commit points: every transaction that SQLite commits, and every sync of a file.

The files are real. At a commit point the process may crash, just before or just after, and the
commit may fail. A machine that loses power keeps of each file only what was synced.
"""

import errno
import os
import sqlite3
import stat

from greenlet import getcurrent

_SYNC_SECONDS = (0.000_2, 0.005)
_real_write = os.write


class Disks:
    def __init__(self, kernel):
        self.on_commit_point = lambda process, side: None
        self._kernel = kernel

    def connect(self, path, **options):
        connection = _Connection(path, **options)
        connection.disks, connection.owner = self, getcurrent()
        connection.owner.files[connection] = connection
        return connection

    def commit(self, make_durable):
        """Return False if the disk is full."""
        process = getcurrent()
        self.on_commit_point(process, "before")
        if self._is_full(process):
            return False
        process.sleep(process.chance.uniform(*_SYNC_SECONDS))
        make_durable()
        self.on_commit_point(process, "after")
        return True

    def sync(self, descriptor):
        found = os.fstat(descriptor)
        if stat.S_ISDIR(found.st_mode):
            return  # Names are taken to be durable at once.
        with open(f"/proc/self/fd/{descriptor}", "rb") as file:
            content = {found.st_ino: file.read()}
        if not self.commit(lambda: getcurrent().machine.synced.update(content)):
            raise _no_space()

    def write(self, descriptor, data):
        if self._is_full(getcurrent()):
            _real_write(descriptor, data[: len(data) // 2])
            raise _no_space()
        return _real_write(descriptor, data)

    def lose_power(self, machine, chance):
        """Of what was appended to a file since its last sync, any first part may have lasted."""
        for path in sorted(path for folder in machine.folders for path in folder.iterdir()):
            if path.is_file():
                kept, now = machine.synced.get(path.stat().st_ino, b""), path.read_bytes()
                if now != kept:
                    self._kernel.strike("lost write", machine.name)
                    tail = now[len(kept) :] if now.startswith(kept) else b""
                    kept += tail[: int(len(tail) * chance.choice((0, chance.random())))]
                    path.write_bytes(kept)
                    machine.synced[path.stat().st_ino] = kept

    def _is_full(self, process):
        if is_full := self._kernel.now < process.machine.full_until:
            self._kernel.strike(f"failed commit of a {process.kind}", process.name)
        return is_full


def _no_space():
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class _Connection(sqlite3.Connection):
    def __enter__(self):
        self._changes_before = self.total_changes
        return self

    def __exit__(self, kind, *_):
        if kind:
            self.rollback()
        elif self.total_changes == self._changes_before:
            self.commit()
        elif not self.disks.commit(self.commit):
            self.rollback()
            raise sqlite3.OperationalError("database or disk is full")

    def close(self):
        if self.owner.files.pop(self, None):
            self.rollback()
            super().close()

    release = close
