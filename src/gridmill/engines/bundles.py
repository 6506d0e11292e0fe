"""Bundles: folders that an engine's nodes share, with all that some runs need.

Each is its owner's, and is written, read and removed only by programs that run as that user.

    wrapper     what the engine runs
    seldom      those of its functions that most runs do without
    N           the orders for the run at position N
    N.script    its script, and that of later runs that have the same
    N.shared    its variables, likewise
    N.mark      who has claimed it, and how it went
    N.hosts, N.sandbox
"""

import io
import os
import shlex
import tarfile
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gridmill.engines.interface import BASH, EngineError, checked, run_script
from gridmill.engines.marks import MISSING, UNREAD, WITHDRAWN, Mark
from gridmill.model.job import Job, Owner
from gridmill.model.text import printable, to_text
from gridmill.server.programs import Programs

# In another user's folder that is not sticky, that user could put a bundle in the place of ours.
_UNPACK = b"""umask 077
[[ -O $0 || -k $0 || ! -e $0 ]] || { echo "it is another user's folder" >&2; exit 1; }
exec tar -xmC "$0"
"""
# A full disk takes no note, but it does take a short link.
_FUNCTIONS = rf"""set -o noclobber
claim() {{ {{ printf {WITHDRAWN}= || ln -sfn {WITHDRAWN} "$1"; }} >"$1"; }} 2>/dev/null
show() {{
    if [[ -L $1 ]]; then
        printf {WITHDRAWN}=
    elif [[ -f $1 ]] && mapfile -d '' notes <"$1"; then
        printf '%s\0' "${{notes[@]}}"
    elif [[ -d ${{1%/*}} ]]; then
        printf {UNREAD}=
    else
        printf '{MISSING}=%s' "${{1%/*}}"
    fi
    printf %s "$separator"
}}"""


class Visit(NamedTuple):
    job: Job
    withdraw: bool
    """Make sure that the run never starts, unless it has."""


def new_folder(home_or_other: bytes, *, is_home: bool) -> bytes:
    name = (b".gridmill-jobs/" if is_home else b".gridmill-job-") + os.urandom(8).hex().encode()
    return os.path.join(home_or_other, name)


async def write(
    programs: Programs, owner: Owner, base: bytes, files: Mapping[bytes, bytes]
) -> None:
    """Write files whose paths are below `base`."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for path, content in files.items():
            entry = tarfile.TarInfo(to_text(path.removeprefix(base).lstrip(b"/")))
            entry.size, entry.mode = len(content), 0o700
            tar.addfile(entry, io.BytesIO(content))
    ran = await programs.run(owner, [BASH, b"-c", _UNPACK, base], archive.getvalue())
    if ran.returncode:
        said = ran.stderr[0].rpartition(": ")[2] if ran.stderr else "tar failed"
        raise EngineError(f"cannot write in {printable(to_text(base))}: {said}")


async def read_marks(programs: Programs, visits: Sequence[Visit]) -> list[Mark]:
    """Return the marks of the first visits: of as many as one answer holds."""
    separator = os.urandom(8).hex()
    lines = [_FUNCTIONS, f"separator={separator}"]
    for job, withdraw in visits:
        handover = job.handover
        assert handover is not None
        path = shlex.quote(f"{to_text(handover.folder)}/{handover.position}.mark")
        lines.append(f"claim {path}; " * withdraw + f"show {path}")
    printed = checked(
        await run_script(programs, visits[0].job.owner, lines), "read the jobs' marks"
    )
    return list(map(Mark, printed.split(separator.encode())[:-1]))


async def remove(programs: Programs, owner: Owner, folders: Collection[bytes]) -> None:
    command = [b"xargs", b"-0", b"rm", b"-rf", b"--"]
    checked(await programs.run(owner, command, b"\0".join(folders)), "remove a bundle")
