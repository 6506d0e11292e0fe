"""A private PostgreSQL, on a Unix socket in a temporary folder."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import psycopg

from harness.waiting import eventually

PORT = 5432
_SETTINGS = {"shared_buffers": "16MB", "dynamic_shared_memory_type": "mmap"}


def programs():
    """Return the folder of Debian's newest PostgreSQL, or None."""
    servers = Path("/usr/lib/postgresql").glob("*/bin/postgres")
    folders = (server.parent for server in servers)
    return max(folders, key=lambda folder: float(folder.parent.name), default=None)


class Postgres:
    def __init__(self, listen=None, prefix=(), **settings):
        """Start it, also on a `(host, port)` if one is given, and under a command's `prefix`."""
        self._listen = listen
        self._host, self._port = listen or ("", PORT)
        self._prefix = prefix
        self._settings = _SETTINGS | settings
        self._names = (f"test{number}" for number in itertools.count())
        self.folder = Path(tempfile.mkdtemp(prefix="gm-postgres-", dir="/tmp"))
        self._data = self.folder / "data"
        self._as_owner = []
        if os.geteuid() == 0:
            owner = pwd.getpwnam("postgres")
            os.chown(self.folder, owner.pw_uid, owner.pw_gid)
            # Not Popen's own switch, because a prefix such as nsenter needs root.
            ids = [f"--reuid={owner.pw_uid}", f"--regid={owner.pw_gid}", "--clear-groups"]
            self._as_owner = ["setpriv", *ids]
        options = ["--no-sync", "--auth=trust", "--username=postgres", "--no-locale", "-EUTF8"]
        initdb = [*self._as_owner, programs() / "initdb", *options, self._data]
        subprocess.run(initdb, check=True, capture_output=True, cwd="/")
        if listen:
            (self._data / "pg_hba.conf").write_text(
                "local all all trust\nhost all all samenet trust\n"
            )
        self.start()

    def start(self):
        settings = self._settings | {
            "listen_addresses": self._host,
            "port": self._port,
            "unix_socket_directories": self.folder,
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        server = [programs() / "postgres", "-D", self._data, *options]
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [*self._prefix, *self._as_owner, *server], stdout=log, stderr=log, cwd="/"
            )
        eventually(self._is_ready)

    def stop(self, *, crash=False):
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._process.wait()

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def new_database(self, options=""):
        """Return the URL of an empty database: by TCP if it listens there, else by its socket."""
        name = next(self._names)
        self.sql("postgres", f"CREATE DATABASE {name} {options}")
        if self._listen:
            return f"postgresql://postgres@{self._host}:{self._port}/{name}"
        return self.socket_url(name)

    def sql(self, database, statement):
        """Run a statement in a database, given by its name or URL. Return its rows, if any."""
        with self.connect(database) as session:
            cursor = session.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def connect(self, database):
        return psycopg.connect(self.socket_url(database), autocommit=True)

    def socket_url(self, database):
        name = database.rpartition("/")[2]
        return f"postgresql://postgres@{quote(str(self.folder), safe='')}:{self._port}/{name}"

    def _is_ready(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        try:
            return self.sql("postgres", "SELECT 1")
        except psycopg.OperationalError:
            return False
