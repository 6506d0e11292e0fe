"""A client's blocking connection to the server, and the frames that travel on it.

A frame is four bytes of length, one byte that says what kind it is, and a body. Every classic
command imports this module, so it uses only what the interpreter starts with.
"""

import _socket
import posix
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridmill.link.munge import Munge, Seals

PROTOCOL = b"\x03"
"""The first byte of each request's body. It changes when either protocol does."""

# From a client:
COMMAND = b"C"  # a classic command's name, circumstances and arguments, parted by NULs
CALL = b"A"  # a request of the Python interface
ANSWER = b"Y"  # what the server asked for
FAILURE = b"N"  # why that could not be had, in words
CREDENTIAL = b"M"  # MUNGE's, for the frame before it
# From the gateway of a host that is not the server's:
CHALLENGE = b"m"  # every frame needs a credential, bound to this
AWAY = b"?"  # why there is no link to the server, in words
# From the server:
REPLY = b"R"  # to a call
REFUSAL = b"!"  # of the connection itself, in words
STDOUT = b"1"
STDERR = b"2"
ROWS = b"3"  # more of STDOUT, to be `expanded`
EXIT = b"X"
FOLLOW = b"W"  # instead of EXIT: the job whose end is to be asked for, with FOLLOWER
ATTACH = b"T"  # likewise: the interactive job to ask for with ATTACHER, and if it has a terminal
JOINED = b"J"  # to that: what follows is between the command and the job's shepherd
# The server's questions to a classic command:
ASK_STDIN = b"i"
ASK_LINE = b"l"  # from the terminal, after a prompt
ASK_FILE = b"f"
ASK_ENVIRONMENT = b"e"
ASK_IS_FOLDER = b"d"
ASK_DEFAULTS = b"r"  # the files called .sge_request

FOLLOWER = "qsub:follow"
"""The command that a waiting qsub turns into. Its arguments are the job, and maybe this:"""
INTERRUPTED = b"interrupted"
ATTACHER = "qsub:attach"
"""Likewise for an interactive job. Its arguments: the job, how far it is, the command's name."""
FIRST, AGAIN, PARTED = b"first", b"again", b"parted"

LENGTH_BYTES = 4
PATIENCE_SECONDS = 20.0
"""How long a client waits for a server that died to come back."""

_ROWS_AT_A_TIME = 32
"""About what a pipe holds."""
_RESTART_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 0.25
_O_PATH_DIRECTORY = posix.O_PATH | posix.O_DIRECTORY


class NoServerError(Exception):
    """Retrying is over, or pointless. The message says what to do."""


def frame(kind: bytes, body: bytes) -> bytes:
    return (len(body) + 1).to_bytes(LENGTH_BYTES) + kind + body


def expanded(rows: bytes) -> "Iterator[bytes]":
    """Yield, in pieces, the text of rows that have most of it in common.

    They come as their count, a `%` template, and each of its columns' cells, all parted by NULs.
    """
    size, template, *cells = rows.split(b"\0")
    count = int(size)
    for start in range(0, count, _ROWS_AT_A_TIME):
        end = min(start + _ROWS_AT_A_TIME, count)
        columns = [cells[top + start : top + end] for top in range(0, len(cells), count)]
        yield b"".join(map(template.__mod__, zip(*columns, strict=True)))


def peer_of(connection: _socket.socket) -> tuple[int, int]:
    """Return the pid and uid of the other end, as the kernel knows them."""
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    pid, uid = (int.from_bytes(credentials[at : at + 4], sys.byteorder) for at in (0, 4))
    return pid, uid


def request_id() -> bytes:
    """Return a name for one request. The time comes first so that the store appends them."""
    return b"%012x%b" % (time.time_ns() >> 20, posix.urandom(8).hex().encode())


def short_path(folder_fd: int, name: str) -> str:
    """Name a socket in an open folder, since a socket's own path is limited to 107 bytes."""
    return f"/proc/self/fd/{folder_fd}/{name}"


