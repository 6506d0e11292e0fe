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
from gridmill.node.identity import acting_as
from gridmill.node.records import RunRecord
from gridmill.node.userfiles import remove_scratch

SPARE_SECONDS = 0.1

log = logging.getLogger(__name__)


class _Spare(NamedTuple):
    owner: Owner
    path: bytes


class Scratch:
    """Those of one shepherd."""

    def __init__(self) -> None:
        self.spare: _Spare | None = None
        self._untouched: tuple[int, ...] = ()

    def make(self, path: bytes) -> None:
        """Call this acting as a run's owner, having dropped any spare of another's."""
        spare, self.spare = self.spare, None
        if not (spare and _moved(spare.path, path)):
            os.mkdir(path, 0o700)
            os.chmod(path, 0o700)  # Whatever the job's umask is.
        self._untouched = _stamp(path)

    def clear(self, record: RunRecord) -> None:
        owner, path = record.owner, record.scratch
        try:
            with acting_as(owner), suppress(FileNotFoundError):
                # A clock's tick can be long enough to hide a change.
                is_as_new = _stamp(path) == self._untouched and not os.listdir(path)
                if not is_as_new:
                    remove_scratch(path)
                elif _moved(path, spare_path := path + b".spare"):
                    self.spare = _Spare(owner, spare_path)
        except (OSError, RecursionError) as error:
            log.warning("could not remove %s: %r", os.fsdecode(path), error)

    def drop_spare(self) -> None:
        if spare := self.spare:
            self.spare = None
            with suppress(OSError), acting_as(spare.owner):
                os.rmdir(spare.path)


def scratch_root() -> bytes:
    """Return where TMPDIRs go. Under root that must be a folder which every user can use."""
    folder = os.environb.get(b"TMPDIR", b"")
    try:
        mode = os.stat(folder).st_mode
    except OSError:
        return b"/tmp"
    is_usable = stat.S_ISDIR(mode) and (os.geteuid() != 0 or mode & stat.S_ISVTX)
    return folder if is_usable and folder.startswith(b"/") else b"/tmp"


def _stamp(path: bytes) -> tuple[int, ...]:
    found = os.lstat(path)
    return found.st_ino, found.st_mode, found.st_uid, found.st_gid, found.st_ctime_ns


def _moved(path: bytes, new_path: bytes) -> bool:
    """Rename an empty folder, or else remove it."""
    try:
        os.rename(path, new_path)
    except OSError:
        remove_scratch(path)
        return False
    return True
