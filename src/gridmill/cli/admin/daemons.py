"""`gridmill up` and `gridmill down`."""

import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path

from msgspec.structs import replace

from gridmill.cli import installation, scripts
from gridmill.cli.admin import choices, service
from gridmill.cli.installation import Options
from gridmill.cli.printing import tell
from gridmill.client import Client
from gridmill.link.address import Address
from gridmill.link.home import Home
from gridmill.link.locks import lock_holder, readiness
from gridmill.link.logs import last_words
from gridmill.link.process import spawn_daemon, stop_holder, wait_until
from gridmill.link.results import Status
from gridmill.link.systemd import NODE_UNIT
from gridmill.model.errors import GridmillError, SetupError
from gridmill.model.job import Stop
from gridmill.model.outcome import Cause

_START_SECONDS = 300.0
_LINK_SECONDS = 20.0
"""How long `up` waits for what depends on another host."""
_KILL_GRACE_SECONDS = 2
_LAUNCHER_EXIT_SECONDS = 2.0


class _Daemon:
    """A daemon that ought to be running."""

    def __init__(self, home: Home, node: str | None = None) -> None:
        self._home = home
        self._node = node
        self._name = f"node {node}" if node else "the server"
        self._lock = home.agent_lock(node) if node else home.server_lock
        self._log_path = home.state / ("node.log" if node else "server.log")
        self._process: subprocess.Popen[bytes] | None = None

    def ensure(self, seconds: float) -> None:
        if not wait_until(self.is_ready, seconds):
            found = _status(self._home)
            cause = found if isinstance(found, str) else f"see {self._log_path}"
            raise SetupError(f"{self._name} is running but not ready, and goes on trying: {cause}")

    def is_ready(self) -> bool:
        """Start it if need be, and raise `SetupError` if it has been started and has given up."""
        pid = lock_holder(self._lock)
        # If it is held, another `up` may have won the race to start it, which is as good.
        if pid is None and self._process is None:
            arguments = [self._node] if self._node else []
            self._process = spawn_daemon(
                "gridmill.cli.foreground", arguments, self._home, self._log_path
            )
        elif pid is None and self._process and self._process.poll() is not None:
            raise SetupError(f"{self._name} did not start: {last_words(self._log_path)}")
        return pid is not None and lock_holder(readiness(self._lock)) == pid


def up(arguments: Namespace) -> int:
    home = Home.locate()

    def choose(before: Options) -> Options:
        if units := service.units(before):
            service.refuse_options(arguments, units)
            return before
        return choices.chosen(home, before, arguments)

    options = start(home, choose)
    print(f"gridmill is up in {home.path}, {_summary(home, options)}")
    for path in (Path(sys.executable), installation.PACKAGE, home.socket):
        if os.geteuid() == 0 and (folder := scripts.closed_to_others(path)):
            tell(f"other users cannot reach {path}: {folder} is closed")
    if options.listen and _is_loopback_by_mistake(address := Address.parse(options.listen)):
        tell(
            f"no other host can join, since {address.host} is a loopback address here; give "
            f"this host's real address, or for all of them: --listen 0.0.0.0:{address.port}"
        )
    return 0


def _is_loopback_by_mistake(address: Address) -> bool:
    """Debian gives a host's own name the address 127.0.1.1."""
    try:
        found = address.resolved().host
    except OSError:  # A standby looks it up only when it takes over.
        return False
    return address.host not in (found, "localhost") and ip_address(found).is_loopback


def _summary(home: Home, options: Options) -> str:
    found = _status(home)
    slots = {name: declared.slots for name, declared in options.nodes.items()}
    if isinstance(found, Status):
        slots |= {node.name: node.slots for node in found.nodes if node.name in slots}
    total = sum(slots.values())
    size = f"{total} slot{'s' * (total != 1)}" + f" on {len(slots)} nodes" * (len(slots) > 1)
    summary = f"with {size}, for {'all users' if os.geteuid() == 0 else 'you alone'}"
    if options.join:
        kind = "submit host" if options.submit_only else "node"
        return f"{summary}, as the {kind} {options.node} of {options.join[0]}"
    if options.database and not _is_active(found, options):
        return f"{summary}, standing by as {options.node}"
    return summary + f", listening on {options.listen}" * bool(options.listen)


def start(home: Home, choose: Callable[[Options], Options] = lambda options: options) -> Options:
    """Start whichever daemons are not running, and return once they are ready."""
    before = installation.prepare(home)
    options = choose(before)
    if units := service.units(options):
        _start_service(home, options.node, units)
        return options
    if options.has_server:
        _ensure_server(home, before, options)
    else:
        stop_holder(home.server_lock)
    if options != before:
        options = installation.remember(home, _change_nodes(home, before, options))
    agents = [_Daemon(home, name) for name in options.nodes]
    is_local = options.has_server and (not options.database or _is_active(_status(home), options))
    # One at a time, so that the server comes to know nodes in the order of their file.
    for agent in agents:
        if is_local or options.listen or not options.has_server:
            agent.ensure(_START_SECONDS if is_local else _LINK_SECONDS)
        else:
            agent.is_ready()  # With no link, it has no server until this one takes over.
    return options


