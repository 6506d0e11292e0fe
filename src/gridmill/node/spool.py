"""The files that a shepherd keeps for its run, such as the script and the node file."""

import os
import stat
from contextlib import suppress


def write_spool_file(path: bytes, content: bytes, mode: int, uid: int) -> None:
    """Write over the last job's file if that is safe: a new one takes several times as long."""
    descriptor = _reopen(path, mode, uid)
    is_new = descriptor is None
    if descriptor is None:
        with suppress(FileNotFoundError):
            os.unlink(path)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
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
            return os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        pass
    return None
