"""Using paths that other users may be able to influence."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def only_root_controls(path: Path) -> bool:
    """Tell whether no one else can change a file, or replace what root has in a folder."""
    found = path.lstat()
    open_to_others = found.st_mode & (stat.S_IWOTH | (stat.S_IWGRP if found.st_gid else 0))
    is_sticky_folder = stat.S_ISDIR(found.st_mode) and found.st_mode & stat.S_ISVTX
    is_link = stat.S_ISLNK(found.st_mode)  # Its mode means nothing.
    return found.st_uid == 0 and bool(is_sticky_folder or is_link or not open_to_others)


def out_of_users_reach(path: Path) -> Path:
    """Return the real path of what root is to run, or raise `OSError` if that would be unsafe."""
    path.stat()  # The kernel refuses a loop, and more links than can be followed below.
    if os.geteuid() == 0 and not all(map(only_root_controls, _steps_to(path))):
        raise PermissionError(errno.EPERM, "a user other than root could change it")
    return path.resolve()


def _steps_to(path: Path) -> Iterator[Path]:
    """Yield each folder, link and file that the kernel passes on its way along an absolute path."""
    for step in [*reversed(path.parents), path]:
        yield step
        if step.is_symlink():
            yield from _steps_to(step.parent.resolve() / step.readlink())


@contextmanager
def pinned(path: str | bytes) -> Iterator[Path]:
    """Yield a name for the very file that is at `path` now, so that it can be judged, then opened.

    This itself opens no device and no pipe.
    """
    handle = os.open(path, os.O_PATH)
    try:
        yield Path(f"/proc/self/fd/{handle}")
    finally:
        os.close(handle)


@contextmanager
def refusing_depth(path: bytes) -> Iterator[None]:
    """`makedirs` recurses for each folder that it makes, and `realpath` for each link."""
    try:
        yield
    except RecursionError:
        raise OSError(errno.ELOOP, "it has too many folders or links", path) from None
