"""An installation's folder as its daemons see it: its layout, and making it safely.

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

import os
import stat
from pathlib import Path

from gridmill.link.locate import locate_home, spare_home
from gridmill.link.mounts import network_mount
from gridmill.link.paths import only_root_controls
from gridmill.model.errors import SetupError

_LONGEST_PATH_BYTES = 480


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


def _check_only_root_controls(folder: Path) -> None:
    if not only_root_controls(folder):
        raise SetupError(
            f"another user could replace what is in {folder}, so root cannot keep its state "
            "beneath it; set GRIDMILL_HOME to a folder whose parents only root can change"
        )
