"""`gridmill backup` and `gridmill restore`.

Where the server has an account of its own, root opens only the backup. It runs the command again
as that account, which has the backup as a stream: see `cli.admin.delegation`.
"""

import shutil
import sys
import tempfile
import threading
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gridmill.broker import backups as broker_backups
from gridmill.cli.admin.delegation import delegate, is_ours, server_home
from gridmill.cli.inputs import STREAM, opened
from gridmill.cli.installation import remember, remembered
from gridmill.link.durable import replacing, sync
from gridmill.link.home import Home
from gridmill.link.locks import lock_holder, take_lock
from gridmill.link.systemd import SERVER_HOME, SERVER_UNIT
from gridmill.model.errors import SetupError
from gridmill.server.store import StoreError, backups
from gridmill.server.store.database import Database
from gridmill.server.store.sqlite import Sqlite

_SYNC_SECONDS = 0.02
_PURPOSE = "back it up or restore it"


def backup(arguments: Namespace) -> int:
    home, path = server_home(_PURPOSE), Path(arguments.file)
    if not home.state.is_dir():
        raise SetupError(f"there is no installation in {home.path}")
    if arguments.file == STREAM:
        return _backup_to_stdout(home)
    if path.parent.resolve().is_relative_to(home.state):
        raise SetupError(f"{path} is among the installation's own files; name another folder")
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise SetupError(f"{path} is not a plain file; name a new file, or one to replace")
    with replacing(path) as draft, _syncing(draft):
        if is_ours(home):
            name = _save(home, draft)
        else:
            name = f"the server in {home.path}"
            with draft.open("wb") as file:
                delegate(home, "backup", STREAM, stdout=file)
    print(f"backed up {name} to {path}")
    return 0


def _backup_to_stdout(home: Home) -> int:
    if sys.stdout.isatty():
        raise SetupError("a backup is not text; name a file, or redirect the output")
    if not is_ours(home):
        delegate(home, "backup", STREAM)
        return 0
    with tempfile.NamedTemporaryFile(prefix="backup-", dir=home.state) as copy:
        _save(home, Path(copy.name))
        shutil.copyfileobj(copy, sys.stdout.buffer)
    sys.stdout.flush()
    return 0


def _save(home: Home, path: Path) -> str:
    """Return the name of the database that has been copied."""
    try:
        with closing(_source(home)) as source:
            backups.save(source, path, partial(broker_backups.save, home))
    except StoreError as error:
        raise SetupError(f"no backup was written: {error}") from None
    return source.name


def restore(arguments: Namespace) -> int:
    home, path = server_home(_PURPOSE), Path(arguments.file)
    is_stream = arguments.file == STREAM
    if not (is_stream or path.is_file()):
        raise SetupError(f"{path} is not a file; name one that gridmill backup wrote")
    if not is_ours(home):
        options = ["--paused"] * arguments.paused
        if arguments.database is not None:
            options.append(f"--database={arguments.database}")
        with opened(arguments.file) as file:
            delegate(home, "restore", STREAM, *options, stdin=file)
    elif is_stream:
        home.prepare()
        with tempfile.NamedTemporaryFile(prefix="backup-", dir=home.state) as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
            copy.flush()
            _load(home, Path(copy.name), "the backup", arguments)
    else:
        _load(home, path, str(path), arguments)
    return 0


def _load(home: Home, path: Path, name: str, arguments: Namespace) -> None:
    try:
        with backups.verified(path) as saved:
            home.prepare()
            if not take_lock(home.server_lock):
                holder = lock_holder(home.server_lock)
                raise SetupError(f"the server (pid {holder}) is running; first run: gridmill down")
            broker_backups.require_vacant(home)
            options = remembered(home)
            url = options.database if arguments.database is None else arguments.database
            with _vacant_postgres(url) if url else _vacant_file(home.database) as target:
                waiting = backups.load(saved, target, paused=arguments.paused)
                broker_backups.load(saved, home)
    except StoreError as error:
        raise SetupError(f"cannot restore {name}: {error}") from None
    remember(home, replace(options, database=url))
    start = f"systemctl start {SERVER_UNIT}" if home.path == SERVER_HOME else "gridmill up"
    print(f"restored {name} to {target.name}; start the server with: {start}")
    print(f"{waiting:,} job{' is' if waiting == 1 else 's are'} waiting")
    if waiting:
        print("if the old server went on after the backup, waiting jobs may have run already")
    if arguments.paused:
        print("no job starts until: qmgr -c 'set server scheduling = true'")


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
def _syncing(path: Path) -> Iterator[None]:
    """Sync a file as it grows. One large sync would hold up the server's on the same disk."""
    written = threading.Event()

    def keep_syncing() -> None:
        while not written.wait(_SYNC_SECONDS):
            sync(path)

    with ThreadPoolExecutor() as pool:
        syncer = pool.submit(keep_syncing)
        try:
            yield
        finally:
            written.set()
        syncer.result()
