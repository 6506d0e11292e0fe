"""Runs' TMPDIRs, which are made and removed with their owners' rights.

On some file systems, making and removing a folder costs as much as a trivial job itself. So one
that a run has not touched is renamed instead, for the same owner's next run if that comes at once.
"""

import logging
import os
import stat
from contextlib import suppress
from typing import NamedTuple

from gridmill.model.job import Owner
from gridmill.node.identity import Account, acting_as
from gridmill.node.records import RunRecord
from gridmill.node.userfiles import remove_scratch

SPARE_SECONDS = 0.1
_BACKDATED_SECONDS = 5
"""Whatever is put in a folder then changes its time, however long the clock's tick is."""

log = logging.getLogger(__name__)


class _Stamp(NamedTuple):
    modified_ns: int
    rest: tuple[int, ...]


class _Spare(NamedTuple):
    owner: Owner
    path: bytes
    modified_ns: int


class _Made(NamedTuple):
    path: bytes
    account: Account
    stamp: _Stamp


class Scratch:
    """Those of one shepherd."""

    def __init__(self) -> None:
        self.spare: _Spare | None = None
        self._made: _Made | None = None

    def make(self, path: bytes, account: Account) -> None:
        """Call this acting as a run's owner, having dropped any spare of another's."""
        spare, self.spare = self.spare, None
        self._made = _Made(path, account, (spare and _taken_over(spare, path)) or _new(path))

    def clear(self, record: RunRecord) -> None:
        owner, path = record.owner, record.scratch
        made = self._made if self._made and self._made.path == path else None
        try:
            with acting_as(made.account if made else owner), suppress(FileNotFoundError):
                if not (made and made.stamp == _stamp(path)):
                    remove_scratch(path)
                elif _moved(path, spare_path := path + b".spare"):
                    self.spare = _Spare(owner, spare_path, made.stamp.modified_ns)
        except OSError as error:
            log.warning("could not remove %s: %r", os.fsdecode(path), error)

    def drop_spare(self) -> None:
        if spare := self.spare:
            self.spare = None
            with suppress(OSError), acting_as(spare.owner):
                remove_scratch(spare.path)


def scratch_root() -> bytes:
    """Return where TMPDIRs go. Under root that must be a folder which every user can use."""
    folder = os.environb.get(b"TMPDIR", b"")
    try:
        mode = os.stat(folder).st_mode
    except OSError:
        return b"/tmp"
    is_usable = stat.S_ISDIR(mode) and (os.geteuid() != 0 or mode & stat.S_ISVTX)
    return folder if is_usable and folder.startswith(b"/") else b"/tmp"


def _new(path: bytes) -> _Stamp:
    os.mkdir(path, 0o700)
    os.chmod(path, 0o700)  # Whatever the job's umask is.
    earlier = os.stat(path).st_mtime - _BACKDATED_SECONDS
    os.utime(path, (earlier, earlier))
    return _stamp(path)


def _taken_over(spare: _Spare, path: bytes) -> _Stamp | None:
    """A process that the last run had started from outside, as by ssh, may have used it since."""
    if _moved(spare.path, path):
        if (stamp := _stamp(path)).modified_ns == spare.modified_ns:
            return stamp
        remove_scratch(path)
    return None


def _stamp(path: bytes) -> _Stamp:
    found = os.lstat(path)
    rest = found.st_ino, found.st_mode, found.st_uid, found.st_gid, found.st_ctime_ns
    return _Stamp(found.st_mtime_ns, rest)


def _moved(path: bytes, new_path: bytes) -> bool:
    """Rename an empty folder, or else remove it."""
    try:
        os.rename(path, new_path)
    except OSError:
        remove_scratch(path)
        return False
    return True
