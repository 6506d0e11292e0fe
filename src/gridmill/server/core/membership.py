"""Which hosts belong to the cluster: admitting them, and putting them out."""

from collections.abc import Collection

from msgspec.structs import replace

from gridmill.model.acl import matches_host
from gridmill.model.chunks import LABEL
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.site import Site
from gridmill.model.text import quoted
from gridmill.model.trust import Host
from gridmill.server.core import loss, runs
from gridmill.server.core.cluster import Cluster


def add_token(cluster: Cluster, digest: bytes, expires_at: float) -> None:
    tokens = {each: end for each, end in cluster.site.trust.tokens.items() if end > cluster.now}
    _entrust(cluster, tokens=tokens | {digest: expires_at})


def has_token(cluster: Cluster, digest: bytes) -> bool:
    return cluster.site.trust.tokens.get(digest, 0) > cluster.now


def admit(cluster: Cluster, wanted: str, host: Host) -> str:
    """Return the host's name: the one that it has, else that of the node defined for it, if any."""
    site = cluster.site
    name = next((name for name, known in site.trust.hosts.items() if known.key == host.key), None)
    if name is None:
        name = _free_name(cluster, wanted, is_server=host.is_server)
    if site.trust.hosts.get(name) != host:
        _entrust(cluster, hosts=site.trust.hosts | {name: host})
    return name


def take_office(cluster: Cluster, name: str, host: Host, spare_secret_key: str) -> None:
    """Enter the active server's own host, in place of any server that had its name or key."""
    trust = cluster.site.trust
    if name in trust.hosts and not trust.hosts[name].is_server:
        raise RefusedError(Fault.NODE_EXISTS, f"another host has joined as {name}")
    hosts = {each: known for each, known in trust.hosts.items() if known.key != host.key}
    if trust.hosts.get(name) != host or not trust.secret_key:
        secret_key = trust.secret_key or spare_secret_key
        _entrust(cluster, secret_key=secret_key, hosts=hosts | {name: host})


def revoke(cluster: Cluster, wanted: Collection[str], own_host: str, by: str) -> list[str]:
    """Forget hosts' keys, and give up their jobs. Their nodes stay, for hosts that join anew."""
    site = cluster.site
    names = list(dict.fromkeys(_member(site, name) for name in wanted))
    if own_host in names:
        raise RefusedError(Fault.WRONG_STATE, f"{own_host} is the active server's own host")
    for name in filter(site.is_server_host, names):
        if name in cluster.loads and cluster.loads[name].connected:
            raise RefusedError(
                Fault.WRONG_STATE,
                f"{name} is a standby, which has the server's key; stop it or shut it out of the "
                "database, and then run: gridmill token --new-key",
            )
    cluster.configure(without_hosts(site, names))
    for name in names:
        if name in cluster.loads:
            runs.on_disconnect(cluster, name)
            loss.give_up_node(cluster, name, f"revoked by {by}")
    return names


def start_over(cluster: Cluster, secret_key: str) -> None:
    """Replace the server's key. Hosts and brokers must join again; their jobs wait for that."""
    known = cluster.site.trust.brokers.items()
    brokers = {name: replace(each, key="", invitation=b"") for name, each in known}
    _entrust(cluster, secret_key=secret_key, tokens={}, brokers=brokers)


def without_hosts(site: Site, names: Collection[str]) -> Site:
    """The tokens go too, since a host that is put out may have kept one."""
    hosts = {name: host for name, host in site.trust.hosts.items() if name not in names}
    return replace(site, trust=replace(site.trust, hosts=hosts, tokens={}))


def _member(site: Site, wanted: str) -> str:
    name = site.host_named(wanted)
    if name is None or name not in site.trust.hosts:
        hint = suggestion(wanted, site.trust.hosts)
        raise RefusedError(Fault.UNKNOWN_NODE, f"no host has joined as {quoted(wanted)}{hint}")
    return name


def _free_name(cluster: Cluster, wanted: str, *, is_server: bool) -> str:
    site = cluster.site
    if not LABEL.fullmatch(wanted) or matches_host(wanted, "localhost"):
        raise RefusedError(Fault.BAD_VALUE, f"{quoted(wanted)} cannot be a node's name")
    alike = [wanted] if wanted in site.nodes else [n for n in site.nodes if matches_host(wanted, n)]
    name = alike[0] if len(alike) == 1 else wanted
    holder = site.host_named(name)
    load = cluster.loads.get(name)
    # After a restore, the server that the site is named after may come back as a standby.
    is_returning = is_server and holder not in site.trust.hosts
    if (load and load.connected) or (not is_returning and (holder or cluster.runs_on(name))):
        raise RefusedError(
            Fault.NODE_EXISTS,
            f"there is a node {holder or name} already; choose another --name or, if this host "
            f"replaces that one, have a manager run: gridmill revoke {holder or name}",
        )
    return name


def _entrust(cluster: Cluster, **changes: object) -> None:
    cluster.configure(replace(cluster.site, trust=replace(cluster.site.trust, **changes)))
