"""`gridmill backup` and `gridmill restore`."""

import os
import tempfile
import threading
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec.structs import replace

from gridmill.cli.installation import remember, remembered
from gridmill.link.home import Home, lock_holder, take_lock
from gridmill.model.errors import SetupError
from gridmill.server.store import StoreError, backups
from gridmill.server.store.database import Database
from gridmill.server.store.sqlite import Sqlite

_SYNC_SECONDS = 0.02


def backup(arguments: Namespace) -> int:
    home, path = _own_home(), Path(arguments.file)
    if not home.state.is_dir():
        raise SetupError(f"there is no installation in {home.path}")
    if path.parent.resolve().is_relative_to(home.state):
        raise SetupError(f"{path} is among the installation's own files; name another folder")
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise SetupError(f"{path} is not a plain file; name a new file, or one to replace")
    try:
        with closing(_source(home)) as source, _replacing(path) as draft:
            backups.save(source, draft)
    except StoreError as error:
        raise SetupError(f"no backup was written: {error}") from None
    print(f"backed up {source.name} to {path}")
    return 0


def restore(arguments: Namespace) -> int:
    home, path = _own_home(), Path(arguments.file)
    if not path.is_file():
        raise SetupError(f"{path} is not a file; name one that gridmill backup wrote")
    try:
        with backups.verified(path) as saved:
            home.prepare()
            if not take_lock(home.server_lock):
                holder = lock_holder(home.server_lock)
                raise SetupError(f"the server (pid {holder}) is running; first run: gridmill down")
            options = remembered(home)
            url = options.database if arguments.database is None else arguments.database
            with _vacant_postgres(url) if url else _vacant_file(home.database) as target:
                waiting = backups.load(saved, target, paused=arguments.paused)
    except StoreError as error:
        raise SetupError(f"cannot restore {path}: {error}") from None
    remember(home, replace(options, database=url))
    print(f"restored {path} to {target.name}; start the server with: gridmill up")
    print(f"{waiting:,} job{' is' if waiting == 1 else 's are'} waiting")
    if waiting:
        print("if the old server went on after the backup, waiting jobs may have run already")
    if arguments.paused:
        print("no job starts until: qmgr -c 'set server scheduling = true'")
    return 0


def _own_home() -> Home:
    home = Home.locate()
    if home.path.exists() and (owner := home.path.stat().st_uid) != os.geteuid():
        raise SetupError(
            f"{home.path} belongs to user {owner}; only its owner can back it up or restore it"
        )
    return home


def _source(home: Home) -> Database:
    if url := remembered(home).database:
        from gridmill.server.store.postgres import Postgres

        return Postgres(url)
    if not home.database.exists():
        raise SetupError(f"no server keeps its state in {home.path}; run this on the server's host")
    # Opened read-only with the server down, it would leave SQLite's side files behind.
    return Sqlite(home.database, "rw")


@contextmanager
def _vacant_file(path: Path) -> Iterator[Database]:
    remedy = f"to replace it, first move {path} away"
    path.touch(0o600)
    with closing(Sqlite(path)) as database:
        try:
            database.prepare_to_write()
            is_vacant = backups.is_vacant(database)
        except StoreError as error:
            raise SetupError(f"the present state cannot be read ({error}); {remedy}") from None
        if not is_vacant:
            raise SetupError(f"this installation already has jobs or configuration; {remedy}")
        yield database


@contextmanager
def _vacant_postgres(url: str) -> Iterator[Database]:
    from gridmill.server.store.postgres import take_over

    if (database := take_over(url)) is None:
        raise SetupError("a server is using that database; first run gridmill down on each server")
    with closing(database):
        if not backups.is_vacant(database):
            raise SetupError(
                f"{database.name} already has jobs or configuration; name a new one with "
                "--database, or empty it with: DROP SCHEMA gridmill CASCADE"
            )
        yield database


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yield an empty, private file, which takes the place of `path` once it is whole and synced."""
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    descriptor, name = tempfile.mkstemp(prefix=".gridmill-backup-", dir=path.parent)
    draft = Path(name)
    try:
        with _syncing(descriptor):
            yield draft
        os.fsync(descriptor)
        draft.replace(path)
        os.fsync(folder)
    finally:
        draft.unlink(missing_ok=True)
        os.close(descriptor)
        os.close(folder)


@contextmanager
def _syncing(descriptor: int) -> Iterator[None]:
    """Sync a file as it grows. One large sync would hold up the server's on the same disk."""
    written = threading.Event()

    def sync() -> None:
        while not written.wait(_SYNC_SECONDS):
            os.fdatasync(descriptor)

    with ThreadPoolExecutor() as pool:
        syncer = pool.submit(sync)
        try:
            yield
        finally:
            written.set()
        syncer.result()
