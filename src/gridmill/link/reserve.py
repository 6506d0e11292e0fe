"""Room that is kept in an installation's folder, so that its daemons can start on a full disk.

Even to read a database, SQLite needs a file beside it; and a server must write its epoch.
"""

import os
import shutil
from contextlib import suppress

from gridmill.link.home import Home
from gridmill.model.limits import KIB

_START_BYTES = 256 * KIB
_RESERVE_BYTES = 8 * _START_BYTES


def make_room_to_start(home: Home) -> None:
    """Give up part of the reserve if the disk is full; renew it if there is room to spare."""
    with suppress(OSError), home.reserve.open("ab") as file:
        free_bytes = shutil.disk_usage(home.state).free
        if free_bytes < _START_BYTES:
            file.truncate(max(0, file.tell() - _START_BYTES))
        elif free_bytes > 2 * _RESERVE_BYTES:
            os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)
