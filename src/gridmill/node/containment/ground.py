"""The cgroup that a node was started in, beneath which alone it makes others."""

import logging
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from gridmill.link.mounts import mounts
from gridmill.node.containment.cgroups import (
    PREFIX,
    Cgroup,
    Folders,
    Version1,
    Version2,
    sweep,
    write,
)
from gridmill.node.processes import inspect

POLLING = "polling"
_DAEMONS = "gridmill.daemons"
"""In version 2, a cgroup that has processes of its own can give its children no controller."""
_NOTE = "cgroups"

log = logging.getLogger(__name__)


class Ground(msgspec.Struct, frozen=True):
    version: int
    folders: Folders
    daemons: Folders
    """Where a shepherd is while it has no cgroup of its own."""

    @property
    def method(self) -> str:
        return f"cgroup v{self.version}"

    @property
    def kind(self) -> type[Cgroup]:
        return Version2 if self.version == 2 else Version1

    def cgroup(self, name: str, cores: tuple[int, ...]) -> Cgroup:
        """Without `cores` it is in no cpuset of its own, which would take time to make."""
        folders = self.folders if cores else self.folders._replace(cpuset=None)
        cgroup = self.kind(folders.child(PREFIX + name))
        try:
            cgroup.confine(cores)
        except OSError:
            cgroup.remove()
            raise
        return cgroup

    def has(self, name: str) -> bool:
        return os.path.isdir(self.folders.child(PREFIX + name).memory)

    def sweep(self) -> None:
        for folder in self.folders.distinct:
            sweep(folder)

    def vacate(self) -> bool:
        """Leave it as it was found, unless it is still in use. Return whether that is done."""
        self.sweep()
        if self.daemons == self.folders or not os.path.isdir(self.daemons.memory):
            return True
        if any(Path(self.folders.memory).glob(f"{PREFIX}*")):
            return False
        with suppress(OSError):
            os.rmdir(self.daemons.memory)
            write(f"{self.folders.memory}/cgroup.subtree_control", "-memory -cpuset")
        return not os.path.isdir(self.daemons.memory)


def settle(node_folder: Path) -> Ground | None:
    """Return where this node can make cgroups, if anywhere, and note that for `clear_up`."""
    ground = _find()
    grounds = [each for each in _noted(node_folder) if each != ground and not each.vacate()]
    if ground:
        ground.sweep()
        grounds.append(ground)
    with suppress(OSError):  # A full disk must not keep the jobs from being ended.
        (node_folder / _NOTE).write_bytes(msgspec.json.encode(grounds))
    return ground


def clear_up(nodes: Path) -> bool:
    """Remove what the nodes in a folder have left. Return whether nothing is still in use."""
    grounds = {ground for folder in nodes.iterdir() for ground in _noted(folder)}
    return not [ground for ground in grounds if not ground.vacate()]


def _noted(node_folder: Path) -> list[Ground]:
    try:
        return msgspec.json.decode((node_folder / _NOTE).read_bytes(), type=list[Ground])
    except (OSError, msgspec.DecodeError):
        return []


def _find() -> Ground | None:
    try:
        own = own_folders()
        ground = _version_1(own) if "memory" in own else _version_2(own.get(""))
        if ground.folders.cpuset and not _can_confine(ground):
            ground = msgspec.structs.replace(ground, folders=ground.folders._replace(cpuset=None))
            if ground.version == 1:
                ground = msgspec.structs.replace(ground, daemons=ground.folders)
        ground.cgroup(os.urandom(8).hex(), ()).remove()
    except OSError as error:
        log.info("watching jobs by polling, for want of cgroups: %s", error)
        return None
    return ground


def _can_confine(ground: Ground) -> bool:
    try:
        ground.cgroup(os.urandom(8).hex(), tuple(os.sched_getaffinity(0))).remove()
    except OSError:
        return False
    return True


def _version_1(own: dict[str, str]) -> Ground:
    if "cpuacct" not in own:
        raise OSError("the cpuacct controller is not mounted")
    folders = Folders(own["memory"], own["cpuacct"], own.get("cpuset"))
    return Ground(1, folders, folders)


def _version_2(own: str | None) -> Ground:
    if own is None:
        raise OSError("none is mounted")
    top = Path(own.removesuffix(f"/{_DAEMONS}"))
    offered = {"memory", "cpuset"}.intersection((top / "cgroup.controllers").read_text().split())
    if "memory" not in offered:
        raise OSError(f"{top} has not been given the memory controller")
    folders = daemons = Folders(str(top), str(top), str(top) if "cpuset" in offered else None)
    if (top / "cgroup.type").exists():  # The machine's root has none, and may have processes.
        daemons = folders.child(_DAEMONS)
        _move_daemons(top, Path(daemons.memory))
    write(f"{top}/cgroup.subtree_control", " ".join(f"+{name}" for name in offered))
    return Ground(2, folders, daemons)


def _move_daemons(top: Path, leaf: Path) -> None:
    pids = list(map(int, (top / "cgroup.procs").read_text().split()))
    if any(not each.name.startswith(b"gridmill") for each in filter(None, map(inspect, pids))):
        raise OSError(f"{top} is shared with other programs")
    leaf.mkdir(exist_ok=True)
    leaf.chmod(0o755)
    for pid in pids:
        with suppress(ProcessLookupError):
            write(f"{leaf}/cgroup.procs", pid)


def own_folders() -> dict[str, str]:
    """Return this process's cgroup for each controller of version 1, and under "" in version 2."""
    lines = os.fsdecode(Path("/proc/self/cgroup").read_bytes()).split("\n")[:-1]
    rows = (line.split(":", 2) for line in lines)
    paths = {name: Path(path) for _, names, path in rows for name in names.split(",")}
    found = {}
    for root, point, kind, options in mounts():
        for name in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, []):
            if name in paths and paths[name].is_relative_to(root) and ".." not in paths[name].parts:
                folder = Path(point, paths[name].relative_to(root))
                if os.path.exists(folder / "cgroup.procs"):  # Another mount may hide it.
                    found[name] = str(folder)
    return found
