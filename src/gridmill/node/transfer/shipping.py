"""A run's dealings with other hosts as it starts and ends. All is called with the owner's rights.

Output is written live, at its own path, if that is the very file which the user means on the
submit host. Nothing has to be configured for that: the node puts a probe in the folder, and the
other host says whether it sees it. Otherwise the output goes into the run's parcel.
"""

import os
import stat
import time
from _blake2 import blake2b
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gridmill.link import files
from gridmill.link.frames import pack
from gridmill.link.home import Home
from gridmill.link.node import Item, Start
from gridmill.model.units import DAY_SECONDS
from gridmill.node.identity import as_node
from gridmill.node.transfer import trees
from gridmill.node.transfer.courier import PROBE_PREFIX
from gridmill.node.transfer.line import TransferError, meeting
from gridmill.node.transfer.parcel import Parcel

_ASKING_SECONDS = 15.0
_TRUSTED_SECONDS = 60.0
"""For this long a folder that was found shared is not probed again."""
_REMEMBERED_SECONDS = 30 * DAY_SECONDS
"""For this long it counts as shared whenever the other host cannot be asked."""


class Shipping:
    def __init__(self, home: Home, start: Start, parcel: Parcel) -> None:
        self._home = home
        self._start = start
        self._parcel = parcel

    def divert(self, position: int, path: bytes) -> tuple[int, bytes] | None:
        """Return a descriptor in the parcel, and the file's real path; or None to write at `path`.

        Raise `TransferError` if the other host cannot create the file.
        """
        host, item = self._start.output_hosts[position], Item("output", position)
        if not host or _is_device(path):
            return None
        folder, below = _nearest_folder(path)
        finding = _finding(self._home, self._start.owner.uid, host, folder)
        age_seconds = _age_of(finding)
        if age_seconds < _TRUSTED_SECONDS:
            return None
        truncate = not self._start.append
        try:
            with (
                _probe_in(folder) as probe,
                meeting(self._home, files.Visit(self._start.run, item), _ASKING_SECONDS) as line,
            ):
                line.send(files.Prepare(truncate, probe, below))
                prepared = line.expect(files.Prepared)
        except TransferError as error:
            if error.path is not None:
                raise
            if age_seconds < _REMEMBERED_SECONDS:
                return None
            with as_node():
                return self._parcel.add(item, must_truncate=truncate), path
        with as_node():
            _note(finding, is_shared=prepared.is_shared)
            return None if prepared.is_shared else (self._parcel.add(item), prepared.path)

    def stage_in(self, position: int, path: bytes) -> None:
        with meeting(self._home, files.Visit(self._start.run, Item("stagein", position))) as line:
            trees.write_tree(line.until_end(), path, into=trees.is_folder(path))

    def stage_out(self, position: int, path: bytes) -> None:
        """Take a copy, since the job's own files may be in its TMPDIR or be written again."""
        item = Item("stageout", position)
        with as_node():
            descriptor = self._parcel.add(item)
        try:
            with open(descriptor, "wb") as file:
                file.writelines(map(pack, trees.read_tree(path)))
                file.flush()
                os.fsync(descriptor)
        except BaseException:
            with as_node():
                self._parcel.drop(item)
            raise


def forget_old_findings(home: Home) -> None:
    for finding in home.shared_folders.iterdir():
        if _age_of(finding) >= _REMEMBERED_SECONDS:
            finding.unlink(missing_ok=True)


def _is_device(path: bytes) -> bool:
    try:
        return stat.S_ISCHR(os.stat(path).st_mode)
    except OSError:
        return False


def _nearest_folder(path: bytes) -> tuple[bytes, bytes]:
    """Return the deepest folder of a path that exists, and the rest of the path."""
    real = os.path.realpath(path)
    folder = os.path.dirname(real)
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return folder, os.path.relpath(real, folder)


@contextmanager
def _probe_in(folder: bytes) -> Iterator[bytes]:
    """Yield the name of a file that no cache can have seen; or none, if we cannot write here."""
    name = PROBE_PREFIX + os.urandom(12).hex().encode()
    path = os.path.join(folder, name)
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    except OSError:
        name = b""
    try:
        yield name
    finally:
        with suppress(OSError):
            os.unlink(path)


def _finding(home: Home, uid: int, host: str, folder: bytes) -> Path:
    """Return the empty file whose time says when a folder was last found shared with a host."""
    name = blake2b(b"%d %b %b" % (uid, host.encode(), folder), digest_size=16).hexdigest()
    return home.shared_folders / name


def _age_of(finding: Path) -> float:
    try:
        with as_node():
            return abs(time.time() - finding.stat().st_mtime)
    except OSError:
        return float("inf")


def _note(finding: Path, *, is_shared: bool) -> None:
    with suppress(OSError):
        finding.touch() if is_shared else finding.unlink()
