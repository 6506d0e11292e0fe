"""Stopping a daemon that has an event loop."""

import asyncio
import signal
from collections.abc import Callable


def cancel_on(*numbers: int) -> Callable[[], object]:
    """Have these signals cancel the daemon's main task, which calls this. Return what they call."""
    task = asyncio.current_task()
    assert task is not None
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    # A loop closes the pipe that signals write to before it drops its handlers.
    task.add_done_callback(lambda _: signal.set_wakeup_fd(-1))
    return task.cancel
