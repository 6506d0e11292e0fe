"""The daemons' Unix sockets, at paths of any length."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gridmill.link.dial import short_path

BACKLOG = 4096


def listen_at(path: Path, mode: int = 0o600) -> socket.socket:
    """Replace whatever is at `path` with a listening socket, leaving no gap."""
    listener = socket.socket(socket.AF_UNIX)
    draft = path.with_name(path.name + ".new")
    draft.unlink(missing_ok=True)
    with _reaching(draft) as address:
        listener.bind(address)
    draft.chmod(mode)
    listener.listen(BACKLOG)
    draft.replace(path)
    return listener


def connect_to(path: Path) -> socket.socket | None:
    """Return a connection to a daemon's socket, or None if nothing listens there."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _reaching(path) as address:
            connection.connect(address)
    except (FileNotFoundError, ConnectionError):
        connection.close()
        return None
    return connection


@contextmanager
def _reaching(path: Path) -> Iterator[str]:
    folder_fd = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield short_path(folder_fd, path.name)
    finally:
        os.close(folder_fd)
