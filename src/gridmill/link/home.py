"""An installation's folder as its daemons see it: layout, safety and locks.

socket            the one thing that is open to other users
munge             a link to munged's socket, where clients must prove who they are
bin/              where MPI looks for Grid Engine's commands
accounting/       private: the accounting log
spool/bin/        links to the commands, for jobs' PATH
spool/undelivered/  output that is on its way to another host
spool/            running jobs' scripts and node files; can be passed through, not listed
state/            private: the database, options, keys, logs, locks and the nodes' sockets
state/nodes/N/    one node's journal, locks and shepherds' sockets
"""

import errno
import fcntl
import os
import socket
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gridmill.link.dial import short_path
from gridmill.link.locate import locate_home, spare_home
from gridmill.model.errors import SetupError

_NETWORK_FILE_SYSTEMS = frozenset(
    {"afs", "beegfs", "ceph", "cifs", "fuse.glusterfs", "fuse.sshfs", "gpfs", "lustre", "nfs"}
    | {"nfs4", "panfs", "smb3"}
)
_FLOCK = struct.Struct("hhqqi4x")
_LONGEST_PATH_BYTES = 480
_BACKLOG = 4096


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.socket = path / "socket"
        self.munge = path / "munge"
        self.spool = path / "spool"
        self.undelivered = self.spool / "undelivered"
        self.commands = self.spool / "bin"
        self.accounting = path / "accounting"
        self.state = path / "state"
        self.database = self.state / "gridmill.db"
        self.reserve = self.state / "reserve"
        self.options = self.state / "options.json"
        self.node_socket = self.state / "nodes.socket"
        self.files_socket = self.state / "files.socket"
        self.site_socket = self.state / "site.socket"
        self.pairings = self.state / "sites.json"
        self.broker_database = self.state / "broker.db"
        self.broker_socket = self.state / "broker.socket"
        self.broker_lock = self.state / "broker.lock"
        self.shared_folders = self.state / "shared"
        self.host_key = self.state / "host.key"
        self.membership = self.state / "membership.json"
        self.server_lock = self.state / "server.lock"
        self.nodes = self.state / "nodes"

    @classmethod
    def locate(cls) -> "Home":
        path = _resolved(Path(os.fsdecode(locate_home())).absolute())
        if not os.environ.get("GRIDMILL_HOME") and network_mount(path):
            path = Path(os.fsdecode(spare_home()))
        return cls(path)

    def agent_lock(self, node: str) -> Path:
        return self.nodes / node / "agent.lock"

    def launcher_lock(self, node: str) -> Path:
        return self.nodes / node / "launcher.lock"

    def prepare(self, *, for_all_users: bool = False) -> None:
        """Create what is missing, and refuse a folder that another user could tamper with."""
        if network_mount(self.path):
            raise SetupError(
                f"{self.path} is on a network file system, where locks and syncs cannot be "
                "trusted; set GRIDMILL_HOME to a local folder"
            )
        if len(bytes(self.path)) > _LONGEST_PATH_BYTES:
            raise SetupError(
                f"SQLite cannot use a GRIDMILL_HOME of over {_LONGEST_PATH_BYTES} bytes"
            )
        as_root = os.geteuid() == 0
        if as_root:
            for folder in reversed(self.path.parents):
                _make_folder(folder, 0o755)
                _check_only_root_controls(folder)
        else:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        passable = 0o711 if as_root or for_all_users else 0o700
        _make_folder(self.path, passable)
        self._check_is_ours()
        if for_all_users or not any(self.path.iterdir()):
            self.path.chmod(passable)
        if self.path.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise SetupError(f"other users can write to {self.path}; run: chmod go-w {self.path}")
        _make_folder(self.state, 0o700)
        _make_folder(self.nodes, 0o700)
        _make_folder(self.shared_folders, 0o700)
        _make_folder(self.accounting, 0o700)
        _make_folder(self.spool, passable)
        _make_folder(self.commands, passable)
        _make_folder(self.undelivered, passable)

    def _check_is_ours(self) -> None:
        owner = self.path.lstat().st_uid
        if owner != os.geteuid():
            raise SetupError(
                f"{self.path} belongs to user {owner}; only its owner can start or stop it. "
                "For an installation of your own, set GRIDMILL_HOME to another folder"
            )


