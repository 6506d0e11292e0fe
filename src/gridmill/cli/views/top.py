"""`gridmill top`: asking, and the keyboard. `topview` draws."""

import os
import select
import signal
import sys
import termios
import time
import tty
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live

from gridmill.cli.printing import print_json
from gridmill.cli.views.screen import Pace, console_on
from gridmill.cli.views.topview import Snapshot, TopView
from gridmill.client import Client
from gridmill.model.errors import GridmillError, UnreachableError, suggestion
from gridmill.model.job import State
from gridmill.model.text import quoted

_JOBS_OF_EACH_STATE = 50
_SHOWN_STATES = (State.RUNNING, State.QUEUED, State.HELD, State.DEFERRED)
_STDIN = 0


def top(arguments: Namespace) -> int:
    console = console_on(sys.stdout)
    with Client(retry_seconds=0) as client:
        snapshot = _look(client, arguments.user, arguments.queue)
        if arguments.json:
            print_json(snapshot)
        elif arguments.once or not console.is_terminal or console.is_dumb_terminal:
            console.print(TopView(snapshot))
        else:
            _show_live(client, console, snapshot, arguments)
    return 0


def _look(client: Client, user: str, queue: str) -> Snapshot:
    """The search for a state is left out if the counts show that it would find nothing."""
    overview = client.overview()
    if queue and queue not in (known := [each.name for each in overview.queues]):
        raise GridmillError(f"there is no queue {quoted(queue)}{suggestion(queue, known)}")
    pages = [
        client.search(state=state, owner=user, queue=queue, limit=_JOBS_OF_EACH_STATE)
        for state in _SHOWN_STATES
        if overview.jobs[state]
    ]
    jobs = {job.id: job for page in pages for job in page.jobs}  # One may have moved meanwhile.
    return Snapshot(overview, list(jobs.values()), sum(page.total for page in pages))


def _show_live(client: Client, console: Console, snapshot: Snapshot, arguments: Namespace) -> None:
    pace, user, trouble = Pace(arguments.interval), arguments.user, ""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The terminal must be restored.
    with _single_keys(), Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            hint = (
                f"q quit   m {'all jobs' if user else 'my jobs'}   every {pace.rest_seconds:.2g} s"
            )
            live.update(TopView(snapshot, hint, trouble), refresh=True)
            key = _key_within(pace.rest_seconds)
            if key == b"q":
                return
            if key == b"m":
                user = "" if user else snapshot.overview.caller
            try:
                with pace.asking():
                    snapshot, trouble = _look(client, user, arguments.queue), ""
            except UnreachableError as error:
                trouble = str(error)


@contextmanager
def _single_keys() -> Iterator[None]:
    if not os.isatty(_STDIN):
        yield
        return
    before = termios.tcgetattr(_STDIN)
    tty.setcbreak(_STDIN)
    try:
        yield
    finally:
        termios.tcsetattr(_STDIN, termios.TCSAFLUSH, before)


def _key_within(seconds: float) -> bytes:
    """Return `q`, `m`, or nothing once the time is up. Other keys must not hurry the next look."""
    deadline, keyboard = time.monotonic() + seconds, [_STDIN] * os.isatty(_STDIN)
    while select.select(keyboard, [], [], max(deadline - time.monotonic(), 0))[0]:
        if (key := os.read(_STDIN, 1).lower() or b"q") in (b"q", b"m"):
            return key
    return b""
