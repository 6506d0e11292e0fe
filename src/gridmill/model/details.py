"""How a job is to be run: the private, bulky half of a job, which stays on disk."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct, msgpack

Environment = dict[bytes, bytes]
unpack_environment = msgpack.Decoder(Environment).decode


class StartMode(StrEnum):
    """What a job's first process is."""

    INTERPRETER = "interpreter"
    """The program on the script's `#!` line, or else the shell."""
    SHELL = "shell"
    """The shell, whatever the script's first line says; unless the site has `unix_behavior`."""
    COMMAND = "command"
    """There is no script: the shell is given the arguments, joined by blanks."""
    PROGRAM = "program"
    """There is no script and no shell: the first argument is the program."""


class Output(Struct, frozen=True, gc=False, omit_defaults=True):
    """Where a stream goes, as the user said it. The node, as the user, works out the file."""

    folder: bytes = b""
    """What a relative path starts from. Empty: the owner's home."""
    path: bytes = b""
    """May hold `$VARIABLES`. Empty, or a folder: the job's default file name there."""
    host: str = ""
    """Empty: the one from which the job was submitted."""


class Staged(Struct, frozen=True, gc=False):
    """A file that is copied to the job's node before it starts, or from there afterwards."""

    on_node: bytes
    elsewhere: Output


class Input(NamedTuple):
    name: bytes
    stored_as: bytes
    mode: int


class Sandbox(Struct, frozen=True, gc=False, omit_defaults=True):
    """The files of a JDL job, which the server keeps for its broker."""

    inputs: tuple[Input, ...] = ()
    outputs: tuple[bytes, ...] = ()
    """Paths and globs within the job's folder."""
    streams: tuple[bytes, ...] = ()
    """Where its script sends stdout and stderr, from that folder; one path if they are joined."""


class Details(Struct, frozen=True, gc=False, omit_defaults=True):
    script: bytes = b""
    """The digest under which the script is stored."""
    environment: bytes = b""
    """The digest of the variables that came with the job."""
    arguments: tuple[bytes, ...] = ()
    shell: bytes = b""
    """Empty: with `StartMode.INTERPRETER` the owner's login shell, and otherwise the queue's."""
    start_folder: bytes = b""
    """Empty: the owner's home."""
    submit_folder: bytes = b""
    submit_arguments: bytes = b""
    umask: int = 0o077
    stdout: Output = Output()
    stderr: Output = Output()
    output_stem: bytes = b""
    """What default file names start with: the job's name when it was submitted."""
    join: str = "n"
    """`oe`: both streams go to the stdout file; `eo`: to the stderr file; `n`: neither."""
    keep: str = "n"
    """The streams, `o` and `e`, that go to their default names in the owner's home."""
    remove: str = ""
    """The streams whose files are removed if the job succeeds."""
    stage_in: tuple[Staged, ...] = ()
    stage_out: tuple[Staged, ...] = ()
    start_mode: StartMode = StartMode.INTERPRETER
    script_path: bytes = b""
    """As it was named at submission, where the dialect shows that."""
    stdin: bytes = b""
    """A file on the job's node. Empty: /dev/null."""
    task_range: tuple[int, int, int] | None = None
    """An array's first index, bound and step as they were given. No task need have the bound."""
    sandbox: Sandbox | None = None

    @property
    def streams(self) -> str:
        """Those of `o` and `e` that have a file of their own."""
        return "oe" if self.join == "n" else self.join[0]
