"""The lock that makes a server the active one, for as long as its process runs and is heard."""

import select
import threading
import time
from collections.abc import Callable

import psycopg
from psycopg.pq import ExecStatus

from gridmill.server.store.postgres.session import cause_of, open_session, reporting

_GRIDMILL = int.from_bytes(b"grid")
"""The first half of the key of each advisory lock. Keys count within one database."""
_LEASE, _PEN = 1, 2

_LEASE_SECONDS = 4
_PING_SECONDS = 0.5
_ANSWER_SECONDS = 3.0
"""With the wait before a ping, less than the lease: a server that is cut off gives up first."""

_TAKE_LEASE = f"""
    SET idle_session_timeout = '{_LEASE_SECONDS}s';
    SELECT WHERE pg_try_advisory_lock({_GRIDMILL}, {_LEASE})
"""
_END_WRITERS = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_database ON pg_database.oid = database
    WHERE datname = current_database() AND locktype = 'advisory'
    AND (classid, objid, objsubid) = ({_GRIDMILL}, {_PEN}, 2)
"""
TAKE_PEN = f"SET LOCAL lock_timeout = '2s'; SELECT pg_advisory_lock({_GRIDMILL}, {_PEN})"


class Lease:
    def __init__(self, url: str, on_lost: Callable[[str], object]) -> None:
        self._session = open_session(url)
        self._on_lost = on_lost
        self._closing = threading.Event()
        self._pinger = threading.Thread(target=self._keep, name="lease", daemon=True)

    def take(self) -> bool:
        """Take the lease if it is free, keep it from then on, and free the pen."""
        with reporting():
            if not self._ask(_TAKE_LEASE):
                return False
            # In this session, so that a server that has lost the lease cannot end its successor.
            self._ask(_END_WRITERS)
        self._pinger.start()
        return True

    def close(self) -> None:
        self._closing.set()
        if self._pinger.is_alive():
            self._pinger.join()
        self._session.close()

    def _keep(self) -> None:
        try:
            while not self._closing.wait(_PING_SECONDS):
                self._ask("SELECT")
        except psycopg.Error as error:
            if not self._closing.is_set():
                self._on_lost(f"the lock on the database is lost ({cause_of(error)})")

    def _ask(self, statements: str) -> int:
        """Return how many rows the last statement gives. psycopg itself would wait for ever."""
        link, deadline = self._session.pgconn, time.monotonic() + _ANSWER_SECONDS
        answers = select.poll()
        answers.register(link.socket, select.POLLIN)
        link.send_query(statements.encode())
        rows = 0
        while True:
            while link.is_busy():
                if not answers.poll(max(0.0, deadline - time.monotonic()) * 1000):
                    raise psycopg.OperationalError(f"no answer in {_ANSWER_SECONDS:.0f} s")
                link.consume_input()
            if (result := link.get_result()) is None:
                return rows
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
            rows = result.ntuples
