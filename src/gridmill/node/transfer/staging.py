"""Staging a run's files in before it starts, and into its parcel once it has ended."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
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
        first, into = next(messages, files.End()), trees.is_folder(path)
        messages = chain([first], messages)
        if _is_one_folder(first) and not (into or os.path.lexists(path)):
            trees.write_new_folder(messages, path)
        else:
            trees.write_tree(messages, path, into=into, is_scratch=is_scratch)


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
                tree = _noting_namesakes(trees.read_tree(source, errors.append), errors)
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


def _is_one_folder(first: files.Message) -> bool:
    return (
        isinstance(first, files.Entry) and stat.S_ISDIR(first.mode) and not first.is_one_of_several
    )


def _noting_namesakes(
    tree: Iterable[files.Message], errors: list[OSError]
) -> Iterator[files.Message]:
    """Of a pattern's matches that have one name, only the last will be there in the end."""
    names = set()
    for message in tree:
        if isinstance(message, files.Entry) and not stat.S_ISDIR(message.mode):
            if message.path in names:
                errors.append(OSError(errno.EEXIST, "another match has that name", message.path))
            names.add(message.path)
        yield message


def _unless(is_stopped: IsStopped, messages: Iterable[files.Message]) -> Iterator[files.Message]:
    for message in messages:
        if is_stopped():
            raise InterruptedError(0, "the job was stopped")
        yield message