def take_lock(path: Path) -> int | None:
    """Hold `path` until the descriptor returned is closed; return None if another process does.

    It is a POSIX lock because those name their holder, and children do not inherit them.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        os.close(descriptor)
        return None
    return descriptor


def readiness(lock: Path) -> Path:
    """Return the second lock of a daemon, which it holds while it is ready."""
    return lock.with_suffix(".ready")


def lock_holder(path: Path) -> int | None:
    """Return the pid that holds a lock now. Unlike a pid file, the answer is never stale."""
    try:
        with path.open("rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    except FileNotFoundError:
        return None
    kind, _, _, _, pid = _FLOCK.unpack(answer)
    if kind == fcntl.F_UNLCK:
        return None
    if pid <= 0:
        raise SetupError(f"{path} is held by a process in another container or on another host")
    return int(pid)


def listen_at(path: Path, mode: int = 0o600) -> socket.socket:
    """Replace whatever is at `path` with a listening socket, leaving no gap."""
    listener = socket.socket(socket.AF_UNIX)
    draft = path.with_name(path.name + ".new")
    draft.unlink(missing_ok=True)
    with _reaching(draft) as address:
        listener.bind(address)
    draft.chmod(mode)
    listener.listen(_BACKLOG)
    draft.replace(path)
    return listener


def connect_to(path: Path) -> socket.socket | None:
    """Return a connection to a daemon's socket, or None if nothing listens there."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _reaching(path) as address:
            connection.connect(address)
    except (FileNotFoundError, ConnectionError):
        connection.close()
        return None
    return connection


def write_durably(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield an empty, private file. After any crash, `path` is as it was or is all of that file."""
    draft = path.with_name(f".gridmill-draft-{os.urandom(8).hex()}")
    draft.touch(0o600, exist_ok=False)
    try:
        yield draft
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _reaching(path: Path) -> Iterator[str]:
    with _opened(path.parent) as folder_fd:
        yield short_path(folder_fd, path.name)


def _resolved(path: Path) -> Path:
    """Follow links; but root follows only its own, or a user could steer it anywhere."""
    try:
        real = path.resolve()
    except RuntimeError as error:
        raise SetupError(str(error)) from None
    if os.geteuid() == 0 and real != path:
        for link in filter(Path.is_symlink, [*reversed(path.parents), path]):
            if link.lstat().st_uid != 0:
                raise SetupError(f"{link} is another user's link; set GRIDMILL_HOME to a real path")
            _resolved(link.parent.resolve() / link.readlink())
    return real


def _make_folder(path: Path, mode: int) -> None:
    try:
        path.mkdir(0o700)
    except FileExistsError:
        return
    path.chmod(mode)


def only_root_controls(path: Path) -> bool:
    """Tell whether no one else can change a file, or replace what root has in a folder."""
    found = path.lstat()
    open_to_others = found.st_mode & (stat.S_IWOTH | (stat.S_IWGRP if found.st_gid else 0))
    is_sticky_folder = stat.S_ISDIR(found.st_mode) and found.st_mode & stat.S_ISVTX
    return found.st_uid == 0 and bool(is_sticky_folder or not open_to_others)


def out_of_users_reach(path: Path) -> Path:
    """Return the real path of what root is to run, or raise `OSError` if that would be unsafe."""
    real = Path(os.path.realpath(path, strict=True))
    if os.geteuid() == 0 and not (
        all(map(only_root_controls, [real, *real.parents]))
        and all(each.lstat().st_uid == 0 for each in [path, *path.parents])
    ):
        raise PermissionError(errno.EPERM, "a user other than root could change it")
    return real


def _check_only_root_controls(folder: Path) -> None:
    if not only_root_controls(folder):
        raise SetupError(
            f"another user could replace what is in {folder}, so root cannot keep its state "
            "beneath it; set GRIDMILL_HOME to a folder whose parents only root can change"
        )


def network_mount(path: Path) -> Path | None:
    """Return where the file system of a real path is mounted, if it is a network's."""
    deepest, kind = "", ""
    for line in os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines():
        _, mount_point, mount_kind, *_ = line.split(" ")
        mount_point = mount_point.replace("\\040", " ")
        if len(mount_point) >= len(deepest) and path.is_relative_to(mount_point):
            deepest, kind = mount_point, mount_kind
    return Path(deepest) if kind in _NETWORK_FILE_SYSTEMS else None
