"""An LDAP server, such as a BDII, as a source of LDIF. It needs the extra `ldap`."""

from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from gridmill.grid import limits
from gridmill.grid.errors import SourceError
from gridmill.model.text import printable, quoted, to_bytes

_DEFAULT_PORT = 2170
_DEFAULT_BASES = ("o=grid", "o=glue")
_SUCCESS, _NO_SUCH_OBJECT = 0, 32
_ENTRIES_PER_PAGE = 500
_PAGING = "1.2.840.113556.1.4.319"


class LdapServer:
    """`ldap://HOST[:PORT][/BASE]`, read anonymously. Referrals are never followed."""

    has_lines = False

    def __init__(self, url: str, silence_seconds: int = limits.LDAP_SILENCE_SECONDS) -> None:
        refusal = SourceError(f"{quoted(url)} is not of the form ldap://HOST[:PORT][/BASE]")
        try:
            parts = urlsplit(url)
            self._port = _DEFAULT_PORT if parts.port is None else parts.port
        except ValueError as error:
            raise refusal from error
        if "@" in parts.netloc:
            raise SourceError("an LDAP server is read anonymously; leave the user out of its URL")
        if parts.scheme != "ldap" or not parts.hostname or parts.query or parts.fragment:
            raise refusal
        self.name = url
        self._host = parts.hostname
        base = unquote(parts.path.removeprefix("/"))
        self._bases = (base,) if base else _DEFAULT_BASES
        self._silence_seconds = silence_seconds

    def read(self) -> Iterator[str]:
        try:
            import ldap3
            from ldap3.core.exceptions import LDAPException
        except ImportError as error:
            raise SourceError(
                "reading LDAP needs the package ldap3, from the extra 'ldap'"
            ) from error
        try:
            server = ldap3.Server(
                self._host, self._port, get_info=ldap3.NONE, connect_timeout=self._silence_seconds
            )
            connection = ldap3.Connection(
                server,
                auto_referrals=False,
                check_names=False,
                receive_timeout=self._silence_seconds,
            )
            try:
                connection.bind()
                yield from self._all_bases(connection)
            finally:
                with suppress(LDAPException):
                    connection.unbind()
        except (LDAPException, OSError, UnicodeError) as error:
            raise SourceError(f"{self.name}: cannot be read: {printable(str(error))}") from error

    def _all_bases(self, connection: Any) -> Iterator[str]:
        missing = 0
        for base in self._bases:
            yield from _entries(connection, base)
            missing += connection.result["result"] == _NO_SUCH_OBJECT
            # Part of a grid would pass for the whole of it, so a size limit is an error too.
            if connection.result["result"] not in (_SUCCESS, _NO_SUCH_OBJECT):
                reason = connection.result["description"]
                raise SourceError(f"{self.name}: the search of {base} ended with {reason}")
        if missing == len(self._bases):
            raise SourceError(f"{self.name}: the server has no {' or '.join(self._bases)}")


def _entries(connection: Any, base: str) -> Iterator[str]:
    cookie = None
    while True:
        connection.search(
            base,
            "(objectClass=*)",
            attributes=["*"],
            paged_size=_ENTRIES_PER_PAGE,
            paged_cookie=cookie,
        )
        yield "".join(
            _as_ldif({"dn": [to_bytes(found["dn"])], **found["raw_attributes"]})
            for found in connection.response or ()
            if found["type"] == "searchResEntry"
        )
        paging = (connection.result.get("controls") or {}).get(_PAGING)
        if not (cookie := paging and paging["value"]["cookie"]):
            return


def _as_ldif(attributes: Mapping[str, list[bytes]]) -> str:
    """Return an entry with every value in base64, so that none can be mistaken for syntax."""
    lines = [
        f"{name}:: {b64encode(value).decode()}\n"
        for name, values in attributes.items()
        for value in values or ()
    ]
    return "".join(lines) + "\n"
