"""`gridmill server` and `gridmill node`, and the same daemons as `up` starts them."""

import sys
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gridmill.link.home import Home
from gridmill.link.process import run_daemon
from gridmill.model.errors import SetupError

if TYPE_CHECKING:
    from argparse import Namespace


def server(_: "Namespace") -> int:
    from gridmill.cli.installation import prepare

    prepare(Home.locate())
    run_daemon("server", _serve)
    return 0


def node(arguments: "Namespace") -> int:
    from gridmill.cli.installation import prepare, remember

    home = Home.locate()
    options = prepare(home)
    if arguments.slots is not None:
        options = remember(home, replace(options, slots=arguments.slots, rehearsal={}))
    if options.rehearsal:
        raise SetupError("this installation rehearses a nodes file; start it with: gridmill up")
    run_daemon("node", lambda: _serve_node(options.node))
    return 0


def main() -> None:
    """Run the server, or the agent of the node that is named, in a folder that is ready."""
    if sys.argv[1:]:
        run_daemon("node", lambda: _serve_node(sys.argv[1]))
    else:
        run_daemon("server", _serve)


def _serve() -> None:
    # asyncio loads OpenSSL if it can: 6 MB that a server on Unix sockets has no use for.
    sys.modules.setdefault("ssl", None)  # type: ignore[arg-type]
    from gridmill.dialects.registry import DIALECTS
    from gridmill.server.daemon import serve

    serve(Home.locate(), DIALECTS)


def _serve_node(name: str) -> None:
    from gridmill.cli.installation import remembered
    from gridmill.node.agent import serve_node

    home = Home.locate()
    serve_node(home, name, remembered(home).nodes[name])
