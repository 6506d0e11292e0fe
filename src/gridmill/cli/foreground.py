"""`gridmill server` and `gridmill node`, and the same daemons as `up` starts them."""

import sys
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gridmill.cli import installation
from gridmill.link.home import Home
from gridmill.link.process import run_daemon
from gridmill.model.errors import SetupError

if TYPE_CHECKING:
    from argparse import Namespace


def server(arguments: "Namespace") -> int:
    home = Home.locate()
    options = _choose(home, arguments)
    if not options.has_server:
        raise SetupError("this installation is only a node; start it with: gridmill node")
    home.prepare(for_all_users=options.all_users)
    run_daemon("server", _serve)
    return 0


def node(arguments: "Namespace") -> int:
    options = _choose(Home.locate(), arguments)
    if options.rehearsal:
        raise SetupError("this installation rehearses a nodes file; start it with: gridmill up")
    run_daemon("node", lambda: _serve_node(options.node, in_own_scope=bool(arguments.systemd)))
    return 0


def main() -> None:
    """Run the server, or the agent of the node that is named, in a folder that is ready."""
    if sys.argv[1:]:
        run_daemon("node", lambda: _serve_node(sys.argv[1]))
    else:
        run_daemon("server", _serve)


def _choose(home: Home, arguments: "Namespace") -> installation.Options:
    from gridmill.cli.admin.choices import chosen

    before = installation.prepare(home)
    options = chosen(home, before, arguments)
    return before if options == before else installation.remember(home, options)


def _serve() -> None:
    home = Home.locate()
    role = installation.remembered(home).role
    if not role.database:
        _do_without_ssl()
    from gridmill.dialects.registry import DIALECTS
    from gridmill.engines.start import delegate
    from gridmill.server.daemon import serve

    serve(home, role, DIALECTS, delegate)


def _serve_node(name: str, *, in_own_scope: bool = False) -> None:
    _do_without_ssl()
    from gridmill.node.agent import IN_OWN_SCOPE, serve_node

    home = Home.locate()
    options = installation.remembered(home)
    declared = options.nodes[name]
    if not options.rehearsal:
        from gridmill.node.gpus import find_gpus

        declared = replace(declared, found_gpus=find_gpus())
    serve_node(home, name, declared, options.join, IN_OWN_SCOPE if in_own_scope else ())


def _do_without_ssl() -> None:
    """asyncio loads OpenSSL if it can: 6 MB that the daemons have no use for."""
    sys.modules.setdefault("ssl", None)  # type: ignore[arg-type]
