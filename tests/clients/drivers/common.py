"""What the drivers share. They run among the tools, where gridmill is only its commands."""

import sys
import time
from pathlib import Path

VARIANT = sys.argv[-1]
HERE = Path.cwd()
LOOPBACK = "127.0.0.1"
FOREVER = "sleep 600"


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.1)
    return value
