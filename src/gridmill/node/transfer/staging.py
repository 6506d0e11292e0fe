"""Staging a run's files in before it starts, and into its parcel once it has ended."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from gridmill.link import files
from gridmill.link.frames import pack
from gridmill.link.home import Home
from gridmill.link.node import Item, RunId
from gridmill.model.job import Owner
from gridmill.model.text import printable, to_text
from gridmill.node.identity import account_of, acting_as
from gridmill.node.transfer import trees
from gridmill.node.transfer.line import meeting
from gridmill.node.transfer.parcel import Parcel

_TROUBLES_SHOWN = 5

IsStopped = Callable[[], bool]
"""Tells whether an order has come that cuts staging short."""


class Shortfall(NamedTuple):
    detail: str = ""
    has_leftovers: bool = False
    """Something exists that could not be copied, and must not be cleared away."""


def stage_in(
    home: Home,
    run: RunId,
    position: int,
    path: bytes,
    is_stopped: IsStopped,
    *,
    is_scratch: bool = False,
) -> None:
    """Call it with the owner's rights. It raises `OSError` or `TransferError`."""
    with meeting(home, files.Visit(run, Item("stagein", position))) as line:
        messages = _unless(is_stopped, line.until_end())
        trees.write_tree(messages, path, into=trees.is_folder(path), is_scratch=is_scratch)


def stage_out(parcel: Parcel, owner: Owner, is_stopped: IsStopped) -> Shortfall:
    """Copy all that can be, since the job's own files may be in its TMPDIR or be written again."""
    errors: list[OSError] = []
    for position, source in parcel.missing_trees().items():
        try:
            account = account_of(owner)
            with (
                acting_as(account),
                parcel.adding_tree(position) as file,
            ):
                tree = trees.read_tree(source, on_error=errors.append)
                file.writelines(map(pack, _unless(is_stopped, tree)))
        except OSError as error:
            errors.append(OSError(error.errno, error.strerror or str(error), source))
    said = [
        f"cannot stage out {to_text(os.fsencode(error.filename or ''))}: {error.strerror}"
        for error in errors[:_TROUBLES_SHOWN]
    ]
    if len(errors) > _TROUBLES_SHOWN:
        said.append(f"nor {len(errors) - _TROUBLES_SHOWN:,} more")
    has_leftovers = not all(isinstance(error, FileNotFoundError) for error in errors)
    return Shortfall(printable("; ".join(said)), has_leftovers)


def _unless(is_stopped: IsStopped, messages: Iterable[files.Message]) -> Iterator[files.Message]:
    for message in messages:
        if is_stopped():
            raise InterruptedError(0, "the job was stopped")
        yield message
