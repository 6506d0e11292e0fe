"""Running one of the site's own programs, for a bounded time, as some user."""

import os
import signal
import subprocess
from contextlib import suppress

from gridmill.link.node import Ran
from gridmill.model import limits
from gridmill.model.job import Owner
from gridmill.model.text import printable, to_text

TIMEOUT_SECONDS = 30
USER_PATH = "/usr/local/bin:/usr/bin:/bin"
SYSTEM_PATH = USER_PATH + ":/usr/sbin:/sbin"
_STDERR_BYTES = 4096


def run_as(owner: Owner, command: list[bytes], stdin: bytes) -> Ran:
    """Only root takes the owner's ids; anyone else serves no other user."""
    from tempfile import TemporaryFile  # A megabyte that most daemons never need.

    # With no ids to change, `Popen` need not copy this process, which costs more than the rest.
    must_change = os.geteuid() == 0 and (owner.uid, owner.gid) != (0, 0)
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
                    "PATH": USER_PATH if owner.uid else SYSTEM_PATH,
                    "USER": owner.name,
                    "LOGNAME": owner.name,
                },
                user=owner.uid if must_change else None,
                group=owner.gid if must_change else None,
                extra_groups=os.getgrouplist(owner.name, owner.gid) if must_change else None,
                start_new_session=True,
            )
            returncode = _wait(process)
            said = to_text(os.pread(stderr.fileno(), _STDERR_BYTES, 0)).splitlines()
            printed = os.pread(stdout.fileno(), limits.SCRIPT_BYTES + 1, 0)
            return Ran(returncode, printed, list(map(printable, said)))
    except subprocess.TimeoutExpired:
        return Ran(1, b"", [f"no answer in {TIMEOUT_SECONDS} s"])
    except (OSError, ValueError) as error:
        return Ran(1, b"", [printable(str(error))])


def _wait(process: subprocess.Popen[bytes]) -> int:
    try:
        return process.wait(TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        # It may be stuck in the kernel, on a dead mount, where no signal reaches it.
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
        raise
