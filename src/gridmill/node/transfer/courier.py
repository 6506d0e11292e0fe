"""The far end of one of a job's files: a shepherd there, acting as the job's owner."""

import errno
import fcntl
import os
import stat
import time
from contextlib import suppress
from typing import BinaryIO

from gridmill.link import files
from gridmill.link.durable import sync_all
from gridmill.link.home import Home
from gridmill.link.node import Attend
from gridmill.link.paths import refusing_depth
from gridmill.link.process import wait_until
from gridmill.node.identity import Account, account_of, acting_as
from gridmill.node.transfer import sandbox, trees
from gridmill.node.transfer.line import Line, TransferError, digest_of, meeting
from gridmill.node.userfiles import expanded, open_output, output_path

_LOCK_SECONDS = 30.0


def attend(home: Home, order: Attend) -> None:
    """If the line breaks, there is no one to tell, and the node will come again."""
    with suppress(TransferError), meeting(home, files.Answer(order.ticket)) as line:
        path = order.destination.output.path
        try:
            account = account_of(order.owner)
            if not (order.is_submit_host or account.can_log_in):
                raise PermissionError(f"{order.owner.name} cannot log in to that host")
            with acting_as(account, order.umask), refusing_depth(path):
                path = _path_of(order, account)
                if order.harvest is not None:
                    sandbox.hand_in(line, sandbox.harvest(os.path.realpath(path), order.harvest))
                elif order.item.kind == "output":
                    _take_output(line, path)
                elif order.item.kind == "stageout":
                    _take_tree(line, path)
                else:
                    line.send_all(trees.read_tree(path))
        except (OSError, OverflowError) as error:
            culprit = getattr(error, "filename", None) if order.item.kind == "stagein" else None
            line.fail(getattr(error, "strerror", None) or str(error), culprit or path)


def _path_of(order: Attend, account: Account) -> bytes:
    variables = account.variables | order.variables
    if order.item.kind == "output":
        return output_path(order.destination, account.home, variables)
    return expanded(order.destination.output.path, account.home, account.home, variables)


def _take_output(line: Line, path: bytes) -> None:
    """Other jobs may name the same file. Nothing is ever cut from it that they have added."""
    request = line.expect(files.Prepare)
    if _is_shared(path, request):
        line.send(files.Prepared(path, is_shared=True))
        return
    with open(open_output(path, append=True), "wb", buffering=0) as file:
        is_regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        if is_regular and request.will_append:
            _lock(file)
        found = os.fstat(file.fileno())
        if is_regular and time.time() - found.st_mtime > request.truncate_after_seconds:
            file.truncate(0)
        size = os.fstat(file.fileno()).st_size
        digest = _digest_at(path, *request.earlier) if is_regular and request.earlier else b""
        line.send(files.Prepared(path, size, digest=digest))
        if request.will_append:
            _append(line, file, size if is_regular else None)
            line.send(files.End())


def _lock(file: BinaryIO) -> None:
    def is_ours() -> bool:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno != errno.EWOULDBLOCK  # Some file systems have no locks.
        return True

    if not wait_until(is_ours, _LOCK_SECONDS):
        raise OSError(errno.EBUSY, "another process has it locked")


def _digest_at(path: bytes, offset: int, size: int) -> bytes:
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        if 0 <= offset <= os.fstat(file.fileno()).st_size - size:
            return digest_of(file.fileno(), offset, size)
    return b""


def _append(line: Line, file: BinaryIO, start: int | None) -> None:
    """If it breaks off, take back what was added, unless something else has come after it."""
    written = 0
    try:
        for message in line.until_end():
            data = message.data if isinstance(message, files.Chunk) else b""
            while data:
                count = file.write(data)
                written, data = written + count, data[count:]
        if start is not None:
            os.fsync(file.fileno())
    except (OSError, TransferError):
        if start is not None and os.fstat(file.fileno()).st_size == start + written:
            file.truncate(start)
        raise


def _take_tree(line: Line, path: bytes) -> None:
    line.expect(files.Prepare)
    line.send(files.Prepared(path, is_folder=trees.is_folder(path)))
    into = line.expect(files.Put).into
    sync_all(trees.write_tree(line.until_end(), path, into=into))
    line.send(files.End())


def _is_shared(path: bytes, request: files.Prepare) -> bool:
    """Tell whether the node's probe is here too, as far above our file as it is above its own."""
    real, probe = os.path.realpath(path), request.probe
    if not probe.startswith(files.PROBE_PREFIX) or b"/" in probe:
        return False
    folder = real.removesuffix(request.below_probe)
    return folder != real and folder.endswith(b"/") and os.path.lexists(folder + probe)
