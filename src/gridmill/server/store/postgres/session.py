"""Opening a session from a URL, and saying what went wrong without giving away its password."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from gridmill.model.errors import SetupError
from gridmill.server.store.database import StoreError

Session = psycopg.Connection[tuple[Any, ...]]

_OLDEST_MAJOR_VERSION = 14
"""The first with `idle_session_timeout`."""
_ENCODINGS = ("UTF8", "SQL_ASCII")
"""Those that can hold any name that a user chooses."""
_URL = re.compile(r"postgres(ql)?://([^@/?]*@)?[^@]*")
"""With an @ anywhere else, part of a password would be taken for a host, and shown as one."""
_DEFAULTS: dict[str, Any] = {
    "application_name": "gridmill",
    "target_session_attrs": "read-write",
    "connect_timeout": 3,
    # These end a query that waits on a dead link, however long a live one may take.
    "keepalives_idle": 2,
    "keepalives_interval": 1,
    "tcp_user_timeout": 8000,
}


def open_session(url: str) -> Session:
    parameters: dict[str, Any] = _DEFAULTS | _parse(url) | {"client_encoding": "UTF8"}
    with reporting(), ExitStack() as on_failure:
        session = psycopg.connect(autocommit=True, **parameters)
        on_failure.callback(session.close)
        _check_server(session.info)
        on_failure.pop_all()
    return session


@contextmanager
def reporting() -> Iterator[None]:
    try:
        yield
    except psycopg.errors.InsufficientPrivilege as error:
        raise SetupError(f"{cause_of(error)}; connect as the database's owner") from None
    except psycopg.Error as error:
        raise StoreError(cause_of(error)) from None


def cause_of(error: psycopg.Error) -> str:
    """Return one line, without the details, in which PostgreSQL may quote stored values."""
    cause = error.diag.message_primary or str(error).partition("\n")[0]
    return f"PostgreSQL: {' '.join(cause.split())}"


def _parse(url: str) -> dict[str, Any]:
    # libpq's own complaints quote the URL.
    with suppress(psycopg.Error, UnicodeError):
        if _URL.fullmatch(url):
            parameters = conninfo_to_dict(url)
            numbers = f"{parameters.get('port', '')},{parameters.get('connect_timeout', '')}"
            if re.fullmatch("[0-9,]*", numbers):
                return parameters
    raise SetupError(
        "the database's URL is malformed; write postgresql://USER:PASSWORD@HOST:PORT/NAME, "
        "with any of @ / ? & % within a part percent-encoded"
    )


def _check_server(server: psycopg.ConnectionInfo) -> None:
    if (major := server.server_version // 10_000) < _OLDEST_MAJOR_VERSION:
        raise SetupError(
            f"PostgreSQL {major} is too old; gridmill needs {_OLDEST_MAJOR_VERSION} or later"
        )
    if (encoding := server.parameter_status("server_encoding")) not in _ENCODINGS:
        raise SetupError(f"the database {server.dbname} has the encoding {encoding}; it needs UTF8")
