"""Reading the files that a command is given."""

from typing import BinaryIO

from gridmill.model import limits

STREAM = "-"


def opened(path: str) -> BinaryIO:
    """Open a file, or for `-` standard input."""
    return open(0 if path == STREAM else path, "rb")


def read_bounded(path: str) -> bytes:
    """Return a script or a file of configuration; of one that is too long, enough to tell that."""
    with open(path, "rb") as file:
        return file.read(limits.SCRIPT_BYTES + 1)
