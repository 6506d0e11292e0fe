"""Work that can hang, kept off the event loop."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

Result = TypeVar("Result")


def in_thread(work: Callable[[], Result]) -> asyncio.Future[Result]:
    """Run `work` in a thread of its own. A pool could fill with hung work, and delay the exit."""
    future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
    threading.Thread(target=_carry_out, args=(work, future), daemon=True).start()
    return future


class Crew:
    """Threads that wait for brief and frequent work. An executor costs half as much again."""

    def __init__(self, size: int) -> None:
        self._queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        for _ in range(size):
            threading.Thread(target=self._serve, daemon=True).start()

    def do(self, work: Callable[[], Result]) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.put(partial(_carry_out, work, future))
        return future

    def _serve(self) -> None:
        while True:
            self._queue.get()()


def _carry_out(work: Callable[[], Result], future: asyncio.Future[Result]) -> None:
    def hand_over(settle: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The server has stopped meanwhile.
            future.get_loop().call_soon_threadsafe(lambda: None if future.done() else settle())

    if future.cancelled():
        return
    try:
        hand_over(partial(future.set_result, work()))
    except Exception as error:
        hand_over(partial(future.set_exception, error))
