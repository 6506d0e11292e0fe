"""What a command and a shepherd say to each other about some tasks, or a terminal. No I/O here.

A session outlasts the line that carries it, so a restart of the server or of an agent costs no
output and no exit status. Each side numbers its frames and keeps them until the other has dealt
with them. On a new line it sends them again, and the other side skips those that it has had.

A job may run a thousand launchers, so this imports as little as a classic command does.
"""

from gridmill.link import dial

SPOOL_VARIABLE = b"GRIDMILL_SPOOL"
"""Names a folder on the job's node, which holds these two:"""
DOOR, HOST_FILE = "tasks", "hosts"
TOKEN_VARIABLE = b"GRIDMILL_RUN"

# From a command to the shepherd on its own node, which answers with a line or `dial.REFUSAL`:
REACH = b"H"  # the run's token and, after a NUL, a host
LINE = b"L"  # comes with the descriptor, or with none if the server is away
# The first frames on each line. The shepherd or the server may say `dial.REFUSAL` instead:
READY = b"G"
OPEN = b"O"  # a `Request`
# From either side:
_DONE_WITH = b"K"  # so many numbered frames
# Numbered, from the command:
STDIN = b"0"  # empty at the end
RESIZE = b"w"  # a `struct winsize`
# Numbered, from the shepherd, as are `dial.STDOUT` and `dial.STDERR`:
ENDED = b"x"  # a task's position and return code, in digits
OVER = b"."

WINDOW_BYTES = 256 * 1024
PIECE_BYTES = 64 * 1024
WINSIZE_BYTES = 8
REATTACH_SECONDS = 120.0
"""How long an interactive job and its terminal wait for each other, while the server is away."""

_NUMBERED = (STDIN, RESIZE, dial.STDOUT, dial.STDERR, ENDED, OVER)
_NUMBER_BYTES = 8
_LARGEST_FRAME_BYTES = 4 * 1024 * 1024


class Request:
    """The tasks that a command wants on one node. They share its three streams."""

    def __init__(self, name: bytes) -> None:
        self.name = name
        """Random, and the same on every line of one session."""
        self.arguments: list[bytes] = []
        self.through_shell = False
        """The arguments are joined by blanks and given to the owner's shell, as by ssh."""
        self.folder = b""
        """Empty: where the job starts."""
        self.has_stdin = False
        self.winsize = b""
        """If there is to be a terminal."""
        self.passed_on: list[bytes] = []
        """`NAME=value` entries, which give way to what the node sets for a job."""
        self.tasks: list[list[bytes]] = []
        """For each task, the entries that give way to none."""

    def packed(self) -> bytes:
        fields = [self.name, self.folder, self.winsize.hex().encode()]
        fields += [b"y" * self.through_shell, b"y" * self.has_stdin]
        fields += [b"a" + word for word in self.arguments]
        fields += [b"p" + entry for entry in self.passed_on]
        for entries in self.tasks:
            fields += [b"t", *[b"v" + entry for entry in entries]]
        return b"\0".join(fields)

    @classmethod
    def unpacked(cls, body: bytes) -> "Request":
        """Raise `ValueError` if it is not one."""
        name, folder, winsize, through_shell, has_stdin, *fields = body.split(b"\0")
        request = cls(name)
        request.folder, request.winsize = folder, bytes.fromhex(winsize.decode())
        request.through_shell, request.has_stdin = bool(through_shell), bool(has_stdin)
        lists = {b"a": request.arguments, b"p": request.passed_on}
        for field in fields:
            if field == b"t":
                request.tasks.append([])
                lists[b"v"] = request.tasks[-1]
            elif field[:1] in lists:
                lists[field[:1]].append(field[1:])
            else:
                raise ValueError("this is not a request for tasks")
        if not request.tasks:
            raise ValueError("no task is asked for")
        return request


def as_winsize(data: bytes) -> bytes:
    return data[:WINSIZE_BYTES].ljust(WINSIZE_BYTES, b"\0")


def take_frame(buffer: bytearray) -> tuple[bytes, bytes] | None:
    """Remove the first frame, if it is whole. Raise `ValueError` if it is too long."""
    size = int.from_bytes(buffer[: dial.LENGTH_BYTES].ljust(dial.LENGTH_BYTES, b"\0"))
    if size > _LARGEST_FRAME_BYTES:
        raise ValueError(f"over the limit of {_LARGEST_FRAME_BYTES:,} bytes in one request")
    if len(buffer) < dial.LENGTH_BYTES + size:
        return None
    frame = bytes(buffer[dial.LENGTH_BYTES : dial.LENGTH_BYTES + size])
    del buffer[: dial.LENGTH_BYTES + size]
    return frame[:1], frame[1:]


class Conversation:
    """One side of a session."""

    def __init__(self) -> None:
        self.unsent = bytearray()
        """The caller removes what it has written to the line."""
        self._unread = bytearray()
        self._kept: list[bytes] = []
        self._kept_bytes = 0
        self._posted = self._received = self._confirmed = 0

    @property
    def has_room(self) -> bool:
        return self._kept_bytes < WINDOW_BYTES

    @property
    def is_settled(self) -> bool:
        """The other side has dealt with all that was posted."""
        return not self._kept

    def restart(self, first: bytes = b"") -> None:
        """Go on with a new line."""
        self.unsent = bytearray(first + b"".join(self._kept))
        self._unread.clear()
        self._confirmed = 0

    def post(self, kind: bytes, body: bytes = b"") -> None:
        frame = dial.frame(kind, self._posted.to_bytes(_NUMBER_BYTES) + body)
        self._posted += 1
        self._kept.append(frame)
        self._kept_bytes += len(frame)
        self.unsent += frame

    def confirm(self) -> None:
        """Say that all that was received has been dealt with. Repeat this once `unsent` is."""
        if self._confirmed < self._received and not self.unsent:
            self._confirmed = self._received
            self.unsent += dial.frame(_DONE_WITH, self._received.to_bytes(_NUMBER_BYTES))

    def receive(self, data: bytes) -> list[tuple[bytes, bytes]]:
        """Return the frames that are new. Raise `ValueError` if the bytes are not frames."""
        self._unread += data
        news = []
        while frame := take_frame(self._unread):
            kind, body = frame
            number = int.from_bytes(body[:_NUMBER_BYTES])
            if kind == _DONE_WITH:
                count = max(0, number - self._posted + len(self._kept))
                self._kept_bytes -= sum(map(len, self._kept[:count]))
                del self._kept[:count]
            elif kind not in _NUMBERED:
                news.append((kind, body))
            elif number == self._received:
                self._received += 1
                news.append((kind, body[_NUMBER_BYTES:]))
        return news
