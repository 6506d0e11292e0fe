"""Becoming the one server that writes to a database, and noticing when that is over."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NoReturn

import psycopg

from gridmill.model.site import Site
from gridmill.server.store.database import StoreError, Write
from gridmill.server.store.postgres.connection import Postgres
from gridmill.server.store.postgres.lease import TAKE_PEN, Lease
from gridmill.server.store.postgres.session import cause_of, reporting
from gridmill.server.store.state import Store, stored_site

_CHECK_EPOCH = "SELECT 1 / count(*) FROM epoch WHERE epoch = ?"
"""Plain SQL has no other way to fail a transaction, and looking first would take a round trip."""


class Election:
    """Its methods block, and connect afresh. Call them one at a time, from any thread.

    They raise `StoreError` if a later call may work, and `SetupError` if it will not.
    """

    def __init__(self, url: str, on_lost: Callable[[str], NoReturn]) -> None:
        """`on_lost` is told why this server is no longer the active one, in any thread."""
        self._url = url
        self._on_lost = on_lost
        self._losing = threading.Lock()

    def site(self) -> Site | None:
        """Return the stored site, if there is one yet, and change nothing."""
        with closing(Postgres(self._url)) as database, database.snapshot():
            return stored_site(database)

    def win(self, new_site: Site) -> Store | None:
        """Try once to become the active server. Return None if another one is."""
        if (writer := take_over(self._url, self._lose)) is None:
            return None
        with ExitStack() as on_failure:
            on_failure.callback(writer.close)
            store = Store(writer, new_site)
            on_failure.pop_all()
        writer.serve(store.epoch, self._lose)
        return store

    def _lose(self, reason: str) -> NoReturn:
        with self._losing:  # Both sessions often fail at once.
            self._on_lost(reason)


def take_over(url: str, on_lost: Callable[[str], object] = lambda _: None) -> "Writer | None":
    """Return the only session that may write until it is closed, or None if the lease is held."""
    with ExitStack() as on_failure:
        lease = on_failure.enter_context(closing(Lease(url, on_lost)))
        if not lease.take():
            return None
        writer = on_failure.enter_context(closing(Writer(url, lease)))
        writer.run(TAKE_PEN)
        writer.run("CREATE SCHEMA IF NOT EXISTS gridmill")
        on_failure.pop_all()
    return writer


class Writer(Postgres):
    """The session that has the pen."""

    def __init__(self, url: str, lease: Lease) -> None:
        super().__init__(url)
        self._lease = lease
        self._fence: list[Write] = []
        self._on_lost: Callable[[str], NoReturn] | None = None

    def serve(self, epoch: int, on_lost: Callable[[str], NoReturn]) -> None:
        """From now on, write only in this epoch, and raise only if surely nothing was written."""
        self._fence = [(_CHECK_EPOCH, [[epoch]])]
        self._on_lost = on_lost

    def write(self, *writes: Write) -> None:
        super().write(*self._fence, *writes)

    def close(self) -> None:
        super().close()
        self._lease.close()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        if self._on_lost is None:
            with reporting():
                yield
            return
        try:
            yield
        except psycopg.errors.DivisionByZero:
            self._on_lost("the epoch in the database is no longer this server's")
        except psycopg.Error as error:
            if self._session.closed:
                self._on_lost(f"the connection to the database is lost ({cause_of(error)})")
            raise StoreError(cause_of(error)) from None
