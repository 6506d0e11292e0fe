"""A run's output files and scratch folder. Everything here is called with the owner's rights."""

import os
import re
import stat
from contextlib import suppress

from gridmill.link.node import Destination
from gridmill.link.paths import refusing_depth
from gridmill.model.details import Environment
from gridmill.model.limits import PATH_BYTES

_VARIABLE = re.compile(rb"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})")
# With O_NONBLOCK a FIFO that nobody reads is an error, not a wait without end. With O_APPEND
# streams and jobs that share a file do not write over each other.
_OPEN_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK


def expanded(path: bytes, folder: bytes, home: bytes, variables: Environment) -> bytes:
    """Return a path with its `$VARIABLES` and `~` filled in, and starting from `folder`."""

    def value(found: re.Match[bytes]) -> bytes:
        return variables.get(found[1] or found[2], found[0])[:PATH_BYTES]

    # Anything longer is refused by the kernel, and so is what remains of it here.
    path = _VARIABLE.sub(value, path)[:PATH_BYTES]
    if path == b"~" or path.startswith(b"~/"):
        path = home + path[1:]
    return os.path.join(folder, path)


def output_path(destination: Destination, home: bytes, variables: Environment) -> bytes:
    output = destination.output
    folder = output.folder or home
    if not output.path:
        return os.path.join(folder, destination.default_name) + destination.suffix
    path = expanded(output.path, folder, home, variables)
    try:
        mode = os.stat(path).st_mode
    except OSError:
        mode = stat.S_IFDIR if path.endswith(b"/") else stat.S_IFREG
    if stat.S_ISDIR(mode):
        return os.path.join(path, destination.default_name) + destination.suffix
    return path + destination.suffix if stat.S_ISREG(mode) else path


def open_output(path: bytes, *, append: bool) -> int:
    flags = _OPEN_FLAGS if append else _OPEN_FLAGS | os.O_TRUNC
    try:
        descriptor = os.open(path, flags, 0o666)
    except FileNotFoundError:
        with refusing_depth(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, flags, 0o666)
    os.set_blocking(descriptor, True)
    return descriptor


def remove_scratch(path: bytes) -> None:
    """Remove a run's TMPDIR, however deep it is, with any folders that the job made read-only."""
    try:
        os.rmdir(path)
    except FileNotFoundError:
        pass
    except NotADirectoryError:
        os.unlink(path)
    except OSError:
        _empty(path)
        os.rmdir(path)


def _empty(path: bytes) -> None:
    """`shutil.rmtree` would recurse, and keep a descriptor for each level."""
    folder = _open_folder(path, None)
    try:
        levels = [(os.fstat(folder), _remove_files(folder))]
        while (subfolders := levels[-1][1]) or len(levels) > 1:
            left, folder = folder, _open_folder(subfolders[-1] if subfolders else "..", folder)
            os.close(left)
            if subfolders:
                levels.append((os.fstat(folder), _remove_files(folder)))
            elif os.path.samestat(os.fstat(folder), levels[-2][0]):
                del levels[-1]
                os.rmdir(levels[-1][1].pop(), dir_fd=folder)
            else:
                raise OSError("a folder in it has been moved")
    finally:
        os.close(folder)


def _open_folder(name: bytes | str, parent: int | None) -> int:
    """`chmod` by name would follow a link, which anyone can put where a TMPDIR has been."""
    handle = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        if name != "..":
            with suppress(OSError):
                os.chmod(f"/proc/self/fd/{handle}", 0o700)
        return os.open(".", os.O_RDONLY, dir_fd=handle)
    finally:
        os.close(handle)


def _remove_files(folder: int) -> list[str]:
    """Return the names of the subfolders, which are left."""
    subfolders = []
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            subfolders.append(entry.name)
        else:
            os.unlink(entry.name, dir_fd=folder)
    return subfolders
