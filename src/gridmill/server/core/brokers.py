"""Which other sites' brokers may send jobs here, and as whom."""

from typing import Literal

from msgspec.structs import replace

from gridmill.model.acl import matches_host
from gridmill.model.chunks import LABEL
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.site import Site
from gridmill.model.text import quoted
from gridmill.model.trust import LocalAccount, PairedBroker
from gridmill.server.core.cluster import Cluster


def invite(cluster: Cluster, name: str, digest: bytes, until: float) -> None:
    """One that is paired already keeps its mappings and jobs, and its key until it pairs anew."""
    site = cluster.site
    # Access lists know a broker's jobs by this name, as if it were the host that they came from.
    if not LABEL.fullmatch(name) or matches_host(name, "localhost") or site.host_named(name):
        raise RefusedError(
            Fault.BAD_VALUE,
            f"{quoted(name)} cannot be a broker's name, which has letters, digits, '.', '_' and "
            "'-', and is not that of one of this site's hosts",
        )
    known = site.trust.brokers.get(name, PairedBroker())
    put(cluster, name, replace(known, invitation=digest, invited_until=until))


def pair(cluster: Cluster, digest: bytes, key: str) -> str:
    """Return the name of the broker whose invitation this is. It can be used once."""
    for name, broker in cluster.site.trust.brokers.items():
        if broker.invitation == digest and broker.invited_until > cluster.now:
            put(cluster, name, replace(broker, key=key, invitation=b"", invited_until=0.0))
            return name
    raise RefusedError(
        Fault.UNAUTHORIZED,
        "the token has been used, has expired or is not for a broker; at that site, make another "
        "with: gridmill sites invite",
    )


def set_mapping(
    cluster: Cluster, name: str, kind: Literal["user", "vo"], who: str, to: LocalAccount | None
) -> None:
    broker, field = named(cluster.site, name), f"{kind}s"
    who = who.lower() if kind == "vo" else who
    mappings: dict[str, LocalAccount] = dict(getattr(broker, field))
    if to:
        mappings[who] = to
    elif mappings.pop(who, None) is None:
        reason = f"{name} has no mapping for the {kind} {quoted(who)}{suggestion(who, mappings)}"
        raise RefusedError(Fault.BAD_VALUE, reason)
    put(cluster, name, replace(broker, **{field: mappings}))


def named(site: Site, name: str) -> PairedBroker:
    brokers = site.trust.brokers
    if name not in brokers:
        hint = suggestion(name, brokers) or "; invite it first, with: gridmill sites invite"
        raise RefusedError(Fault.BAD_VALUE, f"no broker is called {quoted(name)}{hint}")
    return brokers[name]


def put(cluster: Cluster, name: str, broker: PairedBroker | None) -> None:
    trust = cluster.site.trust
    brokers = {each: known for each, known in (trust.brokers | {name: broker}).items() if known}
    cluster.configure(replace(cluster.site, trust=replace(trust, brokers=brokers)))
