"""The file systems that this process sees. Users can mount some, under names of their choice."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_NETWORK_KINDS = frozenset(
    {"afs", "beegfs", "ceph", "cifs", "fuse.glusterfs", "fuse.sshfs", "gpfs", "lustre", "nfs"}
    | {"nfs4", "panfs", "smb3"}
)


class Mount(NamedTuple):
    root: str
    """The folder of the file system that is seen at `point`."""
    point: str
    kind: str
    options: str


def mounts() -> Iterator[Mount]:
    for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")[:-1]:
        place, _, system = line.partition(" - ")
        root, point = map(_unescaped, place.split(" ")[3:5])
        kind, _, options = system.split(" ", 2)  # Some leave the spaces in their options.
        yield Mount(root, point, kind, options)


def mount_of(path: Path) -> Mount | None:
    """Return the one that a real path is on. In a chroot there may be none."""
    above = [each for each in mounts() if path.is_relative_to(each.point)]
    return max(reversed(above), key=lambda each: len(each.point), default=None)


def network_mount(path: Path) -> Path | None:
    """Return where the file system of a real path is mounted, if it is a network's."""
    mount = mount_of(path)
    return Path(mount.point) if mount and mount.kind in _NETWORK_KINDS else None


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)
