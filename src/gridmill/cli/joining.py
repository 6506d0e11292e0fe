"""Making this host a member of a cluster, by MUNGE or with a token."""

import asyncio
import os
import sys

from gridmill.link.address import Address
from gridmill.link.home import Home
from gridmill.link.munge import DEFAULT_SOCKET, Munge, MungeError
from gridmill.link.network import introduction, membership
from gridmill.link.network.greeting import Greeting, Token, Welcome, admission
from gridmill.link.network.membership import Membership
from gridmill.link.network.uplink import (
    Keys,
    LinkError,
    OtherKeyError,
    RefusedHostError,
    StrangerError,
    Uplink,
)
from gridmill.link.network.wire import host_key, public_key
from gridmill.link.process import boot_id
from gridmill.model.errors import SetupError
from gridmill.model.limits import KIB

_ATTEMPTS = 3
"""A connection can fail on a network that loses packets, where the next one works."""


def is_still_member(home: Home, address: str, name: str) -> bool:
    """Ask the server. If there is no answer, assume so: the agent will wait for one."""
    known = membership.load(home)
    if known is None:
        return False
    hail = Greeting(name=name, boot_id=boot_id(), is_passing=True)
    try:
        asyncio.run(_greet(address, Keys(host_key(home), known.server_key), hail))
    except StrangerError:
        membership.leave(home)
        return False
    except LinkError as error:
        return not isinstance(error, OtherKeyError)
    return True


def join(
    home: Home, address: str, name: str, *, token: Token | None, munge: str, submit_only: bool
) -> str:
    """Return the name under which the server has admitted this host."""
    secret_key, secret, credential = host_key(home), b"", b""
    if token:
        server_key, secret = token
    elif not os.path.exists(munge):
        raise SetupError(
            f"there is no munged at {munge}; name its socket with --munge, or join with "
            "--token-file and a token from `gridmill token` on the server's host"
        )
    try:
        if munge:
            munged = Munge(os.fsencode(munge))
            munged.encode(b"")
        if not token:
            server_key = introduction.ask(Address.parse(address), munged)
        for attempts_left in reversed(range(_ATTEMPTS)):
            if not token:
                credential = munged.encode(admission(server_key, public_key(secret_key)))
            hail = Greeting(
                name=name,
                boot_id=boot_id(),
                is_passing=True,
                token=secret,
                credential=credential,
                uses_munge=bool(munge),
                submit_only=submit_only,
            )
            try:
                welcome = asyncio.run(_greet(address, Keys(secret_key, server_key), hail))
                break
            except LinkError as error:
                if isinstance(error, RefusedHostError) or not attempts_left:
                    raise
    except (LinkError, MungeError) as error:
        raise SetupError(f"cannot join: {error}") from None
    membership.save(home, Membership(server_key, welcome.addresses, welcome.epoch))
    return welcome.name


def munge_for(named: str | None, token_file: str | None) -> str:
    """With a token, users prove who they are only if a munged is named."""
    return named or ("" if token_file else DEFAULT_SOCKET)


async def _greet(address: str, keys: Keys, hail: Greeting) -> Welcome:
    uplink = await Uplink.dial(Address.parse(address), keys, hail)
    uplink.close("")
    return uplink.welcome


def read_token(path: str) -> Token:
    with open(sys.stdin.fileno() if path == "-" else path, "rb") as file:
        content = file.read(KIB)
    try:
        return Token.parse(content.decode("utf-8-sig", "replace"))
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None
