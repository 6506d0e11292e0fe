"""The tables, as the migrations that build them. A released migration never changes."""

from gridmill.model.errors import SetupError
from gridmill.server.store.database import Database

_MIGRATIONS = [
    """
    CREATE TABLE site (site BLOB NOT NULL);
    CREATE TABLE next_number (number INTEGER NOT NULL);
    INSERT INTO next_number VALUES (1);
    CREATE TABLE jobs (
        number INTEGER NOT NULL,
        task INTEGER NOT NULL,
        ended_at REAL,
        record BLOB NOT NULL,
        PRIMARY KEY (number, task)
    ) WITHOUT ROWID;
    CREATE INDEX jobs_by_end ON jobs (ended_at);
    CREATE TABLE blobs (digest BLOB PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE receipts (
        key BLOB NOT NULL,
        uid INTEGER NOT NULL,
        expires_at REAL,
        reply BLOB NOT NULL,
        PRIMARY KEY (key, uid)
    ) WITHOUT ROWID;
    CREATE TABLE usage (
        bucket INTEGER NOT NULL,
        user_name TEXT NOT NULL,
        group_name TEXT NOT NULL,
        account TEXT NOT NULL,
        queue TEXT NOT NULL,
        runs INTEGER NOT NULL,
        slot_seconds REAL NOT NULL,
        cpu_seconds REAL NOT NULL,
        PRIMARY KEY (bucket, user_name, group_name, account, queue)
    ) WITHOUT ROWID;
    CREATE TABLE accounting_lines (day TEXT NOT NULL, data BLOB NOT NULL);
    CREATE TABLE accounting_mark (day TEXT NOT NULL, length INTEGER NOT NULL);
    INSERT INTO accounting_mark VALUES ('', 0);
    """,
    """
    CREATE TABLE epoch (epoch INTEGER NOT NULL);
    INSERT INTO epoch VALUES (0);

    ALTER TABLE accounting_lines RENAME TO unnumbered_lines;
    CREATE TABLE accounting_lines (turn INTEGER NOT NULL, day TEXT NOT NULL, data BLOB NOT NULL);
    INSERT INTO accounting_lines SELECT row_number() OVER (), day, data FROM unnumbered_lines;
    DROP TABLE unnumbered_lines;

    CREATE TABLE accounting_marks (
        folder TEXT PRIMARY KEY,
        day TEXT NOT NULL,
        length INTEGER NOT NULL,
        relieved INTEGER NOT NULL
    ) WITHOUT ROWID;
    INSERT INTO accounting_marks SELECT '', day, length, 0 FROM accounting_mark WHERE day <> '';
    DROP TABLE accounting_mark;
    """,
    """
    CREATE TABLE attempts (
        broker TEXT NOT NULL,
        key TEXT NOT NULL,
        number INTEGER NOT NULL,
        released_at REAL,
        harvest BLOB,
        PRIMARY KEY (broker, key)
    ) WITHOUT ROWID;
    CREATE INDEX attempts_by_number ON attempts (number);
    CREATE TABLE inputs (name BLOB PRIMARY KEY, used_at REAL NOT NULL, size INTEGER) WITHOUT ROWID;
    CREATE TABLE pieces (
        name BLOB NOT NULL,
        position INTEGER NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (name, position)
    );
    """,
]
"""The script at position N takes the schema from version N to N + 1."""

SCHEMA_VERSION = len(_MIGRATIONS)


def readable_version(database: Database) -> int:
    """Return the version of a database's schema, unless it is too new."""
    version = database.version()
    if version > SCHEMA_VERSION:
        raise SetupError(
            f"{database.name} has version {version}, but this gridmill reads up to "
            f"{SCHEMA_VERSION}; install the newer gridmill again"
        )
    return version


def migrate(database: Database, to_version: int = SCHEMA_VERSION) -> None:
    """Bring the schema up to a version, within the caller's transaction."""
    scripts = _MIGRATIONS[readable_version(database) : to_version]
    for statement in "".join(scripts).split(";")[:-1]:
        database.run(statement)
    if scripts:
        database.set_version(to_version)
