"""The locks by which a daemon is the only one of its kind, and can be found."""

import fcntl
import os
import struct
from functools import partial
from pathlib import Path

from gridmill.model.errors import SetupError

_FLOCK = struct.Struct("hhqqi4x")
_FIRST_FREE_DESCRIPTOR = 3


def take_lock(path: Path) -> int | None:
    """Hold `path` until the descriptor returned is closed; return None if another process does.

    It is a POSIX lock because those name their holder, and children do not inherit them.
    """
    with open(path, "ab", opener=partial(os.open, mode=0o600)) as file:
        # In a process that was started without them, it must not become stdin or its kin.
        descriptor = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE_DESCRIPTOR)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        os.close(descriptor)
        return None
    return descriptor


def readiness(lock: Path) -> Path:
    """Return the second lock of a daemon, which it holds while it is ready."""
    return lock.with_suffix(".ready")


def lock_holder(path: Path) -> int | None:
    """Return the pid that holds a lock now. Unlike a pid file, the answer is never stale.

    The holder itself must not ask: closing any descriptor of the file releases its lock.
    """
    try:
        with path.open("rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    except FileNotFoundError:
        return None
    kind, _, _, _, pid = _FLOCK.unpack(answer)
    if kind == fcntl.F_UNLCK:
        return None
    if pid <= 0:
        raise SetupError(f"{path} is held by a process in another container or on another host")
    return int(pid)
