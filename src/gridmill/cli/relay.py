"""Every classic command: send the arguments, answer the server's questions, print, exit.

The server parses and renders, so this imports next to nothing and costs no more than starting
Python. It does not trust the server with more than the command needs: `_answer` is the whole
list of what can be asked for.
"""

import _signal  # type: ignore[import-not-found]
import posix
import sys
import time

from gridmill.link import dial
from gridmill.link.locate import current_folder, locate_home, request_defaults

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MAY_ASK = {
    "qsub": (
        dial.ASK_STDIN,
        dial.ASK_FILE,
        dial.ASK_ENVIRONMENT,
        dial.ASK_IS_FOLDER,
        dial.ASK_DEFAULTS,
    ),
    "qrsh": (dial.ASK_FILE, dial.ASK_ENVIRONMENT, dial.ASK_DEFAULTS),
    "qlogin": (dial.ASK_FILE, dial.ASK_ENVIRONMENT, dial.ASK_DEFAULTS),
    "qalter": (dial.ASK_ENVIRONMENT,),
    "qconf": (dial.ASK_FILE,),
    "qmgr": (dial.ASK_STDIN, dial.ASK_LINE),
}
_MAY_ATTACH = ("qsub", "qrsh", "qlogin")
_MOST_INPUT_BYTES = 4 * 1024 * 1024 + 1
"""One more than the longest script, so that the server can tell that it is too long."""
_HELD_OUTPUT_BYTES = 256 * 1024
"""Output is held back up to here, so that a request can be retried as if it were new."""
BROKEN_PIPE_STATUS, INTERRUPTED_STATUS = 141, 130
"""What a shell reports for SIGPIPE and SIGINT."""


class Relay:
    def __init__(self, name: str, arguments: list[bytes]) -> None:
        self.line: int | None = None
        """The connection, if the server has joined it to an interactive job."""
        self._name = name
        self._arguments = arguments
        self._answers: dict[tuple[bytes, bytes], bytes] = {}
        """Standard input and pipes can be read only once, however often a request is retried."""
        self._has_printed = False
        umask = posix.umask(0o077)
        circumstances = [current_folder(), b"%d" % umask, b"%d" % time.localtime().tm_gmtoff]
        in_sge_job = b"SGE_ROOT" in posix.environ and b"JOB_ID" in posix.environ
        dialects = [posix.environ.get(b"GRIDMILL_DIALECT", b""), b"sge" * in_sge_job]
        fields = [dial.request_id(), name.encode(), *circumstances, *dialects, *arguments]
        self.request = dial.PROTOCOL + b"\0".join(fields)

    def run(self, usual_patience_seconds: float = dial.PATIENCE_SECONDS) -> int:
        patience = posix.environ.get(b"PBS_CLIENTRETRY", b"")
        seconds = int(patience[:9]) if patience.isdigit() else usual_patience_seconds
        dialer = dial.Dialer(locate_home(), seconds)
        while True:
            try:
                connection = dialer.connect()
            except dial.NoServerError as error:
                return self._fail(f"cannot connect to server: {error}")
            try:
                return self._converse(connection)
            except ConnectionResetError:
                connection.close()
                if self._has_printed:
                    return self._fail("the server went away in the middle of its answer")

    def _converse(self, connection: dial.Connection) -> int:
        connection.send(dial.COMMAND, self.request)
        held = b""
        while True:
            kind, body = connection.receive()
            if kind in (dial.STDOUT, dial.ROWS):
                for output in dial.expanded(body) if kind == dial.ROWS else [body]:
                    held += output
                    if self._has_printed or len(held) > _HELD_OUTPUT_BYTES:
                        held = self._print(held)
            elif kind == dial.STDERR:
                held = self._print(held)
                write_all(2, body)
            elif kind == dial.EXIT:
                self._print(held)
                return body[0]
            elif kind == dial.FOLLOW:
                connection.close()
                return self._follow(body, held)
            elif kind == dial.ATTACH and self._name in _MAY_ATTACH:
                from gridmill.cli.classic.terminal import attach

                connection.close()
                return attach(self._name, body, held)
            elif kind == dial.JOINED:
                self._print(held)
                self.line = connection.socket.detach()
                return 0
            elif kind == dial.REFUSAL:
                return self._fail(body.partition(b" ")[2].decode(errors="replace"))
            else:
                held = self._print(held) if held else held
                try:
                    answer = self._answer(kind, body)
                except OSError as error:
                    connection.send(dial.FAILURE, str(error.strerror).encode())
                else:
                    connection.send(dial.ANSWER, answer)

    def _follow(self, job: bytes, held: bytes) -> int:
        """Wait for a job, through any absence of the server. An interrupt deletes it."""
        try:
            _signal.signal(_signal.SIGTERM, _signal.default_int_handler)
            self._print(held)
            return Relay(dial.FOLLOWER, [job]).run(float("inf"))
        except KeyboardInterrupt:
            Relay(dial.FOLLOWER, [job, dial.INTERRUPTED]).run()
            raise

    def _answer(self, question: bytes, subject: bytes) -> bytes:
        if question not in _MAY_ASK.get(self._name, ()) or (
            question == dial.ASK_FILE and subject not in self._arguments
        ):
            raise PermissionError(1, f"{self._name} does not give the server that")
        if question == dial.ASK_LINE:
            if not posix.isatty(0):
                raise OSError(0, "not a terminal")
            self._print(subject)
            return posix.read(0, _MOST_INPUT_BYTES)
        if question == dial.ASK_IS_FOLDER:
            posix.stat(subject + b"/.")
            return b""
        if question == dial.ASK_DEFAULTS:
            return request_defaults(posix.environ.get(b"HOME", b""))
        if (question, subject) not in self._answers:
            # The process's own copy of the environment is free of what Python adds to it.
            path = {dial.ASK_FILE: subject, dial.ASK_ENVIRONMENT: b"/proc/self/environ"}
            descriptor = posix.open(path[question], posix.O_RDONLY) if question in path else 0
            self._answers[question, subject] = _read(descriptor)
        return self._answers[question, subject]

    def _print(self, output: bytes) -> bytes:
        self._has_printed = True
        write_all(1, output)
        return b""

    def _fail(self, message: str) -> int:
        write_all(2, f"{self._name.partition(':')[0]}: {message}\n".encode())
        return 1


