"""From the options of `up`, `server` and `node` to those that the installation remembers."""

import sys
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from gridmill.cli import installation
from gridmill.cli.inputs import read_bounded
from gridmill.cli.installation import Options
from gridmill.cli.printing import tell
from gridmill.link.home import Home
from gridmill.link.locks import lock_holder
from gridmill.link.process import stop_holder
from gridmill.link.systemd import SERVER_HOME
from gridmill.model import limits
from gridmill.model.errors import SetupError
from gridmill.model.site import Declaration
from gridmill.model.text import to_text

_MOST_LOCAL_NODES = 256
_DEFAULTS = {"slots": None, "munge": ""}
_LASTING = ("name", "join", "database")
"""These say who a host is and where its state is, so no slip in a unit's file may undo them."""


def chosen(home: Home, before: Options, arguments: Namespace) -> Options:
    """Check the options, and join a cluster if they say so. What is not given stays as it was."""
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    options = replace(before, node=given.get("name", before.node))
    if given.get("systemd") or home.path == SERVER_HOME:
        options = replace(options, from_unit=frozenset(given.keys() & {*_DEFAULTS, *_LASTING}))
        given |= _undoing(before.from_unit - options.from_unit)
    if "slots" in given:
        options = replace(options, slots=given["slots"], rehearsal={})
    if "nodes" in given:
        nodes = _read_nodes_file(given["nodes"]) if given["nodes"] else _defined_nodes(home)
        limits.enforce(len(nodes), _MOST_LOCAL_NODES, "nodes to rehearse on one machine")
        options = replace(options, rehearsal=nodes)
    if "join" in given:
        options = replace(options, server_home="")
    elif given.get("systemd") and before.has_server:
        given.setdefault("server_home", str(SERVER_HOME))
    if "server_home" in given and before.has_server:
        options = _without_server(home, options)
    for name in ("listen", "database", "munge", "join", "server_home", "all_users", "systemd"):
        options = replace(options, **{name: given.get(name, getattr(options, name))})
    _check(options, given)
    if not options.has_server and before.has_server:
        _check_is_unused(home, before, "has a server of its own")
    if options.has_server and options.database != before.database:
        options = _with_database(home, before, options, is_named="name" in given)
    if "join" not in given:
        _check_stays_as_joined(before, options)
    if "join" in given or (options.join and options.munge != before.munge):
        options = _joined(home, before, options, given.get("token_file"), given.get("munge"))
    _link_sockets(home, options)
    return options


def _undoing(removed: frozenset[str]) -> dict[str, object]:
    """Return what takes the place of the options that a unit no longer gives."""
    for name in sorted(removed.intersection(_LASTING)):
        tell(f"--{name} has been removed, but stays in force; to change it, give another value")
    return {name: _DEFAULTS[name] for name in removed & _DEFAULTS.keys()}


def _without_server(home: Home, options: Options) -> Options:
    """Drop what concerned a server that is moving to a folder of its own."""
    if pid := lock_holder(home.server_lock):
        raise SetupError(f"a server (pid {pid}) is running in {home.path}; run: gridmill down")
    return replace(options, listen="", database="", munge="")


def _check(options: Options, given: dict[str, str]) -> None:
    if not options.has_server:
        has = f"has joined {options.join[0]}" if options.join else "is a node alone"
        for name in ("listen", "database", "rehearsal"):
            if getattr(options, name):
                option = name.replace("rehearsal", "nodes")
                raise SetupError(f"--{option} is for a server, and this installation {has}")
    if options.join and options.server_home:
        raise SetupError("a node has either --join or --server-home")
    if "token_file" in given and "join" not in given:
        raise SetupError("--token-file is for --join")
    if given.get("munge") and not (options.listen or options.join):
        raise SetupError("--munge is for --listen and --join: on one machine, it is not needed")
    if given.get("munge") and not Path(options.munge).is_socket():
        raise SetupError(f"there is no munged at {options.munge}")


