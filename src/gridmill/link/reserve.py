"""Room that is kept in an installation's folder, for what must be written even on a full disk.

SQLite needs a file beside a database just to read it. A server must write its epoch before it
serves, and another host before it obeys.
"""

import os
import shutil
from contextlib import suppress

from gridmill.link.home import Home
from gridmill.model.limits import KIB

_PART_BYTES = 256 * KIB
_RESERVE_BYTES = 8 * _PART_BYTES


def make_room(home: Home) -> None:
    """Give up part of the reserve if the disk is full; renew it if there is room to spare."""
    with suppress(OSError), home.reserve.open("ab") as file:
        free_bytes = shutil.disk_usage(home.state).free
        if free_bytes < _PART_BYTES:
            file.truncate(max(0, file.tell() - _PART_BYTES))
        elif free_bytes > 2 * _RESERVE_BYTES:
            os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)
