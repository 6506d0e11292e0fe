"""A daemon may be signalled again while it stops."""

import subprocess
import sys

DAEMON = """
import asyncio, contextlib, signal
from gridmill.link.stopping import cancel_on

class Loop(asyncio.SelectorEventLoop):
    def remove_signal_handler(self, number):
        signal.raise_signal(number)
        return super().remove_signal_handler(number)

async def serve():
    cancel_on(signal.SIGTERM)
    signal.raise_signal(signal.SIGTERM)
    await asyncio.Event().wait()

with contextlib.suppress(asyncio.CancelledError), asyncio.Runner(loop_factory=Loop) as runner:
    runner.run(serve())
"""


def test_a_signal_while_its_loop_closes_leaves_no_traceback():
    done = subprocess.run([sys.executable, "-c", DAEMON], capture_output=True, check=True)
    assert done.stderr == b""
