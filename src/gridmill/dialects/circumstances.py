"""Where, when and by whom a job's options were given."""

from datetime import tzinfo
from typing import Self

from msgspec import Struct

from gridmill.model.details import Environment
from gridmill.model.ids import names_host
from gridmill.model.site import Site
from gridmill.server.session import Session


class Circumstances(Struct, frozen=True):
    site_session: Session | None
    """None while `gridmill check` reads a script for what it says, whatever the site."""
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
    def is_at_site(self) -> bool:
        return self.site_session is not None

    @property
    def session(self) -> Session:
        assert self.site_session is not None
        return self.site_session

    @property
    def server(self) -> str:
        return self.site.name

    def file_host(self, name: str) -> str | None:
        """Return the host so named, if files may go there: this one, a server or a submit host."""
        if not self.is_at_site:
            return name
        if names_host(name, self.host):
            return self.host
        host = self.site.host_named(name)
        member = self.site.trust.hosts.get(host or "")
        return host if member is None or member.is_server or member.submit_only else None