def _read(descriptor: int) -> bytes:
    pieces, size = [], 0
    while piece := posix.read(descriptor, min(64 * 1024, _MOST_INPUT_BYTES - size)):
        pieces.append(piece)
        size += len(piece)
    return b"".join(pieces)


def write_all(descriptor: int, data: bytes) -> None:
    unwritten = memoryview(data)
    while unwritten:
        try:
            unwritten = unwritten[posix.write(descriptor, unwritten) :]
        except BlockingIOError:
            time.sleep(0.001)  # The caller's pipe is non-blocking, and full.


def main(name: str) -> None:
    if sys.argv[1:2] in (["--help"], ["--version"]):
        if sys.flags.no_site:
            __import__("site").main()  # The dialects need the installed libraries.
        from gridmill.cli.help.about import print_about

        print_about(name, sys.argv[1], Relay(name, own_arguments()[:1]).request)
        return
    run_command(name, lambda: Relay(name, own_arguments()).run())


def own_arguments() -> list[bytes]:
    encoding = sys.getfilesystemencoding()
    return [argument.encode(encoding, "surrogateescape") for argument in sys.argv[1:]]


def run_command(name: str, command: "Callable[[], int]") -> None:
    """Exit with the status that a command returns."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if stream is None:  # It is closed, and the socket would take its number.
            posix.open(b"/dev/null", posix.O_RDWR)
    try:
        status = command()
    except BrokenPipeError:
        status = BROKEN_PIPE_STATUS
    except KeyboardInterrupt:
        status = INTERRUPTED_STATUS
    except OSError as error:
        sys.exit(f"{name}: {error.strerror}")
    # Shutting the interpreter down would take longer than everything above.
    posix._exit(status)
