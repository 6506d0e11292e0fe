"""Waiting on conditions."""

import time

from gridmill.node.processes import inspect


def eventually(condition, seconds=90):
    """Return the first true value of `condition()`. The time allows for an emulated machine."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.01)
    return value


def is_alive(pid):
    return inspect(pid) is not None


def wait_until_gone(*pids):
    eventually(lambda: not any(map(is_alive, pids)))
