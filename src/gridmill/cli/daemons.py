"""`gridmill up`, `down`, `server` and `node`."""

import os
import subprocess
import sys
import sysconfig
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct

from gridmill.cli import scripts
from gridmill.client import Client
from gridmill.link.api import Status
from gridmill.link.home import Home, lock_holder, write_durably
from gridmill.link.locate import host_name
from gridmill.link.process import (
    PACKAGE_PARENT,
    last_words,
    run_daemon,
    spawn_daemon,
    stop_holder,
    wait_until,
)
from gridmill.model.errors import SetupError, UnreachableError
from gridmill.model.job import Stop
from gridmill.model.outcome import Cause

_START_SECONDS = 120.0
_KILL_GRACE_SECONDS = 2
_LAUNCHER_EXIT_SECONDS = 2.0


class Options(Struct, frozen=True, omit_defaults=True):
    """What an installation remembers from one `up` to the next."""

    node: str
    slots: int | None = None
    """None: as many as there are CPUs."""

    @property
    def node_slots(self) -> int:
        return len(os.sched_getaffinity(0)) if self.slots is None else self.slots


def up(arguments: Namespace) -> int:
    home = Home.locate()
    status = start(home, arguments.slots)
    slots = sum(node.slots for node in status.nodes if node.pid)
    users = "all users" if os.geteuid() == 0 else "you alone"
    print(f"gridmill is up in {home.path}, with {slots} slot{'s' * (slots != 1)}, for {users}")
    for path in (Path(sys.executable), Path(PACKAGE_PARENT, "gridmill"), home.socket):
        if os.geteuid() == 0 and (folder := scripts.closed_to_others(path)):
            print(f"gridmill: other users cannot reach {path}: {folder} is closed", file=sys.stderr)
    return 0


def start(home: Home, slots: int | None) -> Status:
    """Start whichever daemons are not running, and return once they are ready."""
    options = _prepare(home, slots)

    def status() -> Status | None:
        try:
            with Client(home.path, retry_seconds=0) as client:
                return client.status()
        except UnreachableError:
            return None

    def status_with_node() -> Status | None:
        found, pid = status(), lock_holder(home.agent_lock(options.node))
        is_ready = found and pid and any(node.pid == pid for node in found.nodes)
        return found if is_ready else None

    _ensure(home, "server", home.server_lock, status)
    ready = _ensure(home, "node", home.agent_lock(options.node), status_with_node)
    if any(node.name == options.node and node.slots != options.node_slots for node in ready.nodes):
        stop_holder(home.agent_lock(options.node))
        ready = _ensure(home, "node", home.agent_lock(options.node), status_with_node)
    return ready


def _ensure(home: Home, daemon: str, lock: Path, ready: Callable[[], Status | None]) -> Status:
    log_path = home.state / f"{daemon}.log"
    process: subprocess.Popen[bytes] | None = None
    status = None

    def check() -> bool:
        nonlocal process, status
        if status := ready():
            return True
        # Another `up` may have won the race to start it, which is as good.
        if lock_holder(lock) is None:
            if process is None:
                process = spawn_daemon("gridmill.cli.main", [daemon], home, log_path)
            elif process.poll() is not None:
                raise SetupError(f"the {daemon} did not start: {last_words(log_path)}")
        return False

    wait_until(check, _START_SECONDS)
    if status is None:
        raise SetupError(f"the {daemon} is not ready after {_START_SECONDS:.0f} s; see {log_path}")
    return status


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

        for node in nodes:
            stop = Stop(Cause.CANCELLED, "ended by gridmill down --kill", _KILL_GRACE_SECONDS)
            halt_all(home, node, stop)
    idle = wait_until(
        lambda: not any(lock_holder(home.launcher_lock(node)) for node in nodes),
        _LAUNCHER_EXIT_SECONDS,
    )
    print("gridmill is down" + ("" if idle else "; running jobs go on (down --kill ends them)"))
    return 0


def server(_: Namespace) -> int:
    def serve() -> None:
        from gridmill.dialects.torque import TORQUE
        from gridmill.node.identity import name_process
        from gridmill.server.daemon import serve

        home = Home.locate()
        _prepare(home, None)
        name_process("gridmill-server")
        serve(home, [TORQUE])

    run_daemon("server", serve)
    return 0


def node(arguments: Namespace) -> int:
    def serve() -> None:
        from gridmill.node.agent import serve_node

        home = Home.locate()
        options = _prepare(home, arguments.slots)
        serve_node(home, options.node, options.node_slots)

    run_daemon("node", serve)
    return 0


def _prepare(home: Home, slots: int | None) -> Options:
    """Make the folder and the commands ready, and return the options, remembering any new."""
    home.prepare()
    command = Path(sys.argv[0]).resolve()
    folder = command.parent if command.name == "gridmill" else Path(sysconfig.get_path("scripts"))
    scripts.harden(folder, Path(PACKAGE_PARENT, "gridmill"))
    try:
        remembered = msgspec.json.decode(home.options.read_bytes(), type=Options)
    except FileNotFoundError:
        remembered = None
    except msgspec.DecodeError as error:
        raise SetupError(f"{home.options} is damaged ({error}); remove it") from None
    options = remembered or Options(host_name())
    if slots is not None:
        options = msgspec.structs.replace(options, slots=slots)
    if options != remembered:
        write_durably(home.options, msgspec.json.encode(options))
    return options
