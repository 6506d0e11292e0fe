"""Which other hosts belong to the cluster, and the secrets by which they are known.

This is stored with the site, so that a standby server and a restored one are the same server
to every host. Keys are ZeroMQ's CURVE keys, as 40 characters of Z85.
"""

from msgspec import Struct


class Host(Struct, frozen=True, omit_defaults=True):
    """An installation on some machine. Its node has the same name."""

    key: str
    """Its public key."""
    uses_munge: bool = False
    """Its users prove who they are. Otherwise the host vouches for them."""
    submit_only: bool = False
    """It joined with no slots."""
    is_server: bool = False
    address: str = ""
    """Of a server: where it listens while it is the active one."""
    is_broker: bool = False
    """It is not one of the cluster's hosts, and may make only a broker's requests."""


class LocalAccount(Struct, frozen=True, array_like=True):
    name: str
    uid: int


class PairedBroker(Struct, frozen=True, omit_defaults=True):
    """Another installation's broker, and whose jobs it may send here."""

    key: str = ""
    """Its public key. Empty until it has used its invitation."""
    invitation: bytes = b""
    """The digest of the secret in a token that has not been used."""
    invited_until: float = 0.0
    users: dict[str, LocalAccount] = {}
    vos: dict[str, LocalAccount] = {}
    """By their names in lower case."""


class Trust(Struct, frozen=True, omit_defaults=True):
    secret_key: str = ""
    """The server's. Empty until it first listens."""
    hosts: dict[str, Host] = {}
    tokens: dict[bytes, float] = {}
    """When each join token expires, by the digest of its secret."""
    brokers: dict[str, PairedBroker] = {}

    def peer(self, name: str, *, is_broker: bool) -> Host | None:
        """Return who may have a link to the server under a name."""
        if not is_broker:
            return self.hosts.get(name)
        return Host(self.brokers[name].key, is_broker=True) if name in self.brokers else None

    @property
    def addresses(self) -> list[str]:
        return [host.address for host in self.hosts.values() if host.address]