def _check_stays_as_joined(before: Options, options: Options) -> None:
    if before.join and options.node != before.node:
        raise SetupError(f"this host has joined as {before.node}, and keeps that name")
    if options.submit_only and options.slots != 0:
        raise SetupError("this host has joined as a submit host; to give it slots, add --join")


def _joined(
    home: Home, before: Options, options: Options, token_file: str | None, munge: str | None
) -> Options:
    from gridmill.cli.admin import joining

    submit_only = options.slots == 0
    is_as_before = (before.node, before.munge, before.submit_only) == (
        (options.node, options.munge, submit_only)
    )
    if before.join and joining.is_still_member(home, options.join[0], before.node):
        if is_as_before:
            return options
        if options.node != before.node and not before.node.startswith(options.node + "."):
            raise SetupError(f"this host has joined as {before.node}, and keeps that name")
    munge = joining.munge_for(before.munge if munge is None else munge, token_file)
    token = joining.read_token(token_file) if token_file else None
    *others, last = options.join
    for address in [*others, last]:
        try:
            name = joining.join(
                home,
                address,
                options.node,
                token=token,
                munge=munge,
                submit_only=submit_only,
            )
            break
        except SetupError:
            if address == last:
                raise
    stop_holder(home.agent_lock(before.node))  # Its gateway has the old membership.
    return replace(options, node=name, munge=munge, submit_only=submit_only)


def _with_database(home: Home, before: Options, options: Options, *, is_named: bool) -> Options:
    """Look at the database first, so that a mistake in its URL stops nothing."""
    if not options.database:
        raise SetupError(
            "to go back to SQLite, use gridmill backup and gridmill restore --database ''"
        )
    _check_is_unused(home, before, "keeps its state in SQLite")
    from gridmill.link.network.wire import host_key, public_key
    from gridmill.server.store.postgres import Election

    site = Election(options.database, sys.exit).site()
    key, name, copies = public_key(host_key(home)), options.node, 1
    while site and name in site.trust.hosts and site.trust.hosts[name].key != key:
        if is_named:
            raise SetupError(f"there is a host {name} already; choose another --name")
        copies += 1
        name = f"{options.node}-{copies}"
    return replace(options, node=name)


def _check_is_unused(home: Home, before: Options, what: str) -> None:
    """Jobs must not be left behind in a store that no server will open again."""
    if before.database or not home.database.exists():
        return
    from gridmill.server.store import backups
    from gridmill.server.store.sqlite import Sqlite

    with closing(Sqlite(home.database, "rw")) as database:
        is_vacant = backups.is_vacant(database)
    if not is_vacant:
        raise SetupError(
            f"this installation {what}, with jobs or settings; move those with `gridmill backup` "
            f"and `gridmill restore` and put {home.database} aside, or set GRIDMILL_HOME to a "
            "new folder"
        )


def _link_sockets(home: Home, options: Options) -> None:
    if options.join and options.munge:
        installation.point(home.munge, Path(options.munge))
    if options.server_home:
        server = Home(Path(options.server_home))
        for name in ("socket", "node_socket", "files_socket"):
            installation.point(getattr(home, name), getattr(server, name))


def _defined_nodes(home: Home) -> dict[str, Declaration]:
    from gridmill.client import Client

    with Client(home.path, retry_seconds=0) as client:
        nodes = client.overview().nodes
    return {
        each.name: Declaration(each.capacity.slots, each.capacity.gpus, each.properties)
        for each in nodes
    }


def _read_nodes_file(path: str) -> dict[str, Declaration]:
    from gridmill.dialects.torque.config.nodesfile import parse_nodes_file

    content = read_bounded(path)
    limits.enforce(len(content), limits.SCRIPT_BYTES, f"bytes in {path}")
    found = parse_nodes_file(to_text(content))
    for line, message in found.errors:
        raise SetupError(f"{path}:{line}: {message}")
    if not found.nodes:
        raise SetupError(f"{path} lists no node")
    for line, message in found.unhonoured:
        tell(f"{path}:{line}: {message}")
    return found.nodes
