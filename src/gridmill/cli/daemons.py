"""`gridmill up` and `gridmill down`."""

import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from gridmill.cli import installation, scripts
from gridmill.cli.installation import Options
from gridmill.client import Client
from gridmill.link.api import Status
from gridmill.link.home import Home, lock_holder
from gridmill.link.process import last_words, spawn_daemon, stop_holder, wait_until
from gridmill.model import limits
from gridmill.model.errors import SetupError, UnreachableError
from gridmill.model.job import Stop
from gridmill.model.outcome import Cause
from gridmill.model.site import Declaration
from gridmill.model.text import to_text

_START_SECONDS = 300.0
_KILL_GRACE_SECONDS = 2
_LAUNCHER_EXIT_SECONDS = 2.0
_MOST_LOCAL_NODES = 256


class _Daemon:
    """A daemon that ought to be running."""

    def __init__(self, home: Home, node: str | None) -> None:
        self._home = home
        self._node = node
        self._lock = home.agent_lock(node) if node else home.server_lock
        self._log_path = home.state / ("node.log" if node else "server.log")
        self._process: subprocess.Popen[bytes] | None = None

    def is_ready(self, status: Status | None) -> bool:
        """Start it if need be, and raise `SetupError` if it has been started and has given up."""
        pid = lock_holder(self._lock)
        # If it is held, another `up` may have won the race to start it, which is as good.
        if pid is None and self._process is None:
            arguments = [self._node] if self._node else []
            self._process = spawn_daemon(
                "gridmill.cli.foreground", arguments, self._home, self._log_path
            )
        elif pid is None and self._process and self._process.poll() is not None:
            name = f"node {self._node}" if self._node else "the server"
            raise SetupError(f"{name} did not start: {last_words(self._log_path)}")
        if status is None or pid is None:
            return False
        return self._node is None or any(node.pid == pid for node in status.nodes)


def up(arguments: Namespace) -> int:
    rehearsal = _read_nodes_file(arguments.nodes) if arguments.nodes else {}

    def choose(options: Options) -> Options:
        if arguments.slots is not None:
            return replace(options, slots=arguments.slots, rehearsal={})
        return replace(options, rehearsal=rehearsal) if rehearsal else options

    home = Home.locate()
    nodes = [node for node in start(home, choose).nodes if node.pid]
    slots = sum(node.slots for node in nodes)
    size = f"{slots} slot{'s' * (slots != 1)}" + f" on {len(nodes)} nodes" * (len(nodes) > 1)
    users = "all users" if os.geteuid() == 0 else "you alone"
    print(f"gridmill is up in {home.path}, with {size}, for {users}")
    for path in (Path(sys.executable), installation.PACKAGE, home.socket):
        if os.geteuid() == 0 and (folder := scripts.closed_to_others(path)):
            print(f"gridmill: other users cannot reach {path}: {folder} is closed", file=sys.stderr)
    return 0


def start(home: Home, choose: Callable[[Options], Options] = lambda options: options) -> Status:
    """Start whichever daemons are not running, and return once they are ready."""
    before = installation.prepare(home)
    options = choose(before)
    status = _ensure(home, [_Daemon(home, None)])
    if options != before:
        options = _change_nodes(home, status, before, options)
    return _ensure(home, [_Daemon(home, name) for name in options.nodes])


def _change_nodes(home: Home, status: Status, before: Options, after: Options) -> Options:
    known = {node.name: node for node in status.nodes}
    leaving = (before.nodes.keys() - after.nodes.keys()) & known.keys()
    if busy := sorted(name for name in leaving if known[name].used_slots):
        raise SetupError(f"node {busy[0]} is running jobs; drain it first")
    if removed := sorted(leaving - before.borrowed):
        with Client(home.path) as client:
            client.remove_nodes(removed)
        print(f"removed the node{'s' * (len(removed) > 1)} {', '.join(removed)}")
    for name, declared in before.nodes.items():
        if after.nodes.get(name) != declared:
            stop_holder(home.agent_lock(name))
    borrowed = after.rehearsal.keys() & (before.borrowed | (known.keys() - before.rehearsal.keys()))
    return installation.remember(home, replace(after, borrowed=frozenset(borrowed)))


def _ensure(home: Home, daemons: list[_Daemon]) -> Status:
    status = None

    def all_ready() -> bool:
        nonlocal status
        try:
            with Client(home.path, retry_seconds=0) as client:
                status = client.status()
        except UnreachableError:
            status = None
        # One at a time, so that the server comes to know nodes in the order of their file.
        while daemons and daemons[0].is_ready(status):
            del daemons[0]
        return not daemons

    if not wait_until(all_ready, _START_SECONDS) or status is None:
        raise SetupError(f"not ready after {_START_SECONDS:.0f} s; see the logs in {home.state}")
    return status


def _read_nodes_file(path: str) -> dict[str, Declaration]:
    from gridmill.dialects.torque.config.nodesfile import parse_nodes_file

    with open(path, "rb") as file:
        content = file.read(limits.SCRIPT_BYTES + 1)
    limits.enforce(len(content), limits.SCRIPT_BYTES, f"bytes in {path}")
    found = parse_nodes_file(to_text(content))
    for line, message in found.errors:
        raise SetupError(f"{path}:{line}: {message}")
    if not found.nodes:
        raise SetupError(f"{path} lists no node")
    limits.enforce(len(found.nodes), _MOST_LOCAL_NODES, "nodes to rehearse on one machine")
    for line, message in found.unhonoured:
        print(f"gridmill: {path}:{line}: {message}", file=sys.stderr)
    return found.nodes


def down(arguments: Namespace) -> int:
    home = Home.locate()
    if not home.state.is_dir():
        print(f"there is no installation in {home.path}")
        return 0
    home.prepare()
    nodes = [folder.name for folder in home.nodes.iterdir()]
    # The agents go first, so that no job starts after this.
    for node in nodes:
        stop_holder(home.agent_lock(node))
    stop_holder(home.server_lock)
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
    print("gridmill is down" + ("" if idle else "; running jobs go on (down --kill ends them)"))
    return 0
