"""What every `gridmill` command prints in the same way."""

import sys

import msgspec


def print_json(value: object) -> None:
    print(msgspec.json.encode(value).decode())


def tell(message: str) -> None:
    """Say something that is no part of the result."""
    print(f"gridmill: {message}", file=sys.stderr)
