"""Staged files and folders as messages, and back, as `scp -rp` would copy them.

Everything here is called with the owner's rights, and raises `OSError`.
"""

import errno
import filecmp
import glob
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import BinaryIO

from gridmill.link import files
from gridmill.link.durable import sync_all
from gridmill.link.paths import refusing_depth
from gridmill.model import limits
from gridmill.node.transfer.line import chunks_of
from gridmill.node.userfiles import remove_scratch

_Found = tuple[bytes, bytes, os.stat_result]
"""A path, its name in the tree, and what it is."""


def _fail(error: OSError) -> None:
    raise error


def matches(pattern: bytes, folder: bytes | None = None) -> list[bytes]:
    """Return the path if it exists or matches nothing, and else what it matches.

    Brackets are first taken as they are, since an array task has them in its id.
    """
    if not os.path.lexists(os.path.join(folder or b"", pattern)):
        for reading in dict.fromkeys((pattern.replace(b"[", b"[[]"), pattern)):
            with suppress(RecursionError):
                found = islice(glob.iglob(reading, root_dir=folder), limits.STAGED_ENTRIES + 1)
                if paths := sorted(found):
                    return paths
    return [pattern]


def read_tree(
    pattern: bytes, on_error: Callable[[OSError], None] = _fail
) -> Iterator[files.Message]:
    """Yield what a path names or, if there is no such, what it matches. Links are followed.

    A match or a part of a folder that cannot be read goes to `on_error`, which may leave it out.
    """
    sources = matches(pattern)
    if sources == [pattern]:
        os.stat(pattern)
    # All is listed first, since the copy may be going into one of these very folders.
    listing = _listing(sources, on_error)
    listed = list(islice(listing, limits.STAGED_ENTRIES + 1))
    if max(len(sources), len(listed)) > limits.STAGED_ENTRIES:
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
) -> list[bytes]:
    """Each file appears whole or not at all, unless it is in a run's new folder.

    Return the files and folders, none of which is synced: the sender still has them.
    """
    written = []
    with refusing_depth(destination), ExitStack() as current:
        file = None
        for message in messages:
            if isinstance(message, files.Chunk) and file:
                file.write(message.data)
            elif isinstance(message, files.Entry):
                current.close()
                target, file = _target(message, destination, into=into), None
                if stat.S_ISDIR(message.mode):
                    os.makedirs(target, message.mode & 0o777 | 0o700, exist_ok=True)
                elif is_scratch:
                    file = current.enter_context(_creating(target, message))
                elif os.path.exists(target) and not os.path.isfile(target):  # Such as /dev/null.
                    flags = os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY
                    file = current.enter_context(open(os.open(target, flags), "wb"))
                    continue
                else:
                    file = current.enter_context(_replacing(target := _place(target), message))
                written.append(target)
    return written


def write_new_folder(messages: Iterable[files.Message], destination: bytes) -> None:
    """It appears whole and synced, or not at all.

    A second try, or another job, would take half of it for the folder to copy into.
    """
    with refusing_depth(destination):
        destination = _place(destination)
        draft = _draft_beside(destination)
        try:
            sync_all(write_tree(messages, draft, into=False))
            try:
                os.rename(draft, destination)
            except OSError:  # Another job has made it meanwhile.
                write_tree(read_tree(draft), destination, into=False)
        finally:
            with suppress(OSError):
                remove_scratch(draft)


def _listing(sources: list[bytes], on_error: Callable[[OSError], None]) -> Iterator[_Found]:
    """Leave out what has no content: sockets, links to nothing, and links to a folder above."""
    unvisited: list[tuple[bytes, bytes, tuple[tuple[int, int], ...]]] = [
        (each, os.path.basename(os.path.abspath(each)), ()) for each in reversed(sources)
    ]
    while unvisited:
        path, name, above = unvisited.pop()
        try:
            found = os.stat(path)
            identity = (found.st_dev, found.st_ino)
            if stat.S_ISREG(found.st_mode):
                yield path, name, found
            elif stat.S_ISDIR(found.st_mode) and identity not in above:
                yield path, name, found
                above = (*above, identity)
                unvisited += (
                    (os.path.join(path, child), os.path.join(name, child), above)
                    for child in sorted(os.listdir(path), reverse=True)
                )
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


def _place(target: bytes) -> bytes:
    """Return a path that is no link, in a folder that exists."""
    if os.path.islink(target) or not os.path.isdir(os.path.dirname(target)):
        target = os.path.realpath(target)
        os.makedirs(os.path.dirname(target), exist_ok=True)
    return target


def _draft_beside(target: bytes) -> bytes:
    return os.path.join(os.path.dirname(target), b".gridmill-" + os.urandom(8).hex().encode())


@contextmanager
def _replacing(target: bytes, entry: files.Entry) -> Iterator[BinaryIO]:
    draft = _draft_beside(target)
    try:
        with _creating(draft, entry) as file:
            yield file
            file.flush()
            os.fchmod(file.fileno(), entry.mode & 0o777)
            os.utime(file.fileno(), ns=(entry.modified_ns, entry.modified_ns))
        if not _holds(target, entry, draft):
            os.rename(draft, target)
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _holds(target: bytes, entry: files.Entry, draft: bytes) -> bool:
    """In a shared folder it may be the original, which must not give way to an unsynced copy."""
    try:
        found = os.stat(target)
        is_alike = (found.st_mode, found.st_mtime_ns) == (entry.mode, entry.modified_ns)
        return is_alike and filecmp.cmp(target, draft, shallow=False)
    except OSError:
        return False
