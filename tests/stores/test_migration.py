"""A file that a released version wrote opens whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec import msgpack

from gridmill.model.errors import SetupError
from gridmill.model.site import new_site
from gridmill.scheduler.parties import Party
from gridmill.server.accounting import AccountingLog
from gridmill.server.store import Receipt, backups
from gridmill.server.store.postgres import take_over
from gridmill.server.store.sqlite import Sqlite
from gridmill.server.usage import Used
from stores.support import InFile, InPostgres, job

JOBS = [job(1, ended_at=5.0), job(2)]
ROWS = {
    "site": [[msgpack.encode({"name": "old"})]],
    "jobs": [(1, -1, 5.0, msgpack.encode(JOBS[0])), (2, -1, None, msgpack.encode(JOBS[1]))],
    "blobs": [(b"details", b"data")],
    "receipts": [(b"key", 1000, None, b"reply")],
    "usage": [(900, "ana", "lab", "", "batch", 2, 3.0, 4.0)],
    "accounting_lines": [("20260101", line) for line in (b"z\n", b"a\n", b"m\n")],
}


@pytest.fixture
def old(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old", isolation_level=None)) as database:
        database.executescript(Path(__file__).with_name("schema1.sql").read_text())
        for table, rows in ROWS.items():
            places = ", ".join("?" * len(rows[0]))
            database.executemany(f"INSERT INTO {table} VALUES ({places})", rows)
        database.execute("UPDATE next_number SET number = 3")
        database.execute("UPDATE accounting_mark SET day = '20260101', length = 6")
    place = InFile(tmp_path / "old")
    yield place
    place.close()


def assert_whole(store):
    assert (store.site().name, store.next_number()) == ("old", 3)
    assert list(store.listed_jobs(0)) == JOBS
    assert store.blob(b"details") == b"data"
    assert store.receipt(b"key", 1000) == Receipt(None, b"reply")
    assert list(store.usage(0, None)) == [[Used(900, Party("ana", "lab", "", "batch"), 2, 3, 4)]]


def test_schema_1_opens_whole_and_its_accounting_goes_on_where_it_was(old, tmp_path):
    (tmp_path / "20260101").write_text("final\nz\na")
    AccountingLog(tmp_path, old.open(new_site("new")))
    assert (tmp_path / "20260101").read_text() == "final\nz\na\nm\n"
    assert_whole(old.open())


def test_a_migration_that_fails_changes_nothing(old):
    old.sql("CREATE TABLE accounting_marks (in_the_way)")
    before = old.contents()
    with pytest.raises(SetupError, match="already exists"):
        old.open()
    assert old.contents() == before


def test_a_backup_of_schema_1_leaves_it_as_it_is_and_loads_into_either(old, place, tmp_path):
    before, path = old.contents(), tmp_path / "backup"
    path.touch()
    with closing(Sqlite(old.path)) as source:
        backups.save(source, path)
    assert old.contents() == before
    target = take_over(place.url) if isinstance(place, InPostgres) else Sqlite(place.path)
    with closing(target), backups.verified(path) as backup:
        assert backups.load(backup, target, paused=False) == 1
    assert_whole(place.open())
