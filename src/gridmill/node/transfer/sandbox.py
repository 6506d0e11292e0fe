"""The folder of a JDL job: filled from its input sandbox, and harvested at its end.

It holds `work`, in which the job runs, `tmp`, and `failure` if the job's script gave up.
"""

import errno
import glob
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from gridmill.link import files
from gridmill.link.frames import pack
from gridmill.link.home import Home
from gridmill.link.node import Item, RunId
from gridmill.link.paths import refusing_depth
from gridmill.model import limits
from gridmill.model.attempt import FILE_NAME
from gridmill.model.outcome import DECLINED, Cause, Outcome
from gridmill.model.text import printable, to_text
from gridmill.node.identity import Account, account_of, acting_as
from gridmill.node.records import RunRecord
from gridmill.node.transfer.line import Line, TransferError, chunks_of, meeting
from gridmill.node.transfer.parcel import Parcel
from gridmill.node.transfer.staging import IsStopped, stage_in
from gridmill.node.transfer.trees import matches
from gridmill.node.userfiles import remove_scratch

_ANSWER_SECONDS = 15.0
_FAILURE_BYTES = 1024
_TROUBLES_SHOWN = 5
_NOT_PLAIN = "it is not a plain file"
_READ_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | os.O_NOFOLLOW


def unpack(home: Home, record: RunRecord, account: Account, is_stopped: IsStopped) -> bytes:
    """Return the folder. Call it with the owner's rights; it raises as `stage_in` does."""
    assert record.sandbox is not None
    folder = _folder(record, account)
    for name in (b"/work", b"/tmp"):
        os.makedirs(folder + name, 0o700)
    if record.sandbox.has_inputs:
        stage_in(home, record.run, 0, folder + b"/work/", is_stopped, is_scratch=True)
    return folder


def pack_up(parcel: Parcel, record: RunRecord, outcome: Outcome, pause: Callable[[], bool]) -> str:
    """Hand over the output sandbox, and remove the folder. Return what went wrong.

    While there is no room for it anywhere, this tries again for as long as `pause` says so.
    """
    while True:
        try:
            if outcome.cause not in DECLINED:
                _hand_over(parcel, record, outcome.cause)
            trouble = ""
        except OSError as error:
            if error.errno == errno.ENOSPC and pause():
                continue
            trouble = printable(f"cannot keep its output sandbox: {error.strerror or error}")
        with suppress(OSError), _in_folder(record) as folder:
            remove_scratch(folder)
        return trouble


def _hand_over(parcel: Parcel, record: RunRecord, cause: Cause) -> None:
    assert record.sandbox is not None
    with _in_folder(record) as folder:
        if cause is not Cause.EXITED and not os.path.exists(folder):
            return  # It may have been packed up before, and an empty harvest would replace that.
        try:
            _send(parcel.home, record.run, harvest(folder, record.sandbox.outputs))
        except TransferError:
            with parcel.adding_tree(0) as file:
                file.writelines(map(pack, harvest(folder, record.sandbox.outputs)))


@contextmanager
def _in_folder(record: RunRecord) -> Iterator[bytes]:
    account = account_of(record.owner)
    with acting_as(account):
        yield _folder(record, account)


def _send(home: Home, run: RunId, messages: Iterable[files.Message]) -> None:
    """While the server answers, this spares the node all the syncs of a parcel."""
    with meeting(home, files.Visit(run, Item("stageout", 0)), _ANSWER_SECONDS) as line:
        hand_in(line, messages)


def hand_in(line: Line, messages: Iterable[files.Message]) -> None:
    line.send(files.Prepare())
    line.expect(files.Prepared)
    line.send_all(chain([files.Put(into=True)], messages))
    line.expect(files.End)


def harvest(folder: bytes, patterns: Collection[bytes]) -> Iterator[files.Message]:
    """Yield the plain files in `work` that match, as far as the limits allow, and a `Remarks`."""
    work, troubles = os.path.join(folder, b"work"), list[str]()
    taken: dict[bytes, bytes] = {}
    room_bytes = limits.SANDBOX_BYTES
    for path in _matches(work, patterns):
        try:
            with refusing_depth(path):
                name, real = os.path.basename(path), os.path.realpath(os.path.join(work, path))
            if os.path.isdir(real) and path in patterns:
                raise OSError(errno.EISDIR, _NOT_PLAIN)
            if taken.get(name) == real or os.path.isdir(real):
                continue
            if reason := _objection(name, real.startswith(work + b"/"), taken):
                raise OSError(errno.EINVAL, reason)
            with open(os.open(real, _READ_FLAGS), "rb", buffering=0) as file:
                found = os.fstat(file.fileno())
                if not stat.S_ISREG(found.st_mode):
                    raise OSError(errno.EINVAL, _NOT_PLAIN)
                if found.st_size > room_bytes:
                    raise OSError(errno.EFBIG, f"over the limit of {limits.SANDBOX_BYTES:,} bytes")
                taken[name], room_bytes = real, room_bytes - found.st_size
                yield files.Entry(name, found.st_mode, found.st_mtime_ns, is_one_of_several=True)
                yield from chunks_of(file.fileno(), found.st_size)
        except OSError as error:
            troubles.append(f"{to_text(path)}: {error.strerror}")
    if len(troubles) > _TROUBLES_SHOWN:
        troubles[_TROUBLES_SHOWN:] = ["and more"]
    yield files.Remarks(_failure(folder), printable("; ".join(troubles)))
    yield files.End()


def _folder(record: RunRecord, account: Account) -> bytes:
    assert record.sandbox is not None
    parent, name = os.path.split(record.scratch)
    if record.sandbox.is_in_home:
        parent, name = account.home, b"." + name
    return os.path.join(os.path.realpath(parent), name)


def _matches(work: bytes, patterns: Iterable[bytes]) -> Iterator[bytes]:
    """A plain name is yielded even if nothing has it, so that its absence is told."""
    for pattern in patterns:
        for path in matches(pattern, work):
            if glob.escape(path) == path or os.path.lexists(os.path.join(work, path)):
                yield path


def _objection(name: bytes, is_within: bool, taken: dict[bytes, bytes]) -> str:
    if not is_within:
        return "it leads out of the job's folder"
    if not (FILE_NAME.match(to_text(name)) and printable(to_text(name)) == to_text(name)):
        return "its name is not printable text"
    if name in taken:
        return "another output has that name"
    if len(taken) >= limits.SANDBOX_FILES:
        return f"over the limit of {limits.SANDBOX_FILES:,} files"
    return ""


def _failure(folder: bytes) -> str:
    with suppress(OSError), open(os.open(folder + b"/failure", _READ_FLAGS), "rb", 0) as file:
        return printable(to_text(file.read(_FAILURE_BYTES) or b"").strip())
    return ""
