"""Work that can hang, kept off the event loop."""

import asyncio
import errno
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar

Result = TypeVar("Result")

_MOMENT_SECONDS = 0.0005
_LONGEST_PAUSE_SECONDS = 0.1


def in_thread(work: Callable[[], Result]) -> asyncio.Future[Result]:
    """Run `work` in a thread of its own. A pool could fill with hung work, and delay the exit."""
    future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()

    def hand_over(settle: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The server has stopped meanwhile.
            future.get_loop().call_soon_threadsafe(lambda: None if future.done() else settle())

    def run() -> None:
        try:
            hand_over(partial(future.set_result, work()))
        except Exception as error:
            hand_over(partial(future.set_exception, error))

    try:
        threading.Thread(target=run, daemon=True).start()
    except RuntimeError:
        future.set_exception(OSError(errno.EAGAIN, "no thread can be started"))
    return future


class Crew:
    """Threads for frequent work that takes a moment, unless it hangs.

    The loop stands still for that moment, which costs less than being woken would.
    """

    def __init__(self, size: int) -> None:
        self._queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        for _ in range(size):
            threading.Thread(target=self._serve, daemon=True).start()

    async def do(self, work: Callable[[], Result]) -> Result:
        outcomes: SimpleQueue[Result | Exception] = SimpleQueue()

        def run() -> None:
            try:
                outcomes.put(work())
            except Exception as error:
                outcomes.put(error)

        self._queue.put(run)
        try:
            outcome = outcomes.get(timeout=_MOMENT_SECONDS)
        except Empty:
            pause_seconds = _MOMENT_SECONDS
            while outcomes.empty():
                await asyncio.sleep(pause_seconds)
                pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
            outcome = outcomes.get()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _serve(self) -> None:
        while True:
            self._queue.get()()
