"""Starting one more process of a run, as its owner and within its limits."""

import fcntl
import os
import termios
from contextlib import AbstractContextManager, ExitStack
from subprocess import DEVNULL, Popen
from typing import NamedTuple

from gridmill.link.sessions import Request, as_winsize
from gridmill.model.details import Environment
from gridmill.node.containment.run import Containment
from gridmill.node.identity import Account, acting_as
from gridmill.node.tasks.poller import kept


class Streams(NamedTuple):
    """One side's descriptors. With a terminal, they are copies of one."""

    stdin: int
    stdout: int
    stderr: int


class Workplace(NamedTuple):
    """What all the processes of a run have in common on one node."""

    account: Account
    umask: int
    folder: bytes
    command: list[bytes]
    """The job's own."""
    inherited: Environment
    imposed: Environment
    """What the dialect and the node set, over whatever a job or a task brings."""
    containment: Containment

    def entered(self) -> AbstractContextManager[None]:
        return acting_as(self.account, self.umask)

    def start(
        self, arguments: list[bytes], streams: Streams, *, has_terminal: bool = False
    ) -> Popen[bytes]:
        """Call this having `entered`."""
        return self.containment.spawn(
            arguments,
            _take_terminal if has_terminal else None,
            stdin=streams.stdin,
            stdout=streams.stdout,
            stderr=streams.stderr,
            cwd=self.folder,
            env=self.inherited | self.imposed,
            start_new_session=True,
        )

    def open_streams(self, request: Request) -> tuple[Streams, Streams]:
        """Return the shepherd's ends and the tasks'. They are the owner's, as /dev/stdout needs."""
        with ExitStack() as originals, ExitStack() as undo:
            with self.entered():
                if request.winsize:
                    ends = [_closing(originals, *os.openpty())] * 3
                    fcntl.ioctl(ends[0][0], termios.TIOCSWINSZ, as_winsize(request.winsize))
                else:
                    ends = [_closing(originals, *os.pipe()) for _ in range(3)]
                    ends[0] = ends[0][::-1]
            ours, theirs = (
                Streams(*(_closing(undo, kept(each))[0] for each in side))
                for side in zip(*ends, strict=True)
            )
            for descriptor in ours:
                os.set_blocking(descriptor, False)
            undo.pop_all()
        return ours, theirs

    def spawn(self, request: Request, position: int, streams: Streams) -> Popen[bytes]:
        """Call this having `entered`. A request with no arguments is for the job's own command."""
        arguments = request.arguments or self.command
        if request.through_shell:
            arguments = [self.account.shell, b"-c", b" ".join(arguments)]
        tasks_own = self._replace(
            folder=request.folder or self.folder,
            inherited=self.inherited | _variables(request.passed_on),
            imposed=self.imposed | _variables(request.tasks[position]),
        )
        streams = streams if request.has_stdin else streams._replace(stdin=DEVNULL)
        return tasks_own.start(arguments, streams, has_terminal=bool(request.winsize))


def _closing(stack: ExitStack, *descriptors: int) -> tuple[int, ...]:
    for descriptor in descriptors:
        stack.callback(os.close, descriptor)
    return descriptors


def _take_terminal() -> None:
    fcntl.ioctl(1, termios.TIOCSCTTY, 0)


def _variables(entries: list[bytes]) -> Environment:
    return {name: value for name, _, value in (each.partition(b"=") for each in entries) if name}
