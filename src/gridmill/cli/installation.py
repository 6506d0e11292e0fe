"""Making an installation's folder and commands ready, and the options that it remembers."""

import os
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from gridmill.cli import scripts
from gridmill.link.durable import write_durably
from gridmill.link.home import Home
from gridmill.link.locate import architecture, host_name
from gridmill.link.process import PACKAGE_PARENT
from gridmill.model.errors import SetupError
from gridmill.model.site import Declaration
from gridmill.server.role import Role

PACKAGE = Path(PACKAGE_PARENT, "gridmill")


class Options(Struct, frozen=True, omit_defaults=True):
    """What an installation remembers from one `up` to the next."""

    node: str
    slots: int | None = None
    """None: as many as there are CPUs."""
    rehearsal: dict[str, Declaration] = {}
    """Local nodes that stand in for a site's, instead of the machine's own."""
    borrowed: frozenset[str] = frozenset()
    """Those of them that the server knew before, and keeps when the rehearsal ends."""
    database: str = ""
    """The URL of the PostgreSQL database that holds the state. Empty: SQLite, in the folder."""
    listen: str = ""
    munge: str = ""
    """The socket of the munged to use. Empty: a server's is the usual one, and a node has none."""
    all_users: bool = False
    """The server serves every user, though it is not root."""
    submit_only: bool = False
    """It has joined with no slots."""
    join: tuple[str, ...] = ()
    server_home: str = ""
    """Where the server is if it is not this installation's own: its addresses, or its folder."""
    systemd: bool = False
    """The node has been started by its unit, which `up` and `down` use for as long as it exists."""
    from_unit: frozenset[str] = frozenset()
    """The options that its unit gave at the last start, by which one that is removed is known."""

    @property
    def has_server(self) -> bool:
        return not (self.join or self.server_home)

    @property
    def role(self) -> Role:
        for_all_users = self.all_users or os.geteuid() == 0
        return Role(self.node, for_all_users, self.listen, self.munge, self.database)

    @property
    def nodes(self) -> dict[str, Declaration]:
        slots = len(os.sched_getaffinity(0)) if self.slots is None else self.slots
        return self.rehearsal or {self.node: Declaration(slots, detected=self.slots is None)}


def prepare(home: Home) -> Options:
    """Return the remembered options, once the folder and the commands are ready."""
    home.prepare()
    folder = commands_folder()
    scripts.harden(folder, PACKAGE)
    _link_commands(folder, home.commands)
    with suppress(OSError):
        _link_for_grid_engine(home)
    return remembered(home)


def commands_folder() -> Path:
    command = Path(sys.argv[0]).resolve()
    return command.parent if command.name == "gridmill" else Path(sysconfig.get_path("scripts"))


def remembered(home: Home) -> Options:
    try:
        return msgspec.json.decode(home.options.read_bytes(), type=Options)
    except FileNotFoundError:
        return remember(home, Options(host_name()))
    except msgspec.DecodeError as error:
        raise SetupError(f"{home.options} is damaged ({error}); remove it") from None


def remember(home: Home, options: Options) -> Options:
    write_durably(home.options, msgspec.json.encode(options))
    return options


def point(link: Path, target: Path) -> None:
    if not (link.is_symlink() and link.readlink() == target):
        link.unlink(missing_ok=True)
        link.symlink_to(target)


def _link_for_grid_engine(home: Home) -> None:
    """MPI looks for `$SGE_ROOT/bin/$ARC/qrsh`."""
    folder = home.path / "bin"
    folder.mkdir(exist_ok=True)
    folder.chmod(home.commands.stat().st_mode)
    point(folder / architecture(), Path("..", home.commands.relative_to(home.path)))


def _link_commands(folder: Path, links: Path) -> None:
    for name in scripts.COMMANDS:
        link, target = links / name, folder / name
        if target.exists() and link.resolve() != target.resolve():
            # Another `up` may be doing the same, and on a full disk jobs can do without.
            with suppress(OSError):
                point(link, target)
