"""Room that is kept in an installation's folder, for what must be written even on a full disk.

SQLite needs a file beside a database just to read it. A server must write its epoch before it
serves, and another host before it obeys. And the job that fills the disk must be deleted.
"""

import os
import shutil
from contextlib import suppress

from gridmill.link.home import Home
from gridmill.model.limits import KIB

_PART_BYTES = 256 * KIB
_RESERVE_BYTES = 8 * _PART_BYTES
KEPT_FOR_STARTS_BYTES = _RESERVE_BYTES // 2


def make_room(home: Home, kept_bytes: int = 0) -> bool:
    """Give up part of the reserve if the disk is full, and say so. With room to spare, renew it."""
    with suppress(OSError), home.reserve.open("ab") as file:
        free_bytes = shutil.disk_usage(home.state).free
        if free_bytes < _PART_BYTES and file.tell() > kept_bytes:
            file.truncate(max(kept_bytes, file.tell() - _PART_BYTES))
            return True
        if free_bytes > 2 * _RESERVE_BYTES and file.tell() < _RESERVE_BYTES:
            os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)
    return False
