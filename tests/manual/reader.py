"""Someone who types a page's commands, and compares what they print with the page."""

import os
import re
import signal
import subprocess
from contextlib import suppress

from harness.waiting import eventually

_LOOKING = re.compile(
    r"(cat|grep|checkjob|pbsnodes -l|qacct|qstat|showq|glite-wms-job-status"
    r"|gridmill (status|why|sites$))\b"
)
"""These change nothing, so the reader tries again until the cluster has caught up with the page."""
_FAILING = re.compile(r" # (refused|exits with)")
_ENDLESS = re.compile(r" # until Ctrl-C")


class Shell:
    """It keeps its variables and its folder from one command to the next."""

    def __init__(self, popen, folder):
        """`popen` starts a program as the shell's user, who must be able to write in `folder`."""
        self._script, self._output = folder / "command", folder / "output"
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        self._process = popen("/bin/bash", "-o", "pipefail", start_new_session=True, **pipes)

    @property
    def output(self):
        return self._output.read_text() if self._output.exists() else ""

    def run(self, command):
        self._write(command)
        return self._ask(f". {self._script} </dev/null >{self._output} 2>&1")

    def start(self, command):
        self._write(f"exec {command}")
        self._ask(f"{{ . {self._script} </dev/null >{self._output} 2>&1 & }}")

    def stop(self):
        self._ask("kill $!; wait $!")

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def _write(self, command):
        self._output.unlink(missing_ok=True)
        self._script.write_text(command + "\n")
        self._script.chmod(0o644)

    def _ask(self, line):
        self._process.stdin.write(f"{line}; echo $?\n".encode())
        self._process.stdin.flush()
        return int(self._process.stdout.readline())


def take(step, shell, patience_seconds=60):
    """Fail unless the step goes as its page says."""
    status = None

    def goes_as_shown():
        nonlocal status
        status = shell.run(step.command)
        return bool(status) == bool(_FAILING.search(step.command)) and is_shown()

    def is_shown():
        return step.agrees_with(shell.output) and "Traceback" not in shell.output

    try:
        if _ENDLESS.search(step.command):
            shell.start(step.command)
            eventually(is_shown, patience_seconds)
            shell.stop()
        elif _LOOKING.match(step.command):
            eventually(goes_as_shown, patience_seconds)
        else:
            assert goes_as_shown()
    except AssertionError:
        raise AssertionError(
            f"{step.user}@{step.host}: {step.command}\n--- the page shows:\n{step.shown}"
            f"--- it exited with {status}, and printed:\n{shell.output}"
        ) from None
