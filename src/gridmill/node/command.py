"""The command line that runs a script."""

import os
import shlex
from typing import NamedTuple

from gridmill.model.text import to_bytes, to_text

_LOGIN_SHELLS = frozenset(b"ash bash dash fish ksh ksh93 mksh sh yash zsh".split())
_C_SHELLS = frozenset(b"bsd-csh csh tcsh".split())
_LONGEST_INTERPRETER_LINE = 4096


class Command(NamedTuple):
    arguments: list[bytes]
    stdin: bytes = b""


def command_for(
    script: bytes, path: bytes, arguments: tuple[bytes, ...], shell: bytes, *, login: bool
) -> Command:
    """Return how to run the script saved at `path`, by its `#!` line or else by `shell`.

    That line is read here rather than by the kernel, so the spool may be mounted `noexec`. A
    login shell reads the profiles and then becomes the script, which so gets the job's signals
    and gives the job its status.
    """
    interpreter = []
    if script.startswith(b"#!"):
        line = script[2:_LONGEST_INTERPRETER_LINE].partition(b"\n")[0]
        interpreter = line.strip().split(maxsplit=1)
    direct = [*(interpreter or [shell]), path, *arguments]
    name = os.path.basename(shell)
    if not login or name not in _LOGIN_SHELLS | _C_SHELLS:
        return Command(direct)
    line = b"exec " + to_bytes(shlex.join(map(to_text, direct)))
    if name in _LOGIN_SHELLS:
        return Command([shell, b"-l", b"-c", line])
    # A C shell is a login shell only if -l is its one argument.
    escaped = line.replace(b"!", b"\\!").replace(b"\n", b"\\\n")
    return Command([shell, b"-l"], stdin=escaped + b" < /dev/null\n")
