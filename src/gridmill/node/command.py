"""The command line that runs a script."""

import os
import shlex
from typing import NamedTuple

from gridmill.link.node import Payload
from gridmill.model.details import StartMode
from gridmill.model.text import to_bytes, to_text

_LOGIN_SHELLS = frozenset(b"ash bash dash fish ksh ksh93 mksh sh yash zsh".split())
_C_SHELLS = frozenset(b"bsd-csh csh tcsh".split())
_LONGEST_INTERPRETER_LINE = 4096


class Command(NamedTuple):
    arguments: list[bytes]
    stdin: bytes = b""


class SearchPath(NamedTuple):
    """What becomes of PATH after the profiles, which on many systems replace it."""

    submitted: bytes | None
    """The job's own, which is put back."""
    commands: bytes
    """Otherwise this folder goes first, so that the job finds gridmill's qsub."""

    def as_word(self) -> bytes:
        if self.submitted is not None:
            return _quoted(self.submitted)
        return _quoted(self.commands) + b':"$PATH"'


def command_for(
    direct: list[bytes], shell: bytes, login: SearchPath | None, stdin: bytes
) -> Command:
    """Return how to run a job's own command line.

    A login shell reads the profiles and then becomes the script, which so gets the job's signals
    and gives the job its status.
    """
    name = os.path.basename(shell)
    if login is None or name not in _LOGIN_SHELLS | _C_SHELLS:
        return Command(direct)
    run = b" ".join([b"exec", *map(_quoted, direct)])
    if name in _LOGIN_SHELLS:
        return Command([shell, b"-l", b"-c", b"export PATH=%b; %b" % (login.as_word(), run)])
    line = b"setenv PATH %b; %b < %b" % (login.as_word(), run, _quoted(stdin))
    # A C shell is a login shell only if -l is its one argument.
    escaped = line.replace(b"!", b"\\!").replace(b"\n", b"\\\n")
    return Command([shell, b"-l"], stdin=escaped + b"\n")


def interactive_command(direct: list[bytes], shell: bytes, login: SearchPath | None) -> Command:
    """Return how to run a command, or else the shell, whose standard input is its user's."""
    if os.path.basename(shell) in _C_SHELLS:
        return Command(direct or [shell, *[b"-l"] * (login is not None)])
    return command_for(direct or [shell], shell, login, b"")


def command_line(mode: StartMode, payload: Payload, path: bytes, shell: bytes) -> list[bytes]:
    """Return what runs a job whose script is saved at `path`.

    The `#!` line is read here rather than by the kernel, so the spool may be mounted `noexec`.
    """
    interpreter = []
    match mode:
        case StartMode.PROGRAM:
            return list(payload.arguments)
        case StartMode.COMMAND:
            return [shell, b"-c", b" ".join(payload.arguments)]
        case StartMode.INTERPRETER if payload.script.startswith(b"#!"):
            line = payload.script[2:_LONGEST_INTERPRETER_LINE].partition(b"\n")[0]
            interpreter = line.strip().split(maxsplit=1)
    return [*(interpreter or [shell]), path, *payload.arguments]


def _quoted(word: bytes) -> bytes:
    return to_bytes(shlex.quote(to_text(word)))
