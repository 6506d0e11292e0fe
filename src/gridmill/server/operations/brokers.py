"""Inviting other sites' brokers, giving their users accounts, and putting them out."""

import pwd
import time

from gridmill.link import api
from gridmill.link.results import BrokerInfo
from gridmill.link.threads import in_thread
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import quoted
from gridmill.model.trust import LocalAccount, PairedBroker
from gridmill.server.access import Verb
from gridmill.server.brokers import upkeep
from gridmill.server.core import brokers
from gridmill.server.core.cluster import Cluster
from gridmill.server.engine import digest_of
from gridmill.server.operations.hosts import new_token
from gridmill.server.session import Session


async def answer(session: Session, request: api.BrokerRequest) -> object:
    session.require(Verb.PAIR)
    match request:
        case api.InviteBroker(name, lifetime_seconds):
            token, engine = new_token(session, lifetime_seconds), session.services.engine
            until = time.time() + lifetime_seconds
            brokers.invite(engine.edit(), name, digest_of(token.secret), until)
            await engine.committed()
            return str(token)
        case api.MapToAccount():
            await _map(session, request)
        case api.RevokeBroker(name):
            await _revoke(session, name)
        case api.ListBrokers():
            return [_info(*each) for each in session.site.trust.brokers.items()]
    return None


async def _map(session: Session, request: api.MapToAccount) -> None:
    who, account = request.who, None
    if not (who.isprintable() and 0 < len(who) <= limits.TEXT_CHARACTERS):
        raise RefusedError(Fault.BAD_VALUE, f"{quoted(who)} is not the name of a {request.kind}")
    if (name := request.account) is not None:
        try:
            entry = await in_thread(lambda: pwd.getpwnam(name))
        except (KeyError, ValueError):
            raise RefusedError(Fault.BAD_USER, f"there is no account {quoted(name)}") from None
        if objection := session.services.access.objection_to_mapping(entry.pw_uid):
            raise RefusedError(Fault.BAD_USER, f"cannot map to {name}: {objection}")
        account = LocalAccount(entry.pw_name, entry.pw_uid)
    await session.once(
        lambda cluster: brokers.set_mapping(cluster, request.broker, request.kind, who, account),
        type(None),
    )


async def _revoke(session: Session, name: str) -> None:
    """It is shut out first, and forgotten last: so this can be done again after a crash."""

    def shut_out(cluster: Cluster) -> None:
        brokers.named(cluster.site, name)
        brokers.put(cluster, name, PairedBroker())

    await session.once(shut_out, type(None))
    await upkeep.release_all(session.services.engine, name)
    await session.once(lambda cluster: brokers.put(cluster, name, None), type(None))


def _info(name: str, broker: PairedBroker) -> BrokerInfo:
    users, vos = (
        {who: account.name for who, account in sorted(each.items())}
        for each in (broker.users, broker.vos)
    )
    return BrokerInfo(name, bool(broker.key), users, vos)
