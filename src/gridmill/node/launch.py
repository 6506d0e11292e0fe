"""Starting one run: its spool files as the node, then all else as its owner."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from subprocess import DEVNULL, Popen

from gridmill.link.home import Home
from gridmill.link.node import Payload, Place, Start
from gridmill.link.programs import USER_PATH
from gridmill.link.sessions import TOKEN_VARIABLE
from gridmill.model.details import Environment
from gridmill.model.outcome import Cause
from gridmill.model.text import printable, to_text
from gridmill.node.command import (
    Command,
    SearchPath,
    command_for,
    command_line,
    interactive_command,
)
from gridmill.node.containment.run import Containment
from gridmill.node.identity import Account, account_of, acting_as, as_node
from gridmill.node.records import RunRecord
from gridmill.node.scratch import Scratch
from gridmill.node.spool import Spool
from gridmill.node.tasks.workplace import Streams, Workplace
from gridmill.node.transfer import sandbox
from gridmill.node.transfer.diversion import divert
from gridmill.node.transfer.line import TransferError
from gridmill.node.transfer.parcel import Parcel
from gridmill.node.transfer.staging import IsStopped, stage_in
from gridmill.node.userfiles import expanded, open_output, output_path

_ACTION_CHARACTERS = 1000
_NOWHERE = os.devnull.encode()
_NODE_TROUBLE = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


class LaunchError(Exception):
    def __init__(self, cause: Cause, action: str, error: OSError | TransferError | str) -> None:
        self.cause = cause
        said = getattr(error, "strerror", None) or error
        self.detail = printable(f"cannot {action[:_ACTION_CHARACTERS]}: {said}")
        super().__init__(self.detail)


class Launch:
    """One run's start, and what stays open until its end."""

    workplace: Callable[[Containment], Workplace]
    """Set by `prepare`."""

    def __init__(self, record: RunRecord, start: Start, spool: Spool, home: Home) -> None:
        self.outputs: tuple[bytes, ...] = ()
        self.output_starts: tuple[int, ...] = ()
        self.imposed: Environment = {}
        self._record = record
        self._start = start
        self._spool = spool
        self._home = home
        self._descriptors: list[int] = []
        self._inputs = ExitStack()
        self._stdin = DEVNULL
        self._account: Account | None = None

    @property
    def streams(self) -> tuple[int, int]:
        """Its stdout and stderr, if it has such on this node."""
        descriptors = self._descriptors or [DEVNULL]
        return descriptors[0], descriptors[-1]

    def prepare(self, payload: Payload, scratch: Scratch, is_stopped: IsStopped) -> None:
        """Like `spawn`, this may raise `LaunchError`, with nothing of the job having run."""
        layout = self._start.layout
        try:
            account = self._account = account_of(self._start.owner)
        except OSError as error:
            raise LaunchError(Cause.NO_ACCOUNT, "run as the job's owner", error) from None
        inherited, self.imposed = self._inherited(account, payload), self._imposed()
        variables, input_path = inherited | self.imposed, _NOWHERE
        if layout.stdin:
            base = payload.start_folder or account.home
            input_path = expanded(layout.stdin, base, account.home, variables)
        command = self._command(account, payload, input_path)
        try:
            self._spool.fill(
                payload.script, account.uid, layout, has_hooks=bool(self._record.hooks)
            )
            if command.stdin:
                commands = self._spool.open_input(command.stdin)
                self._stdin = self._inputs.enter_context(commands).fileno()
            with acting_as(account, payload.umask):
                scratch.make(self._record.scratch, account)
                folder = self._open_files(account, payload, variables, is_stopped)
                if layout.stdin:
                    opened = _open_input(input_path, self._inputs)
                    self._stdin = self._stdin if command.stdin else opened
        except OSError as error:
            action = f"create {os.fsdecode(error.filename or self._spool.folder)}"
            # A quota is this user's trouble, for which the others must not wait.
            cause = Cause.LAUNCH_FAILED if error.errno == errno.EDQUOT else Cause.NOT_STARTED
            raise LaunchError(cause, action, error) from None
        self.imposed |= self._places(folder, input_path)
        setting = (account, payload.umask, folder, command.arguments, inherited, self.imposed)
        self.workplace = partial(Workplace, *setting)

    def spawn(self, workplace: Workplace) -> Popen[bytes]:
        try:
            with self._inputs, workplace.entered():
                return workplace.start(workplace.command, Streams(self._stdin, *self.streams))
        except OSError as error:
            # With no file's name it is the fork that failed, and not something of the user's.
            if error.errno in _NODE_TROUBLE and not error.filename:
                raise LaunchError(Cause.NOT_STARTED, "start a process", error) from None
            culprit = error.filename or workplace.command[0]
            action = f"{'enter' if culprit == workplace.folder else 'run'} {to_text(culprit)}"
            raise LaunchError(Cause.LAUNCH_FAILED, action, error) from None

    def remove_transient_outputs(self) -> None:
        """Remove only a plain file that is still the one opened, and holds no other stream."""
        account, transient = self._account, self._start.layout.transient
        assert account is not None
        if len(transient) == 1 and self._share_a_file():
            return
        for position in transient:
            if self._start.output_hosts:
                self._parcel.drop_output(position)
            with suppress(OSError), acting_as(account):
                found, opened = os.lstat(self.outputs[position]), self._descriptors[position]
                if stat.S_ISREG(found.st_mode) and os.path.samestat(found, os.fstat(opened)):
                    os.unlink(self.outputs[position])

    def tell(self, notice: str) -> None:
        """Add a last line to the job's stderr, if that is open and will take it at once."""
        if self._account and self._descriptors:
            os.set_blocking(self._descriptors[-1], False)
            with acting_as(self._account):
                self._write_notice(notice)

    def close(self) -> None:
        self._inputs.close()
        while self._descriptors:
            # On NFS this reports a failed write, of which the job has been told already.
            with suppress(OSError):
                os.close(self._descriptors.pop())

    def _share_a_file(self) -> bool:
        """Tell whether stdout and stderr were opened separately, and yet are one file."""
        with suppress(OSError):
            return len(self._descriptors) > 1 and os.path.sameopenfile(*self._descriptors)
        return True

    def _command(self, account: Account, payload: Payload, input_path: bytes) -> Command:
        start, login = self._start, None
        if start.login_shell:
            login = SearchPath(payload.environment.get(b"PATH"), self._spool.commands)
        shell = payload.shell or start.shell or account.shell
        direct = command_line(start.start_mode, payload, self._spool.script, shell)
        if start.role == "terminal":
            return interactive_command(direct if payload.arguments else [], shell, login)
        return command_for(direct, shell, login, input_path)

    def _inherited(self, account: Account, payload: Payload) -> Environment:
        return {
            **account.variables,
            b"SHELL": self._start.shell or account.shell,
            b"PATH": b"%b:%b" % (self._spool.commands, USER_PATH.encode()),
            **payload.environment,
        }

    def _imposed(self) -> Environment:
        return {
            **self._start.layout.variables,
            **self._spool.variables(self._start.layout),
            b"TMPDIR": self._record.scratch,
            TOKEN_VARIABLE: self._record.token.encode(),
        }

    def _places(self, folder: bytes, stdin: bytes) -> Environment:
        outputs = self.outputs or (_NOWHERE,)
        paths: dict[Place, bytes] = {
            **self._spool.places,
            "folder": folder,
            "scratch": self._record.scratch,
            "stdin": stdin,
            "stdout": outputs[0],
            "stderr": outputs[-1],
        }
        return {name: paths[place] for name, place in self._start.layout.places.items()}

    def _open_files(
        self, account: Account, payload: Payload, variables: Environment, is_stopped: IsStopped
    ) -> bytes:
        """Return the folder to start in."""
        self._open_outputs(account, variables)
        self._note_output_starts()
        if self._start.may_travel:
            self.imposed |= self._stage(account, variables, is_stopped)
        return payload.start_folder or self._home_or_root(account)

    def _open_outputs(self, account: Account, variables: Environment) -> None:
        # Stderr comes first, so that it can say what is wrong with stdout.
        for position, destination in reversed([*enumerate(self._start.layout.destinations)]):
            path = output_path(destination, account.home, variables)
            diverted = self._divert(position, path) if self._start.output_hosts else None
            try:
                descriptor, path = diverted or (open_output(path, append=self._start.append), path)
            except OSError as error:
                raise LaunchError(Cause.NO_OUTPUT, f"write {to_text(path)}", error) from None
            self._descriptors.insert(0, descriptor)
            self.outputs = (path, *self.outputs)

    def _note_output_starts(self) -> None:
        if self._start.layout.appends:
            with suppress(OSError):
                sizes = tuple(os.fstat(each).st_size for each in self._descriptors)
                self.output_starts = sizes if any(sizes) else ()

    def _divert(self, position: int, path: bytes) -> tuple[int, bytes] | None:
        if path.startswith(self._record.scratch):
            return None
        try:
            return divert(self._home, self._start, self._parcel, position, path)
        except TransferError as error:
            host = self._start.output_hosts[position]
            raise LaunchError(Cause.NO_OUTPUT, f"write, on {host}", error) from None
        except OSError as error:
            raise LaunchError(Cause.NOT_STARTED, "spool the output", error) from None

    def _stage(
        self, account: Account, variables: Environment, is_stopped: IsStopped
    ) -> Environment:
        """Stage in, and note what is to be staged out. Return the variables that this adds."""
        start, home, added = self._start, account.home, {}
        for position, named in enumerate(start.stage_in):
            path = expanded(named, home, home, variables)
            with _staging_in(to_text(path)):
                stage_in(self._home, start.run, position, path, is_stopped)
        if start.sandbox:
            with _staging_in("its sandbox"):
                folder = sandbox.unpack(self._home, self._record, account, is_stopped)
            added[b"GRIDMILL_SANDBOX"] = folder
            streams = [os.path.join(folder, b"work", each) for each in start.sandbox.streams]
            self.outputs = tuple(streams) or self.outputs
        if is_stopped():
            raise LaunchError(Cause.LAUNCH_FAILED, "start", InterruptedError("it was stopped"))
        if sources := [expanded(named, home, home, variables) for named in start.stage_out]:
            try:
                with as_node():
                    self._parcel.plan_trees(sources)
            except OSError as error:
                raise LaunchError(Cause.NOT_STARTED, "write to the spool", error) from None
        return added

    @cached_property
    def _parcel(self) -> Parcel:
        return Parcel(self._home, self._record)

    def _home_or_root(self, account: Account) -> bytes:
        if os.path.isdir(account.home):
            return account.home
        self._write_notice(f"no home directory {printable(to_text(account.home))}; starting in /")
        return b"/"

    def _write_notice(self, notice: str) -> None:
        if self._descriptors:
            with suppress(OSError):
                line = f"{self._start.layout.notice_prefix}{notice}\n"
                os.write(self._descriptors[-1], line.encode())


@contextmanager
def _staging_in(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, TransferError) as error:
        is_unreached = isinstance(error, TransferError) and error.path is None
        cause = Cause.POSTPONED if is_unreached else Cause.LAUNCH_FAILED
        raise LaunchError(cause, f"stage in {what}", error) from None


def _open_input(path: bytes, stack: ExitStack) -> int:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    except OSError as error:
        raise LaunchError(Cause.LAUNCH_FAILED, f"read {to_text(path)}", error) from None
    stack.callback(os.close, descriptor)
    os.set_blocking(descriptor, True)
    return descriptor
