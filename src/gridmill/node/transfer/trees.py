"""Staged files and folders as messages, and back, as `scp -rp` would copy them.

Everything here is called with the owner's rights, and raises `OSError`.
"""

import errno
import glob
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from gridmill.link import files
from gridmill.node.transfer.line import chunks_of


def read_tree(pattern: bytes) -> Iterator[files.Message]:
    """Yield what a path names or, if there is no such, what it matches. Links are followed."""
    sources = [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern)) or [pattern]
    # All is listed first, since the copy may be going into one of these very folders.
    listed = [
        each
        for source in sources
        for each in _listing(source, os.path.basename(os.path.abspath(source)), os.stat(source))
    ]
    if not listed:
        raise OSError(errno.EINVAL, "it is neither a file nor a folder", pattern)
    for path, name, found in listed:
        yield files.Entry(name, found.st_mode, found.st_mtime_ns, len(sources) > 1)
        if stat.S_ISREG(found.st_mode):
            with open(path, "rb", buffering=0) as file:
                yield from chunks_of(file.fileno())
    yield files.End()


def is_folder(destination: bytes) -> bool:
    return destination.endswith(b"/") or os.path.isdir(destination)


def write_tree(messages: Iterable[files.Message], destination: bytes, *, into: bool) -> None:
    """Each file appears whole and synced, or not at all."""
    with ExitStack() as current:
        file = None
        for message in messages:
            if isinstance(message, files.Chunk) and file:
                file.write(message.data)
            elif isinstance(message, files.Entry):
                current.close()
                target, file = _target(message, destination, into=into), None
                if stat.S_ISDIR(message.mode):
                    os.makedirs(target, message.mode & 0o777 | 0o700, exist_ok=True)
                else:
                    file = current.enter_context(_replacing(target, message))


def _listing(
    path: bytes, name: bytes, found: os.stat_result
) -> Iterator[tuple[bytes, bytes, os.stat_result]]:
    if stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode):
        yield path, name, found
    for child in sorted(os.listdir(path)) if stat.S_ISDIR(found.st_mode) else ():
        below = os.path.join(path, child)
        if os.path.exists(below):
            yield from _listing(below, os.path.join(name, child), os.stat(below))


def _target(entry: files.Entry, destination: bytes, *, into: bool) -> bytes:
    top, *rest = parts = entry.path.split(b"/")
    if {b"", b".", b".."}.intersection(parts) or b"\0" in entry.path:
        raise OSError(errno.EINVAL, "the other host sent a path that leads elsewhere", destination)
    # Where the two hosts share the folder, it must not end up inside itself.
    is_namesake = os.path.basename(destination) == top and (rest or stat.S_ISDIR(entry.mode))
    if entry.is_one_of_several or (into and not is_namesake):
        return os.path.join(destination, entry.path)
    return os.path.join(destination, *rest)


@contextmanager
def _replacing(target: bytes, entry: files.Entry) -> Iterator[BinaryIO]:
    target = os.path.realpath(target)
    if os.path.exists(target) and not os.path.isfile(target):  # Such as /dev/null.
        with open(os.open(target, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY), "wb") as file:
            yield file
        return
    folder = os.path.dirname(target)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, b".gridmill-" + os.urandom(8).hex().encode())
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            yield file
            file.flush()
            os.fchmod(file.fileno(), entry.mode & 0o777)
            os.utime(file.fileno(), ns=(entry.modified_ns, entry.modified_ns))
            os.fsync(file.fileno())
        os.rename(draft, target)
    finally:
        with suppress(OSError):
            os.unlink(draft)
