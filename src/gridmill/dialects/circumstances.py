"""Where, when and by whom a job's options were given."""

from dataclasses import dataclass
from datetime import tzinfo
from typing import Self

from gridmill.model.details import Environment
from gridmill.model.ids import names_host
from gridmill.model.site import Site
from gridmill.server.session import Session


@dataclass(frozen=True, slots=True)
class Circumstances:
    session: Session
    site: Site
    user: str
    host: str
    folder: bytes
    environment: Environment
    zone: tzinfo | None = None
    defaults: bytes = b""
    """The caller's files of default options, as `link.locate.request_defaults` returns them."""

    @classmethod
    def of(
        cls,
        session: Session,
        folder: bytes,
        environment: Environment,
        zone: tzinfo | None = None,
        defaults: bytes = b"",
    ) -> Self:
        site, caller = session.latest_site, session.caller
        host = caller.host or site.name
        return cls(session, site, caller.name, host, folder, environment, zone, defaults)

    @property
    def server(self) -> str:
        return self.site.name

    def file_host(self, name: str) -> str | None:
        """Return the host so named, if files may go there: this one, a server or a submit host."""
        if names_host(name, self.host):
            return self.host
        host = self.site.host_named(name)
        member = self.site.trust.hosts.get(host or "")
        return host if member is None or member.is_server or member.submit_only else None
