"""Copying the state to a backup file, and back.

A backup is a SQLite file with the store's tables, at the version that they had, and one more
that holds a checksum of the others. Rows are streamed in both directions.
"""

import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import msgpack
from msgspec.structs import replace

from gridmill.model.errors import SetupError
from gridmill.model.job import WAITING, Job
from gridmill.model.site import Site, new_site
from gridmill.server.store.database import Database, StoreError
from gridmill.server.store.records import decode_jobs
from gridmill.server.store.schema import migrate, readable_version
from gridmill.server.store.sqlite import Sqlite
from gridmill.server.store.state import stored_site

_APPLICATION_ID = int.from_bytes(b"gmbk")
"""In the file's header, it tells a backup from any other SQLite file."""
_SEAL_TABLE = "backup"


def save(source: Database, path: Path, add: Callable[[Database], None] = lambda _: None) -> None:
    """Copy the state as it is at one moment to an empty file, which the caller is to sync.

    `add` may put further tables in it, which `load` leaves alone.
    """
    with closing(Sqlite(path, "rw")) as backup:
        backup.run("PRAGMA journal_mode = OFF")
        backup.run("PRAGMA synchronous = OFF")
        with backup.transaction():
            with source.snapshot():
                if not readable_version(source):
                    raise SetupError(f"{source.name} holds nothing to back up")
                _copy(source, backup)
            add(backup)
            checksum = _checksum(backup)
            backup.run(f"CREATE TABLE {_SEAL_TABLE} (checksum INTEGER NOT NULL)")
            backup.run(f"INSERT INTO {_SEAL_TABLE} VALUES (?)", checksum)
            backup.run(f"PRAGMA application_id = {_APPLICATION_ID}")


@contextmanager
def verified(path: Path) -> Iterator[Database]:
    """Open a backup, unless it is not one, is too new or is not as it was written."""
    with closing(Sqlite(path, "ro")) as backup:
        try:
            if backup.value("PRAGMA application_id") != _APPLICATION_ID:
                raise SetupError(f"{path} is not a file that gridmill backup wrote")
            readable_version(backup)
            if backup.value(f"SELECT checksum FROM {_SEAL_TABLE}") != _checksum(backup):
                raise StoreError("its checksum does not match")
        except (StoreError, UnicodeError) as error:
            raise SetupError(f"{path} is damaged, cut short or no backup: {error}") from None
        yield backup


def is_vacant(database: Database) -> bool:
    """Tell whether it holds no more than a server and its nodes put there by starting."""
    if (site := stored_site(database)) is None:
        return True
    return (
        database.value("SELECT number FROM next_number") == 1
        and replace(site, nodes={}, trust=new_site("").trust) == new_site(site.name)
        and all(node.declared and not node.explicit for node in site.nodes.values())
        and all(host.is_server for host in site.trust.hosts.values())
        and not site.trust.brokers
    )


def load(backup: Database, target: Database, *, paused: bool) -> int:
    """Replace all that `target` holds, or nothing. Return how many jobs and tasks are waiting."""
    with target.transaction():
        epoch = target.value("SELECT epoch FROM epoch") if "epoch" in target.tables() else 0
        for table in target.tables():
            target.run(f'DROP TABLE "{table}"')
        target.set_version(0)
        _copy(backup, target)
        migrate(target)
        site = stored_site(target)
        assert site is not None
        target.run("UPDATE site SET site = ?", msgpack.encode(_as_restored(site, paused=paused)))
        target.run("UPDATE epoch SET epoch = ? WHERE epoch < ?", epoch, epoch)
        # The old server's files have these lines, and have grown past these marks.
        target.run("DELETE FROM accounting_lines")
        target.run("DELETE FROM accounting_marks")
        unfinished = target.rows("SELECT record FROM jobs WHERE ended_at IS NULL")
        return sum(map(_waiting_in, decode_jobs(record for (record,) in unfinished)))


def _copy(source: Database, target: Database) -> None:
    """Give an empty database the source's schema and rows."""
    migrate(target, source.version())
    for table in target.tables():
        target.run(f'DELETE FROM "{table}"')  # Migrations put first rows in some.
        with closing(source.dump(table)) as rows:
            target.load(table, rows)


def _checksum(backup: Database) -> int:
    """Add up the rows' checksums, so that the order in which they are read does not matter."""
    encode = msgpack.Encoder().encode
    return backup.version() + sum(
        zlib.crc32(encode((table, row)))
        for table in backup.tables()
        if table != _SEAL_TABLE
        for row in backup.dump(table)
    )


def _as_restored(site: Site, *, paused: bool) -> Site:
    hosts = {name: host for name, host in site.trust.hosts.items() if not host.is_server}
    settings = site.settings
    if paused:
        settings = replace(settings, scheduling=False, explicit=settings.explicit | {"scheduling"})
    return replace(
        site, settings=settings, trust=replace(site.trust, hosts=hosts), restored_at=time.time()
    )


def _waiting_in(job: Job) -> int:
    return len(job.array.pending) if job.array else job.state in WAITING
