"""What several commands print in the same way."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

import msgspec

DIALECT_NAMES = {"torque": "Torque", "pbspro": "PBS Pro", "sge": "Grid Engine"}


def print_json(value: object) -> None:
    print(msgspec.json.encode(value).decode())


def tell(message: str) -> None:
    """Say something that is no part of the result."""
    print(f"gridmill: {message}", file=sys.stderr)


@contextmanager
def logging_to(path: str | None) -> Iterator[None]:
    """Append to a file, if one is named, what would go to stderr."""
    if not path:
        yield
        return
    with open(path, "a", encoding="utf-8") as log, redirect_stderr(log):
        yield
