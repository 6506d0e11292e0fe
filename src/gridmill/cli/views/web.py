"""`gridmill web`."""

import secrets
import socket
import sys
from argparse import Namespace
from importlib.util import find_spec
from ipaddress import ip_address

from gridmill.client import Client
from gridmill.link.address import Address
from gridmill.model.errors import SetupError

_PATIENCE_SECONDS = 2
"""The page had better say that the server is away than wait for it."""


def web(arguments: Namespace) -> int:
    if not all(map(find_spec, ("starlette", "uvicorn"))):
        raise SetupError("the page needs the extra 'web'; in the clone, run: pip install '.[web]'")
    from gridmill.web.serving import serve

    wanted = Address.parse(arguments.listen, default_port=0)
    with Client(retry_seconds=_PATIENCE_SECONDS) as client, _listener(wanted) as listener:
        caller = client.overview(nodes=False).caller
        bound, token = Address(*listener.getsockname()[:2]), secrets.token_urlsafe(24)
        host = socket.gethostname() if bound.is_wildcard else wanted.host
        print(f"http://{Address(host, bound.port)}/?token={token}", flush=True)
        print(f"Whoever has this link can act as {caller}. Ctrl-C stops the page.", file=sys.stderr)
        if not ip_address(bound.host).is_loopback:
            print("warning: it is not encrypted; an SSH tunnel would be safer", file=sys.stderr)
        serve(client, listener, token, {"localhost", host, socket.gethostname()})
    return 0


def _listener(address: Address) -> socket.socket:
    try:
        found = address.resolved()
        family = socket.AF_INET6 if ":" in found.host else socket.AF_INET
        return socket.create_server(found, family=family)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise SetupError(f"cannot listen on {address}: {cause}") from None
