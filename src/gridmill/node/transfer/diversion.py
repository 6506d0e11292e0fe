"""Where a run's output is written, if it is meant for another host. Call it as the owner.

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
from math import inf
from pathlib import Path

from gridmill.link import files
from gridmill.link.home import Home
from gridmill.link.mounts import network_mount
from gridmill.link.node import Item, Start
from gridmill.model.units import DAY_SECONDS
from gridmill.node.identity import as_node
from gridmill.node.transfer.line import TransferError, meeting
from gridmill.node.transfer.parcel import Parcel

_ASKING_SECONDS = 15.0
_TRUSTED_SECONDS = 60.0
"""For this long a folder that was found shared is not probed again."""
_REMEMBERED_SECONDS = 30 * DAY_SECONDS
"""For this long it counts as shared whenever the other host cannot be asked."""


def divert(
    home: Home, start: Start, parcel: Parcel, position: int, path: bytes
) -> tuple[int, bytes] | None:
    """Return a descriptor in the parcel, and the file's real path; or None to write at `path`.

    Raise `TransferError` if the other host cannot create the file.
    """
    host, visit = start.output_hosts[position], files.Visit(start.run, Item("output", position))
    if not host or _is_device(path):
        return None
    try:
        folder, below = _nearest_folder(path)
    except RecursionError:
        return None  # The kernel refuses so many links too, and says so.
    # A network file system of which one folder is shared with a host is most likely shared whole.
    mount = network_mount(Path(os.fsdecode(folder)))
    findings = [_finding(home, b"%d %b" % (start.owner.uid, folder), host)]
    findings += [_finding(home, bytes(mount), host)] if mount else []
    if _age_of(findings[0]) < _TRUSTED_SECONDS:
        return None
    try:
        with _probe_in(folder) as probe, meeting(home, visit, _ASKING_SECONDS) as line:
            line.send(files.Prepare(inf if start.append else -inf, probe, below))
            prepared = line.expect(files.Prepared)
    except TransferError as error:
        if error.path is not None:
            raise
        if min(map(_age_of, findings)) < _REMEMBERED_SECONDS:
            return None
        with as_node():
            return parcel.add_output(position, must_truncate=not start.append), path
    with as_node():
        for finding in findings if probe else ():
            _note(finding, is_shared=prepared.is_shared)
        return None if prepared.is_shared else (parcel.add_output(position), prepared.path)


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
    name = files.PROBE_PREFIX + os.urandom(12).hex().encode()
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


def _finding(home: Home, place: bytes, host: str) -> Path:
    """Return the empty file whose time says when a place was last found shared with a host."""
    name = blake2b(b"%b %b" % (host.encode(), place), digest_size=16).hexdigest()
    return home.shared_folders / name


def _age_of(finding: Path) -> float:
    try:
        with as_node():
            return abs(time.time() - finding.stat().st_mtime)
    except OSError:
        return inf


def _note(finding: Path, *, is_shared: bool) -> None:
    with suppress(OSError):
        finding.touch() if is_shared else finding.unlink()
