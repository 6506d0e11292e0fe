"""Writing files so that they outlast a crash."""

import errno
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

_MOST_SYNCED_SINGLY = 64
"""Beyond that, it is quicker to sync the whole file system, with what others have written."""
_BEYOND_SYNCING = (errno.EACCES, errno.EPERM, errno.ENOENT, errno.EINVAL, errno.ENOTSUP)
"""It is not open to reading, or has been moved already, or its file system syncs no folders."""


def write_durably(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield an empty, private file. After any crash, `path` is as it was or is all of that file."""
    draft = path.with_name(f".gridmill-draft-{os.urandom(8).hex()}")
    draft.touch(0o600, exist_ok=False)
    try:
        yield draft
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


def sync(path: Path | bytes) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def sync_all(paths: Collection[bytes]) -> None:
    """Put these files and folders on disk, with their names."""
    folders = dict.fromkeys(os.path.dirname(path) or b"." for path in paths)
    is_few, devices = len(paths) <= _MOST_SYNCED_SINGLY, set()
    for path in dict.fromkeys(paths) | folders:
        try:
            if is_few:
                sync(path)
            elif (device := os.stat(path).st_dev) not in devices:
                with _opened(path) as descriptor:
                    _sync_file_system(descriptor)
                devices.add(device)
        except OSError as error:
            if error.errno not in _BEYOND_SYNCING:
                raise


@contextmanager
def _opened(path: Path | bytes) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync_file_system(descriptor: int) -> None:
    import ctypes  # Few of this module's users have it loaded.

    if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