def _start_service(home: Home, node: str, units: list[str]) -> None:
    service.control("start", units)
    if not wait_until(lambda: lock_holder(readiness(home.agent_lock(node))), _LINK_SECONDS):
        found = _status(home)
        cause = found if isinstance(found, str) else f"see: journalctl --unit {NODE_UNIT}"
        raise SetupError(f"node {node} is not ready, and goes on trying: {cause}")


def _ensure_server(home: Home, before: Options, after: Options) -> None:
    """Restart it if its role has changed, and go back to the old one if the new does not work."""
    seconds = _LINK_SECONDS if after.database else _START_SECONDS
    if after.role == before.role:
        _Daemon(home).ensure(seconds)
        return
    if after.node != before.node:
        _check_is_idle(home, before, [before.node])
    was_running = stop_holder(home.server_lock)
    installation.remember(home, replace(after, slots=before.slots, rehearsal=before.rehearsal))
    try:
        _Daemon(home).ensure(seconds)
    except SetupError:
        stop_holder(home.server_lock)
        installation.remember(home, before)
        if was_running:
            _Daemon(home).ensure(_START_SECONDS)
        raise


def _change_nodes(home: Home, before: Options, after: Options) -> Options:
    found = _status(home) if after.has_server else ""
    nodes = found.nodes if isinstance(found, Status) else []
    for node in nodes:
        if node.has_joined and node.name in after.rehearsal and node.name != after.node:
            raise SetupError(f"a host has joined as {node.name}, so that node cannot be rehearsed")
    known = {node.name for node in nodes}
    leaving = sorted((before.nodes.keys() - after.nodes.keys()) & known)
    leaving = [name for name in leaving if (home.nodes / name).exists()]
    _check_is_idle(home, before, leaving)
    if removed := [name for name in leaving if name not in before.borrowed]:
        with Client(home.path) as client:
            client.remove_nodes(removed)
        print(f"removed the node{'s' * (len(removed) > 1)} {', '.join(removed)}")
    for name, declared in before.nodes.items():
        if (after.nodes.get(name), after.join) != (declared, before.join):
            stop_holder(home.agent_lock(name))
    borrowed = after.rehearsal.keys() & (before.borrowed | (known - before.rehearsal.keys()))
    return replace(after, borrowed=frozenset(borrowed))


def _check_is_idle(home: Home, options: Options, names: list[str]) -> None:
    found = _status(home) if names else ""
    for node in found.nodes if isinstance(found, Status) else ():
        if node.name in names and node.name in options.nodes and node.used_slots:
            raise SetupError(f"node {node.name} is running jobs; drain it first")


def _status(home: Home) -> Status | str:
    """Return the server's status, or why it cannot be had."""
    try:
        with Client(home.path, retry_seconds=0) as client:
            return client.status()
    except GridmillError as error:
        return str(error)


def _is_active(found: Status | str, options: Options) -> bool:
    return isinstance(found, Status) and found.server.host == options.node


def down(arguments: Namespace) -> int:
    from gridmill.node.containment.ground import clear_up

    home = Home.locate()
    if not home.state.is_dir():
        print(f"there is no installation in {home.path}")
        return 0
    home.prepare()
    options = _options_if_readable(home)
    if options and (units := service.units(options)):
        service.control("stop", units)
    nodes = [folder.name for folder in home.nodes.iterdir()]
    # The agents go first, so that no job starts after this.
    for node in nodes:
        stop_holder(home.agent_lock(node))
    stop_holder(home.server_lock)
    stop_holder(home.broker_lock)
    if not home.socket.is_symlink():
        home.socket.unlink(missing_ok=True)
    if arguments.kill:
        from gridmill.node.agent import halt_all

        stop = Stop(Cause.CANCELLED, "ended by gridmill down --kill", _KILL_GRACE_SECONDS)
        for node in nodes:
            halt_all(home, node, stop)
    idle = wait_until(
        lambda: not any(lock_holder(home.launcher_lock(node)) for node in nodes),
        _LAUNCHER_EXIT_SECONDS,
    )
    wait_until(lambda: clear_up(home.nodes), _LAUNCHER_EXIT_SECONDS if idle else 0)
    print("gridmill is down" + ("" if idle else "; running jobs go on (down --kill ends them)"))
    if options and options.server_home and isinstance(_status(home), Status):
        print(f"the server in {options.server_home} is another installation, and goes on")
    return 0


def _options_if_readable(home: Home) -> Options | None:
    """Neither a damaged file nor a full disk may keep the daemons from being stopped."""
    try:
        return installation.remembered(home)
    except (SetupError, OSError):
        return None
