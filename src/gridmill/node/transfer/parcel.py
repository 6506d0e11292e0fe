"""What a run has for other hosts, kept on its node until all of it has arrived.

A parcel is a folder that only the node can change, with a file for each item: an output as the
job wrote it, or a staged tree as messages. Beside each is a note of how far it has got, which
makes a second attempt harmless. A folder that is gone has been delivered.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, get_args

import msgspec
from msgspec import Struct

from gridmill.link import files
from gridmill.link.home import Home, write_durably
from gridmill.link.node import Item, ItemKind
from gridmill.model.ids import WHOLE
from gridmill.node.records import RunRecord
from gridmill.node.transfer.line import Line, chunks_of, meeting, read_message


class _Note(Struct, frozen=True):
    """Stored as JSON. A new field needs a default."""

    must_truncate: bool = False
    """The file on the other host still has whatever was in it before the job."""
    prepared: files.Prepared | None = None
    """How the other host found things before the first attempt."""


class Parcel:
    def __init__(self, home: Home, record: RunRecord) -> None:
        number, task, _ = self._run = record.run
        job = f"{number}" if task == WHOLE else f"{number}-{task}"
        self.folder = home.undelivered / f"{job}.{record.token}"
        self._home = home
        self._uid = record.owner.uid

    def add(self, item: Item, *, must_truncate: bool = False) -> int:
        """Return a descriptor for the item's content. It is the owner's, who may reopen it."""
        self.folder.mkdir(exist_ok=True)
        self.folder.chmod(0o711)
        if must_truncate:
            self._write_note(item, _Note(must_truncate=True))
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
        descriptor = os.open(self._content(item), flags, 0o600)
        os.fchown(descriptor, self._uid, -1)
        return descriptor

    def drop(self, item: Item) -> None:
        self._content(item).unlink(missing_ok=True)

    def seal(self) -> bool:
        """Return whether there is anything to deliver. An empty file that was created is done."""
        if not self.folder.exists():
            return False
        for item in self._items():
            if not (self._content(item).stat().st_size or self._note(item).must_truncate):
                self.drop(item)
        if not self._items():
            self.discard()
        return self.folder.exists()

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def deliver(self) -> dict[int, bytes]:
        """Return where each output went, or raise `TransferError` or `OSError`."""
        if not self.folder.exists():
            return {}
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)  # An earlier launcher's shepherd may be at it.
            # Both outputs may be one file, which must not be emptied between them.
            for item in self._items():
                if self._note(item).must_truncate:
                    with meeting(self._home, files.Visit(self._run, item)) as line:
                        line.send(files.Prepare(truncate=True))
                        line.expect(files.Prepared)
                    self._write_note(item, _Note())
            for item in self._items():
                with meeting(self._home, files.Visit(self._run, item)) as line:
                    self._send(item, line)
                self.drop(item)
            notes = {position: self._note(Item("output", position)) for position in (0, 1)}
            self.discard()
        finally:
            os.close(lock)
        return {position: note.prepared.path for position, note in notes.items() if note.prepared}

    def _send(self, item: Item, line: Line) -> None:
        line.send(files.Prepare(truncate=False))
        prepared, earlier = line.expect(files.Prepared), self._note(item).prepared
        if earlier is None:
            self._write_note(item, _Note(prepared=prepared))
        with self._content(item).open("rb") as file:
            if item.kind == "output":
                line.send(files.Append(earlier.size if earlier else None))
                line.send_all(chunks_of(file.fileno()))
            else:
                line.send(files.Put((earlier or prepared).is_folder))
                line.send_all(_stored_tree(file))
        line.send(files.End())
        line.expect(files.End)

    def _items(self) -> list[Item]:
        names = (path.name.partition("-") for path in self.folder.glob("*[0-9]"))
        kinds = {kind: kind for kind in get_args(ItemKind)}
        return sorted(Item(kinds[kind], int(at)) for kind, _, at in names if at.isdecimal())

    def _content(self, item: Item) -> Path:
        return self.folder / f"{item.kind}-{item.position}"

    def _note(self, item: Item) -> _Note:
        with suppress(FileNotFoundError):
            stored = self._content(item).with_suffix(".note").read_bytes()
            return msgspec.json.decode(stored, type=_Note)
        return _Note()

    def _write_note(self, item: Item, note: _Note) -> None:
        write_durably(self._content(item).with_suffix(".note"), msgspec.json.encode(note))


def _stored_tree(file: BinaryIO) -> Iterator[files.Message]:
    try:
        while not isinstance(message := read_message(file), files.End):
            yield message
    except ValueError:
        raise OSError(0, "the node's copy of a staged file is damaged") from None
