"""A private munged, with its own key and socket."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from gridmill.link.munge import Munge
from harness.waiting import eventually

KEY = bytes(range(64))


class Munged:
    def __init__(self, key=KEY, skew_seconds=0):
        self.folder = Path(tempfile.mkdtemp(prefix="gm-munge-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.socket = self.folder / "socket"
        self.library = Munge(bytes(self.socket))
        self._process = None
        self.start(key, skew_seconds)

    def start(self, key=KEY, skew_seconds=0):
        self.stop()
        with open(self.folder / "key", "wb", opener=lambda *at: os.open(*at, 0o600)) as file:
            file.write(key)
        files = [f"--{name}-file={self.folder / name}" for name in ("key", "pid", "seed")]
        skew = {}
        if skew_seconds:
            (library,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
            skew = {"LD_PRELOAD": str(library), "FAKETIME": f"{skew_seconds:+}"}
        self._process = subprocess.Popen(
            ["/usr/sbin/munged", "--foreground", "--force", f"--socket={self.socket}", *files],
            env=skew,
            stderr=subprocess.DEVNULL,
        )
        self.pid = self._process.pid
        eventually(lambda: self.socket.exists() and (self.folder / "pid").exists())

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self.socket.unlink(missing_ok=True)
            (self.folder / "pid").unlink(missing_ok=True)

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)
