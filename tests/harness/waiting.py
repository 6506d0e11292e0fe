"""Waiting on conditions."""

import time

from gridmill.node.processes import inspect


def eventually(condition, seconds=90):
    """Return the first true value of `condition()`. The time allows for an emulated machine."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still not so after {seconds} s"
        # Many a condition runs a command, which would otherwise keep a CPU busy.
        time.sleep(min(0.01 + waited / 10, 0.25))
    return value


def is_alive(pid):
    return inspect(pid) is not None


def wait_until_gone(*pids):
    eventually(lambda: not any(map(is_alive, pids)))
