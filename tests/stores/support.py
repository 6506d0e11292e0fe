"""Either database behind one face, and small values to store."""

import sqlite3
from contextlib import closing

from gridmill.model.ids import WHOLE, JobKey
from gridmill.model.job import Job, Owner, Spec, State
from gridmill.model.outcome import Cause, Outcome
from gridmill.model.site import new_site
from gridmill.server.core.cluster import Changes
from gridmill.server.store import Attachments
from gridmill.server.store.postgres import Election
from gridmill.server.store.sqlite import open_file
from harness.waiting import eventually

SITE = new_site("head")


class LostError(Exception):
    """Stands for the server's starting again."""


def lose(reason):
    raise LostError(reason)


class Place:
    _store = None

    def open(self, site=SITE):
        """Return the store as the next server would find it."""
        self.close()
        self._store = self._open(site)
        return self._store

    def close(self):
        if self._store:
            self._store.close()
            self._store = None


class InFile(Place):
    def __init__(self, path):
        self.path = path

    def _open(self, site):
        return open_file(self.path, site)

    def sql(self, statement):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as database:
            return database.execute(statement).fetchall()

    def set_version(self, version):
        self.sql(f"PRAGMA user_version = {version}")

    def contents(self):
        return self.path.read_bytes()


class InPostgres(Place):
    def __init__(self, server, url):
        self._server = server
        self.url = url

    def _open(self, site):
        return eventually(lambda: Election(self.url, lose).win(site))

    def sql(self, statement):
        with self._server.connect(self.url) as session:
            session.execute("SET search_path = gridmill")
            cursor = session.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def set_version(self, version):
        self.sql(f"UPDATE schema_version SET version = {version}")

    def contents(self):
        return self.sql("SELECT * FROM schema_version, epoch, site")


def job(number, task=WHOLE, ended_at=None, name="job"):
    return Job(
        JobKey(number, task),
        Owner(1000, "ana", 1000, "lab"),
        Spec(name, "batch"),
        b"details",
        1.0,
        2.0,
        state=State.HELD if ended_at is None else State.FINISHED,
        outcome=None if ended_at is None else Outcome(Cause.EXITED, ended_at, 0),
    )


def commit(store, *jobs, site=None, next_number=None, records=(), **attachments):
    changes = Changes(site, next_number, list(jobs), list(records), [])
    store.commit(changes, Attachments(**attachments))


def numbers(store):
    return [each.key.number for jobs in store.all_jobs(1000) for each in jobs]
