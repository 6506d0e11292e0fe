"""The site's own programs, the submit filter and sendmail, which run as the user concerned."""

import asyncio
import logging
import os
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from gridmill.link.node import Execute, Ran
from gridmill.link.programs import TIMEOUT_SECONDS, run_as
from gridmill.link.threads import in_thread
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Owner

if TYPE_CHECKING:
    from gridmill.server.nodelink import NodeLinks

_NODE_SECONDS, _NODE_POLL_SECONDS = 10.0, 0.05
_FILTERS_PER_USER = 4
_MAILS_WAITING = 10_000
_LAST_MAIL_SECONDS = 5.0
"""Half of the time that `gridmill down` gives the server."""
# The shell enters the user's folder, because root must not.
_IN_FOLDER = ["/bin/sh", "-c", 'cd -- "$0" 2>/dev/null; exec "$@"']

log = logging.getLogger(__name__)


class Mail(NamedTuple):
    owner: Owner
    sender: str
    recipients: list[str]
    message: bytes


Run = Callable[[Owner, list[bytes], bytes], Awaitable[Ran]]
"""Runs a command, with some standard input, as a user."""


class Programs:
    def __init__(self) -> None:
        self.run: Run = run_here
        self._turns = defaultdict[int, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_FILTERS_PER_USER)
        )
        self._mails: deque[tuple[str, Mail]] = deque()
        self._postman: asyncio.Task[None] | None = None

    async def filter_script(
        self, program: str, owner: Owner, script: bytes, arguments: list[bytes], folder: bytes
    ) -> tuple[bytes, list[str]]:
        """Return the script as the filter rewrites it, and what it has to say to the user."""
        command = [*map(os.fsencode, _IN_FOLDER), folder or b"/", os.fsencode(program), *arguments]
        async with self._turns[owner.uid]:
            ran = await self.run(owner, command, script)
        if ran.returncode or (script.strip() and not ran.stdout.strip()):
            said = " ".join(ran.stderr) or f"exit status {ran.returncode}, and no message"
            raise RefusedError(Fault.FILTERED, f"the site's submit filter refuses the job: {said}")
        return ran.stdout, ran.stderr

    def post(self, sendmail: str, mail: Mail) -> None:
        """Send mail in the background, one at a time."""
        if len(self._mails) < _MAILS_WAITING:
            self._mails.append((sendmail, mail))
        if self._postman is None or self._postman.done():
            self._postman = asyncio.create_task(self._deliver())

    async def finish_mail(self) -> None:
        if self._postman and not self._postman.done():
            log.info("waiting for mail to go out")
            await asyncio.wait([self._postman], timeout=_LAST_MAIL_SECONDS)
        if self._mails:
            log.warning("%d mails have not been sent", len(self._mails))

    async def _deliver(self) -> None:
        while self._mails:
            sendmail, mail = self._mails.popleft()
            words = [sendmail, "-oi", "-f", mail.sender, "--", *mail.recipients]
            ran = await self.run(mail.owner, list(map(os.fsencode, words)), mail.message)
            if ran.returncode:
                log.warning("sendmail failed for %s: %r", mail.owner.name, ran.stderr)


def can_run(program: str) -> bool:
    return bool(program) and os.access(program, os.X_OK)


async def run_on_node(links: "NodeLinks", owner: Owner, command: list[bytes], stdin: bytes) -> Ran:
    """For a server that cannot become users. A restart of its node must not cost a submission."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_NODE_SECONDS):
            while not links.on_host(links.own_host):
                await asyncio.sleep(_NODE_POLL_SECONDS)
    order = Execute(b"", owner, command, stdin)
    ran = await links.ask(links.own_host, order, TIMEOUT_SECONDS + _NODE_SECONDS)
    if isinstance(ran, Ran):
        return ran
    return Ran(1, b"", ["the node on the server's host, which runs it, is out of touch"])


def run_here(owner: Owner, command: list[bytes], stdin: bytes) -> Awaitable[Ran]:
    return in_thread(lambda: run_as(owner, command, stdin))