class Connection:
    """One connection. Its methods raise `ConnectionError` if the server goes away."""

    def __init__(self, home: bytes, timeout_seconds: float | None = None) -> None:
        self.socket = _socket.socket(_socket.AF_UNIX)
        if _socket.getdefaulttimeout() != timeout_seconds:  # A program's is for its own sockets.
            self.socket.settimeout(timeout_seconds)
        self.trouble = ""
        """Why the server is away, if this host knows."""
        self._home = home
        self._last_sent = (b"", b"")
        self._signer: tuple[Munge, Seals] | None = None
        self._refusal = b""
        try:
            folder_fd = posix.open(home, _O_PATH_DIRECTORY)
            try:
                self.socket.connect(short_path(folder_fd, "socket"))
                folder_owner = posix.fstat(folder_fd).st_uid
            finally:
                posix.close(folder_fd)
            # Anyone can make a folder in /var/tmp, and would be sent scripts and environments.
            if folder_owner not in (0, posix.geteuid()) and home.startswith(b"/var/tmp/"):
                raise NoServerError(f"{_shown(home)} belongs to another user")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.socket.close()

    def send(self, kind: bytes, body: bytes) -> None:
        self._last_sent = (kind, body)
        self._write(frame(kind, body) + (self._credential() if self._signer else b""))

    def receive(self) -> tuple[bytes, bytes]:
        while not self._refusal:
            header = self._read(LENGTH_BYTES + 1)
            kind = header[LENGTH_BYTES:]
            body = self._read(int.from_bytes(header[:LENGTH_BYTES]) - 1)
            if kind == AWAY:
                self.trouble = body.decode(errors="replace")
                raise ConnectionResetError
            if kind != CHALLENGE:
                return kind, body
            self._write(self._credential(body))
        return REFUSAL, self._refusal

    def _credential(self, challenge: bytes = b"") -> bytes:
        """Return the frame that proves who sent the last. Which munged to ask is the host's say."""
        from gridmill.link.munge import Munge, MungeError, Seals

        try:
            if self._signer is None:
                self._signer = Munge(posix.readlink(self._home + b"/munge")), Seals(challenge)
            munge, seals = self._signer
            return frame(CREDENTIAL, munge.encode(seals.next(*self._last_sent)))
        except (MungeError, OSError) as error:
            self._refusal = f"unauthorized cannot prove who you are: on this host, {error}".encode()
            return b""

    def _write(self, data: bytes) -> None:
        try:  # noqa: SIM105 (contextlib takes longer to import than a qsub to run)
            self.socket.sendall(data, _socket.MSG_NOSIGNAL)
        except ConnectionError:
            pass  # The server may have said why it hung up, which `receive` will find.

    def _read(self, size: int) -> bytes:
        pieces = []
        while size:
            piece = self.socket.recv(size)
            if not piece:
                raise ConnectionResetError
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)


class Dialer:
    """Connects on behalf of one request, again and again until its patience runs out."""

    def __init__(self, home: bytes, patience_seconds: float) -> None:
        self._home = home
        self._patience_seconds = patience_seconds
        self._pause_seconds = 0.0
        self._deadline = 0.0
        self._connected_at = 0.0
        self._last: Connection | None = None

    def connect(self) -> Connection:
        if self._connected_at:
            # A connection that lasted proves that the server was back: start counting anew.
            if time.monotonic() - self._connected_at > _RESTART_SECONDS:
                self._deadline = 0.0
            self._pause()
        while True:
            try:
                connection = Connection(self._home)
            except FileNotFoundError:
                self._check_restart_is_likely()
            except ConnectionError:
                pass
            except OSError as error:
                raise NoServerError(f"{_shown(self._home)}: {error.strerror}") from None
            else:
                self._connected_at, self._last = time.monotonic(), connection
                return connection
            self._pause()

    def _check_restart_is_likely(self) -> None:
        """A server removes its socket when told to stop, which marks the folder with the time."""
        try:
            server_home = posix.readlink(self._home + b"/socket").rpartition(b"/")[0]
        except OSError:
            server_home = self._home
        try:
            posix.stat(server_home + b"/state")
            stopped_seconds = time.time() - posix.stat(server_home).st_mtime
        except OSError:
            raise NoServerError(
                f"there is no installation in {_shown(self._home)}; start one with: gridmill up"
            ) from None
        if stopped_seconds > _RESTART_SECONDS and self._patience_seconds <= PATIENCE_SECONDS:
            raise self._not_running()

    def _pause(self) -> None:
        self._deadline = self._deadline or time.monotonic() + self._patience_seconds
        if time.monotonic() >= self._deadline:
            raise self._not_running()
        self._pause_seconds = min(2 * self._pause_seconds or 0.01, _LONGEST_PAUSE_SECONDS)
        time.sleep(self._pause_seconds)

    def _not_running(self) -> NoServerError:
        if self._last and self._last.trouble:
            return NoServerError(self._last.trouble)
        return NoServerError(
            f"the server in {_shown(self._home)} is not running; start it with: gridmill up"
        )


def _shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")
