"""Writing files so that they outlast a crash."""

import errno
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from gridmill.link.mounts import mount_of

_MOST_SYNCED_SINGLY = 64
"""Beyond that, it is quicker to sync the whole file system, with what others have written."""
_SYNCED_WHOLE = frozenset(
    {"btrfs", "ceph", "ext3", "ext4", "f2fs", "nfs", "nfs4", "overlay", "tmpfs", "xfs", "zfs"}
)
"""On others, such as FUSE and CIFS, `syncfs` can succeed with no word to the file server."""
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
    is_few = len(paths) <= _MOST_SYNCED_SINGLY
    is_synced: dict[int, bool] = {}
    for path in dict.fromkeys(paths) | folders:
        try:
            if not is_few and (device := os.stat(path).st_dev) not in is_synced:
                is_synced[device] = _sync_whole(path)
            if is_few or not is_synced[device]:
                sync(path)
        except OSError as error:
            if error.errno not in _BEYOND_SYNCING:
                raise


def _sync_whole(path: bytes) -> bool:
    """Sync the file system of a path, if that can be relied on, and return whether it can."""
    mount = mount_of(Path(os.fsdecode(path)).resolve())
    if not (mount and mount.kind in _SYNCED_WHOLE):
        return False
    with _opened(path) as descriptor:
        _sync_file_system(descriptor)
    return True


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
