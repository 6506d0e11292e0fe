"""The far end of one of a job's files: a shepherd there, acting as the job's owner."""

import os
import stat
from contextlib import ExitStack, suppress

from gridmill.link import files
from gridmill.link.home import Home
from gridmill.link.node import Attend
from gridmill.node.identity import Account, account_of, acting_as
from gridmill.node.transfer import trees
from gridmill.node.transfer.line import Line, TransferError, meeting
from gridmill.node.userfiles import expanded, open_output, output_path

PROBE_PREFIX = b".gridmill-probe-"


def attend(home: Home, order: Attend) -> None:
    """If the line breaks, there is no one to tell, and the node will come again."""
    with suppress(TransferError), meeting(home, files.Answer(order.ticket)) as line:
        path = order.destination.output.path
        try:
            account = account_of(order.owner)
            with acting_as(account.uid, account.gid, account.groups), ExitStack() as stack:
                stack.callback(os.umask, os.umask(order.umask))
                path = _path_of(order, account)
                if order.item.kind == "output":
                    _take_output(line, path)
                elif order.item.kind == "stageout":
                    _take_tree(line, path)
                else:
                    line.send_all(trees.read_tree(path))
        except (OSError, RecursionError, OverflowError) as error:
            line.fail(getattr(error, "strerror", None) or str(error), path)


def _path_of(order: Attend, account: Account) -> bytes:
    variables = account.variables | order.variables
    if order.item.kind == "output":
        return output_path(order.destination, account.home, variables)
    return expanded(order.destination.output.path, account.home, account.home, variables)


def _take_output(line: Line, path: bytes) -> None:
    request = line.expect(files.Prepare)
    if _is_shared(path, request):
        line.send(files.Prepared(path, is_shared=True))
        return
    with open(open_output(path, append=not request.truncate), "wb") as file:
        found = os.fstat(file.fileno())
        is_regular = stat.S_ISREG(found.st_mode)
        line.send(files.Prepared(path, found.st_size))
        cut_to = line.expect(files.Append).cut_to
        if is_regular and cut_to is not None and cut_to < found.st_size:
            file.truncate(cut_to)
        for message in line.until_end():
            if isinstance(message, files.Chunk):
                file.write(message.data)
        file.flush()
        if is_regular:
            os.fsync(file.fileno())
    line.send(files.End())


def _take_tree(line: Line, path: bytes) -> None:
    line.expect(files.Prepare)
    line.send(files.Prepared(path, is_folder=trees.is_folder(path)))
    into = line.expect(files.Put).into
    trees.write_tree(line.until_end(), path, into=into)
    line.send(files.End())


def _is_shared(path: bytes, request: files.Prepare) -> bool:
    """Tell whether the node's probe is here too, as far above our file as it is above its own."""
    real, probe = os.path.realpath(path), request.probe
    if not probe.startswith(PROBE_PREFIX) or b"/" in probe:
        return False
    folder = real.removesuffix(request.below_probe)
    return folder != real and folder.endswith(b"/") and os.path.lexists(folder + probe)
