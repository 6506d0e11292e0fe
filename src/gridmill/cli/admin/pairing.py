"""`gridmill sites`: the sites that this one's broker uses, and the brokers that use this site."""

import asyncio
import os
from argparse import Namespace
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from typing import TypeVar

import msgspec

from gridmill.broker import pairings
from gridmill.broker.pairings import Link, Pairing
from gridmill.broker.site import Site
from gridmill.cli.admin.delegation import delegate, is_ours, server_home
from gridmill.cli.admin.joining import read_token
from gridmill.cli.inputs import opened
from gridmill.cli.installation import remembered
from gridmill.cli.printing import print_json
from gridmill.client import Client
from gridmill.link.home import Home
from gridmill.link.locks import take_lock
from gridmill.link.network.greeting import Token
from gridmill.link.network.uplink import LinkError
from gridmill.link.network.wire import new_secret_key
from gridmill.model.errors import SetupError, UnreachableError, suggestion
from gridmill.model.text import printable

Result = TypeVar("Result")

_PURPOSE = "see or change its pairings"


class _SiteState(msgspec.Struct, frozen=True):
    name: str
    addresses: tuple[str, ...]
    trouble: str
    slots: int = 0
    users: list[str] = []
    vos: list[str] = []

    def __str__(self) -> str:
        mapped = ", ".join([*self.users, *(f"VO {vo}" for vo in self.vos)])
        return self.trouble or (
            f"{self.name}: reachable at {', '.join(self.addresses)}, {self.slots:,} slots, "
            f"open to {mapped or 'no one'}"
        )


def invite(arguments: Namespace) -> int:
    with Client() as client:
        print(client.invite_broker(arguments.broker, arguments.expires))
    return 0


def set_mapping(arguments: Namespace) -> int:
    with Client() as client:
        if arguments.vo is None:
            client.map_user(arguments.broker, arguments.user, arguments.to)
        else:
            client.map_vo(arguments.broker, arguments.vo, arguments.to)
    return 0


def revoke(arguments: Namespace) -> int:
    with Client() as client:
        client.revoke_broker(arguments.broker)
    return 0


def show(arguments: Namespace) -> int:
    home = server_home(_PURPOSE)
    if not is_ours(home):
        delegate(home, "sites", *["--json"] * arguments.json)
        return 0
    with Client() as client:
        brokers = client.brokers()

    async def states() -> list[_SiteState]:
        return await asyncio.gather(*(_state(*each) for each in pairings.load(home).items()))

    sites = asyncio.run(states())
    if arguments.json:
        print_json({"sites": sites, "brokers": brokers})
        return 0
    lines = [f"site {site}" for site in sites]
    for broker in brokers:
        lines.append(f"broker {broker.name}: {'paired' if broker.is_paired else 'not yet paired'}")
        mappings = [f"  user {who} runs as {name}" for who, name in broker.users.items()]
        mappings += [f"  VO {who} runs as {name}" for who, name in broker.vos.items()]
        lines += mappings or ["  no one is mapped to an account"]
    print("\n".join(map(printable, lines)) or "this installation is paired with no other")
    return 0


def pair(arguments: Namespace) -> int:
    home, name = server_home(_PURPOSE), arguments.site
    if not is_ours(home):
        with opened(arguments.token_file) as file:
            addresses = ",".join(arguments.addresses)
            delegate(home, "sites", "pair", name, addresses, "--token-file=-", stdin=file)
        return 0
    token = read_token(arguments.token_file)
    pairing = Pairing(arguments.addresses, token.server_key, new_secret_key())
    with _changing(home) as paired:
        for other, known in paired.items():
            if known.server_key == token.server_key and other != name:
                raise SetupError(f"that site is paired already, as {other}")
        known_as = asyncio.run(_greet(pairing, token))
        paired[name] = pairing
    print(
        f"paired with {name}; it takes the jobs of those whom its administrator maps, with: "
        f"gridmill sites map {printable(known_as)} --user USER --to ACCOUNT"
    )
    return 0


def unpair(arguments: Namespace) -> int:
    home, name = server_home(_PURPOSE), arguments.site
    if not is_ours(home):
        delegate(home, "sites", "unpair", name, *["--force"] * arguments.force)
        return 0
    with _changing(home) as paired:
        if name not in paired:
            raise SetupError(f"no site is paired as {name}{suggestion(name, paired)}")
        pairing = paired.pop(name)
        if not arguments.force:
            _check_is_idle(name, pairing)

    async def release_all(site: Site) -> None:
        await site.release(await _keys(site))

    with suppress(UnreachableError):
        asyncio.run(_using(name, pairing, release_all))
    print(
        f"unpaired; {name} forgets this broker when its administrator runs: gridmill sites revoke"
    )
    return 0


def _check_is_idle(name: str, pairing: Pairing) -> None:
    try:
        keys = asyncio.run(_using(name, pairing, _keys))
    except UnreachableError as error:
        raise SetupError(f"{error}; to give up any jobs that are there, add --force") from None
    if keys:
        raise SetupError(
            f"{name} has {len(keys):,} of our jobs; wait, or give them up with --force"
        )


@contextmanager
def _changing(home: Home) -> Iterator[dict[str, Pairing]]:
    if not (home.options.exists() and remembered(home).has_server):
        raise SetupError(f"there is no server in {home.path}; pair on a server's host")
    lock = take_lock(home.pairings.with_suffix(".lock"))
    if lock is None:
        raise SetupError("another command is changing the pairings; try again")
    try:
        yield (paired := pairings.load(home))
        pairings.save(home, paired)
    finally:
        os.close(lock)


async def _greet(pairing: Pairing, token: Token) -> str:
    """Return the name that the site has for this broker."""
    try:
        uplink = await pairing.dial(token.secret)
    except LinkError as error:
        raise SetupError(printable(f"cannot pair: {error}")) from None
    uplink.close("")
    return uplink.welcome.name


async def _using(name: str, pairing: Pairing, use: Callable[[Site], Awaitable[Result]]) -> Result:
    with closing(Link(pairing)) as link:
        return await use(Site(name, link.connect))


async def _keys(site: Site) -> list[str]:
    async with aclosing(site.follow()) as news:
        return [report.key for report in await anext(news)]


async def _state(name: str, pairing: Pairing) -> _SiteState:
    try:
        terms = await _using(name, pairing, Site.terms)
    except UnreachableError as error:
        return _SiteState(name, pairing.addresses, str(error))
    users, vos = sorted(terms.users or ()), sorted(terms.vos)
    return _SiteState(name, pairing.addresses, "", terms.offer.slots, users, vos)
