"""Staged files and folders as messages, and back, as `scp -rp` would copy them.

Everything here is called with the owner's rights, and raises `OSError`.
"""

import errno
import glob
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from typing import BinaryIO

from gridmill.link import files
from gridmill.model import limits
from gridmill.node.transfer.line import chunks_of

_Found = tuple[bytes, bytes, os.stat_result]
"""A path, its name in the tree, and what it is."""


def _fail(error: OSError) -> None:
    raise error


def read_tree(
    pattern: bytes, on_error: Callable[[OSError], None] = _fail
) -> Iterator[files.Message]:
    """Yield what a path names or, if there is no such, what it matches. Links are followed.

    What cannot be read inside a folder is given to `on_error`, and left out if that returns.
    """
    sources = [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern)) or [pattern]
    # All is listed first, since the copy may be going into one of these very folders.
    listing = chain.from_iterable(_listing(source, on_error) for source in sources)
    listed = list(islice(listing, limits.STAGED_ENTRIES + 1))
    if len(listed) > limits.STAGED_ENTRIES:
        reason = f"over the limit of {limits.STAGED_ENTRIES:,} files and folders; use tar"
        raise OSError(errno.E2BIG, reason, pattern)
    if not listed:
        raise OSError(errno.EINVAL, "it is neither a file nor a folder", pattern)
    for path, name, found in listed:
        entry = files.Entry(name, found.st_mode, found.st_mtime_ns, len(sources) > 1)
        if stat.S_ISDIR(found.st_mode):
            yield entry
            continue
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            on_error(error)
            continue
        with open(descriptor, "rb", buffering=0):
            yield entry
            yield from chunks_of(descriptor, os.fstat(descriptor).st_size)
    yield files.End()


def is_folder(destination: bytes) -> bool:
    return destination.endswith(b"/") or os.path.isdir(destination)


def write_tree(
    messages: Iterable[files.Message], destination: bytes, *, into: bool, is_scratch: bool = False
) -> None:
    """Each file appears whole and synced, or not at all; unless it is in a run's new folder."""
    writing = _creating if is_scratch else _replacing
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
                    file = current.enter_context(writing(target, message))


def _listing(source: bytes, on_error: Callable[[OSError], None]) -> Iterator[_Found]:
    """Leave out what has no content: sockets, links to nothing, and links to a folder above."""
    top = (source, os.path.basename(os.path.abspath(source)), os.stat(source))
    unvisited: list[tuple[_Found, tuple[tuple[int, int], ...]]] = [(top, ())]
    while unvisited:
        (path, name, found), above = unvisited.pop()
        identity = (found.st_dev, found.st_ino)
        if stat.S_ISREG(found.st_mode):
            yield path, name, found
        elif stat.S_ISDIR(found.st_mode) and identity not in above:
            yield path, name, found
            unvisited += [(each, (*above, identity)) for each in _children(path, name, on_error)]


def _children(path: bytes, name: bytes, on_error: Callable[[OSError], None]) -> Iterator[_Found]:
    try:
        children = sorted(os.listdir(path), reverse=True)
    except OSError as error:
        on_error(error)
        return
    for child in children:
        below = os.path.join(path, child)
        try:
            yield below, os.path.join(name, child), os.stat(below)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ELOOP):
                on_error(error)


def _target(entry: files.Entry, destination: bytes, *, into: bool) -> bytes:
    top, *rest = parts = entry.path.split(b"/")
    if {b"", b".", b".."}.intersection(parts) or b"\0" in entry.path:
        raise OSError(errno.EINVAL, "the other host sent a path that leads elsewhere", destination)
    # Where the two hosts share the folder, it must not end up inside itself.
    is_namesake = os.path.basename(destination) == top and (rest or stat.S_ISDIR(entry.mode))
    if entry.is_one_of_several or (into and not is_namesake):
        return os.path.join(destination, entry.path)
    return os.path.join(destination, *rest)


def _creating(target: bytes, entry: files.Entry) -> BinaryIO:
    return open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, entry.mode & 0o777), "wb")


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
