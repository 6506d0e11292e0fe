"""Letting hosts join, putting them out, and giving up those that are silent."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.server.access import Verb
from gridmill.server.core import loss, membership
from gridmill.server.core.cluster import Cluster
from gridmill.server.engine import digest_of
from gridmill.server.session import Session

if TYPE_CHECKING:
    from gridmill.link.network.greeting import Token


async def issue_token(session: Session, lifetime_seconds: float) -> str:
    """A repeated request makes a new token, since only the digest of the last is stored."""
    token, engine = new_token(session, lifetime_seconds), session.services.engine
    membership.add_token(engine.edit(), digest_of(token.secret), time.time() + lifetime_seconds)
    await engine.committed()
    return str(token)


def new_token(session: Session, lifetime_seconds: float) -> "Token":
    secret_key = _secret_key(session)
    from gridmill.link.network.greeting import Token
    from gridmill.link.network.wire import public_key

    if not 0 < lifetime_seconds <= limits.TOKEN_SECONDS:
        most_days = limits.TOKEN_SECONDS // (24 * 3600)
        raise RefusedError(Fault.BAD_VALUE, f"a token lasts from a second to {most_days} days")
    return Token.new(public_key(secret_key))


async def revoke(session: Session, names: Sequence[str]) -> None:
    session.require(Verb.MANAGE)

    def act(cluster: Cluster) -> None:
        membership.revoke(cluster, names, session.services.own_host, session.caller.name)

    await session.once(act, type(None))


async def replace_key(session: Session) -> None:
    _secret_key(session)
    from gridmill.link.network.wire import new_secret_key

    await session.once(lambda cluster: membership.start_over(cluster, new_secret_key()), type(None))


async def declare_lost(session: Session, names: Sequence[str]) -> None:
    session.require(Verb.OPERATE)

    def act(cluster: Cluster) -> None:
        nodes = [cluster.site.node(name).name for name in names]
        for node in nodes:
            loss.check_is_down(cluster, node)
        for node in nodes:
            loss.give_up_node(cluster, node, f"declared lost by {session.caller.name}")

    await session.once(act, type(None))


def _secret_key(session: Session) -> str:
    session.require(Verb.ADMIT)
    trust = session.latest_site.trust
    if not trust.addresses:
        raise RefusedError(
            Fault.WRONG_STATE,
            "this server accepts no other hosts; first run: gridmill up --listen HOST:PORT",
        )
    return trust.secret_key
