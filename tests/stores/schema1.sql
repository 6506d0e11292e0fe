-- The schema as it was released. Never change this file.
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
PRAGMA user_version = 1;
PRAGMA journal_mode = WAL;
