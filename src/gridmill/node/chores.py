"""What a shepherd does besides minding a run: errands, and clearing up after one."""

import logging
import os
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from gridmill.link.home import Home
from gridmill.link.node import Attend, Ended, Execute, Executed
from gridmill.link.programs import run_as
from gridmill.model.outcome import DECLINED, Cause
from gridmill.node.identity import acting_as
from gridmill.node.post import Post
from gridmill.node.records import Deliver, Done, Errand, RunRecord
from gridmill.node.transfer import courier, sandbox
from gridmill.node.transfer.line import TransferError
from gridmill.node.transfer.parcel import Parcel
from gridmill.node.transfer.staging import Shortfall
from gridmill.node.userfiles import remove_scratch

_PAUSE_SECONDS = 1.0

log = logging.getLogger(__name__)


def carry_out(errand: Errand, home: Home) -> Done:
    match errand:
        case Attend():
            courier.attend(home, errand)
            return Done()
        case Execute(ticket, owner, command, stdin):
            return Done(Executed(ticket, run_as(owner, command, stdin)))
        case Deliver(record):
            try:
                return Done(outputs=Parcel(home, record).deliver())
            except TransferError as error:
                return Done(trouble=str(error), reason=error.reason)
            except OSError as error:
                return Done(trouble=f"on its node: {error.strerror}", reason=str(error.errno))


def cleared_up(
    record: RunRecord, ended: Ended, parcel: Parcel | None, shortfall: Shortfall, post: Post
) -> Ended:
    if parcel and record.sandbox:
        shortfall = Shortfall(sandbox.pack_up(parcel, record, ended.outcome, partial(_pause, post)))
    if not shortfall.has_leftovers:
        _clear_scratch(record)
    if parcel is None:
        return ended
    if ended.outcome.cause in DECLINED:
        parcel.discard()
    outcome = ended.outcome.with_remark(shortfall.detail)
    return replace(ended, outcome=outcome, undelivered="" if parcel.seal() else None)


def _pause(post: Post) -> bool:
    """Wait a moment, and tell whether the job's results are still wanted."""
    post.wait(_PAUSE_SECONDS)
    return not (post.got_sigterm or (post.stop and post.stop.cause is Cause.CANCELLED))


def _clear_scratch(record: RunRecord) -> None:
    try:
        with acting_as(record.owner.uid, record.owner.gid, []), suppress(FileNotFoundError):
            remove_scratch(record.scratch)
    except (OSError, RecursionError) as error:
        log.warning("could not remove %s: %r", os.fsdecode(record.scratch), error)
