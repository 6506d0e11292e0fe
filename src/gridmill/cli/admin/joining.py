"""Making this host a member of a cluster, by MUNGE or with a token."""

import asyncio
import os
from collections.abc import Callable

from msgspec.structs import replace

from gridmill.cli.inputs import opened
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
    if not (token or os.path.exists(munge)):
        raise SetupError(
            f"there is no munged at {munge}; name its socket with --munge, or join with "
            "--token-file and a token from `gridmill token` on the server's host"
        )
    secret_key = host_key(home)
    hail = Greeting(
        name=name,
        boot_id=boot_id(),
        is_passing=True,
        uses_munge=bool(munge),
        submit_only=submit_only,
    )
    try:
        munged = Munge(os.fsencode(munge)) if munge else None
        if munged:
            munged.encode(b"")  # Its users will need it, even if the host has a token.
        if token:
            keys = Keys(secret_key, token.server_key)
            welcome = _insist(address, keys, lambda: replace(hail, token=token.secret))
        else:
            assert munged is not None
            keys = Keys(secret_key, introduction.ask(Address.parse(address), munged))
            claim = admission(keys.server, public_key(secret_key))
            welcome = _insist(address, keys, lambda: replace(hail, credential=munged.encode(claim)))
    except (LinkError, MungeError) as error:
        raise SetupError(f"cannot join: {error}") from None
    membership.save(home, Membership(keys.server, welcome.addresses, welcome.epoch))
    return welcome.name


def munge_for(named: str | None, token_file: str | None) -> str:
    """With a token, users prove who they are only if a munged is named."""
    return named or ("" if token_file else DEFAULT_SOCKET)


def _insist(address: str, keys: Keys, greeting: Callable[[], Greeting]) -> Welcome:
    """Each attempt has a new greeting, since a credential is good only once."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return asyncio.run(_greet(address, keys, greeting()))
        except RefusedHostError:
            raise
        except LinkError:
            continue
    return asyncio.run(_greet(address, keys, greeting()))


async def _greet(address: str, keys: Keys, hail: Greeting) -> Welcome:
    uplink = await Uplink.dial(Address.parse(address), keys, hail)
    uplink.close("")
    return uplink.welcome


def read_token(path: str) -> Token:
    with opened(path) as file:
        content = file.read(KIB)
    try:
        return Token.parse(content.decode("utf-8-sig", "replace"))
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None
