"""What the commands that draw have in common."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import TextIO

from rich.console import Console
from rich.text import Text

from gridmill.model.text import printable

_PIPE_COLUMNS = 120
_REST_PER_SECOND_OF_ASKING = 100
_LONGEST_REST_SECONDS = 10.0
"""Most of a slow answer is spent waiting behind others, which costs the server nothing."""


def console_on(stream: TextIO) -> Console:
    """It colours only a terminal, and takes no string for markup."""
    is_terminal = stream.isatty()
    if isinstance(stream, TextIOWrapper):
        stream.reconfigure(errors="replace")  # Not every locale has the bars' characters.
    return Console(
        file=stream,
        force_terminal=is_terminal,
        width=None if is_terminal else _PIPE_COLUMNS,
        markup=False,
        emoji=False,
        highlight=False,
    )


def plain(text: str, style: str = "") -> Text:
    """Return someone's words in a form that cannot drive a terminal."""
    return Text(printable(text), style)


class Pace:
    """Keeps a display that polls from having the server's attention for over 1% of the time."""

    def __init__(self, least_seconds: float) -> None:
        self._least_seconds = self.rest_seconds = least_seconds

    @contextmanager
    def asking(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        earned = _REST_PER_SECOND_OF_ASKING * (time.monotonic() - began)
        self.rest_seconds = max(self._least_seconds, min(earned, _LONGEST_REST_SECONDS))
