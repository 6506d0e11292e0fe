"""The site's own programs, the submit filter and sendmail, which run as the user concerned."""

import asyncio
import logging
import os
import signal
import subprocess
from collections import defaultdict, deque
from contextlib import suppress
from typing import NamedTuple

from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Owner
from gridmill.model.text import to_text
from gridmill.server.threads import in_thread

_TIMEOUT_SECONDS = 30
_FILTERS_PER_USER = 4
_STDERR_BYTES = 4096
_MAILS_WAITING = 10_000
# The shell enters the user's folder, because root must not.
_IN_FOLDER = ["/bin/sh", "-c", 'cd -- "$0" 2>/dev/null; exec "$@"']

log = logging.getLogger(__name__)


class Mail(NamedTuple):
    owner: Owner
    sender: str
    recipients: list[str]
    message: bytes


class Ran(NamedTuple):
    returncode: int
    stdout: bytes
    stderr: list[str]


class Programs:
    def __init__(self) -> None:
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
            ran = await in_thread(lambda: _run_as(owner, command, script))
        if ran.returncode or (script.strip() and not ran.stdout.strip()):
            said = " ".join(ran.stderr) or f"exit status {ran.returncode}, and no message"
            raise RefusedError(Fault.FILTERED, f"the site's submit filter refuses the job: {said}")
        return ran.stdout, ran.stderr

    def post(self, sendmail: str, mail: Mail) -> None:
        """Send mail in the background, one at a time. It is lost if the server stops first."""
        if len(self._mails) < _MAILS_WAITING:
            self._mails.append((sendmail, mail))
        if self._postman is None or self._postman.done():
            self._postman = asyncio.create_task(self._deliver())

    async def _deliver(self) -> None:
        while self._mails:
            await _send(*self._mails.popleft())


def can_run(program: str) -> bool:
    return bool(program) and os.access(program, os.X_OK)


async def _send(sendmail: str, mail: Mail) -> None:
    words = [sendmail, "-oi", "-f", mail.sender, "--", *mail.recipients]
    ran = await in_thread(lambda: _run_as(mail.owner, list(map(os.fsencode, words)), mail.message))
    if ran.returncode:
        log.warning("sendmail failed for %s: %r", mail.owner.name, ran.stderr)


def _run_as(owner: Owner, command: list[bytes], stdin: bytes) -> Ran:
    from tempfile import TemporaryFile  # A megabyte that most servers never need.

    as_root = os.geteuid() == 0
    try:
        with TemporaryFile() as given, TemporaryFile() as stdout, TemporaryFile() as stderr:
            given.write(stdin)
            given.seek(0)
            process = subprocess.Popen(
                command,
                stdin=given,
                stdout=stdout,
                stderr=stderr,
                cwd="/",
                env={
                    "PATH": "/usr/local/bin:/usr/bin:/bin",
                    "USER": owner.name,
                    "LOGNAME": owner.name,
                },
                user=owner.uid if as_root else None,
                group=owner.gid if as_root else None,
                extra_groups=os.getgrouplist(owner.name, owner.gid) if as_root else None,
                start_new_session=True,
            )
            returncode = _wait(process)
            return Ran(
                returncode,
                os.pread(stdout.fileno(), limits.SCRIPT_BYTES + 1, 0),
                to_text(os.pread(stderr.fileno(), _STDERR_BYTES, 0)).splitlines(),
            )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        timed_out = isinstance(error, subprocess.TimeoutExpired)
        return Ran(1, b"", [f"no answer in {_TIMEOUT_SECONDS} s" if timed_out else str(error)])


def _wait(process: subprocess.Popen[bytes]) -> int:
    try:
        return process.wait(_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        raise
