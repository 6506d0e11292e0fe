"""The broker's part of a backup: its tables, and the pairings by which its jobs are followed up."""

from contextlib import closing

from gridmill.broker.store import copy, has_state
from gridmill.link.durable import write_durably
from gridmill.link.home import Home
from gridmill.link.locks import lock_holder
from gridmill.model.errors import SetupError
from gridmill.server.store.database import Database
from gridmill.server.store.sqlite import Sqlite

_PAIRINGS = "broker_pairings"


def save(home: Home, backup: Database) -> None:
    if home.broker_database.exists():
        with closing(Sqlite(home.broker_database, "rw")) as database, database.snapshot():
            copy(database, backup)
    if home.pairings.exists():
        backup.run(f"CREATE TABLE {_PAIRINGS} (file BLOB NOT NULL)")
        backup.load(_PAIRINGS, [(home.pairings.read_bytes(),)])


def require_vacant(home: Home) -> None:
    if pid := lock_holder(home.broker_lock):
        raise SetupError(f"the broker (pid {pid}) is running; first run: gridmill down")
    if (path := home.broker_database).exists():
        with closing(Sqlite(path, "rw")) as database:
            if has_state(database) and database.row("SELECT 1 FROM broker_batches"):
                raise SetupError(f"the broker has jobs; to replace them, first move {path} away")


def load(backup: Database, home: Home) -> None:
    if _PAIRINGS in backup.tables():
        write_durably(home.pairings, backup.value(f"SELECT file FROM {_PAIRINGS}"))
    if has_state(backup):
        home.broker_database.touch(0o600)
        with closing(Sqlite(home.broker_database)) as database, database.transaction():
            for table in database.tables():
                database.run(f"DROP TABLE {table}")
            copy(backup, database)
