"""Writing output sandboxes, in the user's own process."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from gridmill.broker.api import GridJob
from gridmill.link.durable import sync_all
from gridmill.link.paths import refusing_depth
from gridmill.model.attempt import FILE_NAME
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import quoted

MAP_NAME = "ids_nodes.map"
_NOT_IN_A_FOLDER_NAME = re.compile(r"^\.|/")
_FOLDER_NAME_BYTES = 200


def own_folder(parent: Path, job: GridJob) -> Path:
    """Make the folder that gLite would have for a job."""
    _make_own(folder := parent / f"{job.owner}_{job.id.rpartition('/')[2]}")
    return folder


def prepare(folder: Path, job: GridJob, members: Sequence[GridJob]) -> dict[str, Path]:
    """Return each member's folder by its id. A compound job's has a file that lists them."""
    with refusing_depth(bytes(folder)):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    if not job.nodes:
        return {job.id: folder}
    names = {MAP_NAME: job}
    for index, node in enumerate(members):
        name = _NOT_IN_A_FOLDER_NAME.sub("_", node.name).encode()[:_FOLDER_NAME_BYTES]
        unique = name.decode(errors="ignore")
        while unique in names:
            unique += f"_{index}"
        names[unique] = node
    places = {node.id: folder / name for name, node in names.items() if node is not job}
    for node in members:
        _make_own(places[node.id])
    entries = (
        f"\tNode Name:\t{node.name}\n\tJobId:    \t{node.id}\n\tDir:      \t{places[node.id]}\n"
        for node in members
    )
    with _create(folder / MAP_NAME) as file:
        file.write(os.fsencode("\t---------\n".join(entries)))
    return places


def write(chunks: Iterable[tuple[GridJob, str, bytes]], places: Mapping[str, Path]) -> list[Path]:
    """Return the files once they are on disk, since the broker is about to forget them."""
    paths = []
    for (job, name), parts in groupby(chunks, key=lambda chunk: chunk[:2]):
        if not FILE_NAME.match(name):
            raise RefusedError(Fault.BAD_VALUE, f"{quoted(name)} is not a plain file name")
        paths.append(places[job.id] / name)
        with _create(paths[-1]) as file:
            file.writelines(data for _, _, data in parts)
    sync_all([*map(bytes, paths), *{bytes(path.parent) for path in paths}])
    return paths


def _create(path: Path) -> BinaryIO:
    """What was there is replaced, and never written through."""
    path.unlink(missing_ok=True)
    return open(path, "xb")


def _make_own(folder: Path) -> None:
    """Make a private folder, or check that the one there is no trap: it may be in /tmp."""
    try:
        with refusing_depth(bytes(folder)):
            folder.mkdir(0o700, parents=True)
    except FileExistsError:
        if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
            raise RefusedError(
                Fault.BAD_VALUE, f"{folder} is a link or another user's; choose another folder"
            ) from None
