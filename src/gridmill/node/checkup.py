"""The site's health check, which the agent runs again and again, in a thread.

As in Torque, a line that starts with ERROR is a complaint. So is any failure of the check itself.
"""

import os
import socket
import threading
from pathlib import Path

from gridmill.link.channel import Channel
from gridmill.link.frames import pack
from gridmill.link.node import REPORTS, Configure, Health
from gridmill.link.paths import out_of_users_reach
from gridmill.link.programs import run_as
from gridmill.model.text import printable, to_text


class Checkup:
    def __init__(self) -> None:
        ours, self._theirs = socket.socketpair()
        self.results = Channel(ours, REPORTS)
        self._superseded: threading.Event | None = None

    def configure(self, order: Configure) -> None:
        """Start over, with a result as soon as there is one."""
        if self._superseded:
            self._superseded.set()
            self._superseded = None
            if not order.check_program:
                self._theirs.sendall(pack(Health("")))
        if order.check_program:
            self._superseded = superseded = threading.Event()
            threading.Thread(target=self._repeat, args=(order, superseded), daemon=True).start()

    def _repeat(self, order: Configure, superseded: threading.Event) -> None:
        told = None
        while not superseded.is_set():
            complaint = _complaint_of(Path(order.check_program))
            if complaint != told and not superseded.is_set():
                self._theirs.sendall(pack(Health(printable(told := complaint))))
            superseded.wait(order.check_seconds)


def _complaint_of(program: Path) -> str:
    from gridmill.link.accounts import look_up  # It loads asyncio, a quarter of the agent's start.

    try:
        real = out_of_users_reach(program)
    except OSError as error:
        return f"{program} is not run: {error.strerror}"
    account = look_up(os.geteuid())
    assert account is not None
    ran = run_as(account.owner, [bytes(real)], b"")
    lines = [*to_text(ran.stdout).splitlines(), *ran.stderr]
    errors = [line for line in lines if line.startswith("ERROR")]
    if errors or not ran.returncode:
        return next(iter(errors), "")
    return next(filter(None, reversed(lines)), f"exit status {ran.returncode}")
