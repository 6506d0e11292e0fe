"""What a run has for other hosts, kept on its node until all of it has arrived.

A parcel is a folder that only the node can change, with a file for each item: an output as the
job wrote it, or a staged tree as messages. Beside each is a note of how far it has got, which
makes a second attempt harmless. A folder that is gone has been delivered.
"""

import errno
import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from typing import BinaryIO, get_args

import msgspec
from msgspec import Struct

from gridmill.link import files
from gridmill.link.durable import sync, write_durably
from gridmill.link.home import Home
from gridmill.link.node import Item, ItemKind
from gridmill.model.ids import WHOLE
from gridmill.node.identity import as_node
from gridmill.node.records import RunRecord
from gridmill.node.transfer.line import Line, chunks_of, digest_of, meeting, read_message


class _Note(Struct, frozen=True):
    """Stored as JSON. A new field needs a default."""

    untruncated_since: float | None = None
    """When the run began, if the other host could not be asked to empty the file then."""
    prepared: files.Prepared | None = None
    """How the other host found things: for an output, before the last attempt; else, the first."""


class Parcel:
    def __init__(self, home: Home, record: RunRecord) -> None:
        number, task, _ = self._run = record.run
        job = f"{number}" if task == WHOLE else f"{number}-{task}"
        self.folder = home.undelivered / f"{job}.{record.token}"
        self.home = home
        self._uid = record.owner.uid

    def add_output(self, position: int, *, must_truncate: bool = False) -> int:
        """Return a descriptor for the job to write to. The file is its owner's, to reopen."""
        item = Item("output", position)
        self._make_folder()
        if must_truncate:
            self._write_note(item, _Note(untruncated_since=time.time()))
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
        descriptor = os.open(self._content(item), flags, 0o600)
        os.fchown(descriptor, self._uid, -1)
        return descriptor

    def drop_output(self, position: int) -> None:
        self._content(Item("output", position)).unlink(missing_ok=True)

    def plan_trees(self, sources: list[bytes]) -> None:
        """Note what is to be staged out, for whichever shepherd sees the run end."""
        self._make_folder()
        write_durably(self.folder / "sources", msgspec.json.encode(sources))

    def missing_trees(self) -> dict[int, bytes]:
        try:
            sources = msgspec.json.decode((self.folder / "sources").read_bytes(), type=list[bytes])
        except FileNotFoundError:
            return {}
        present = {item.position for item in self._items() if item.kind == "stageout"}
        return {at: source for at, source in enumerate(sources) if at not in present}

    @contextmanager
    def adding_tree(self, position: int) -> Iterator[BinaryIO]:
        """It is in the parcel whole, or not at all. This may be called with the owner's rights."""
        content = self._content(Item("stageout", position))
        draft = content.with_suffix(".draft")
        with as_node():
            self._make_folder()
            file = draft.open("wb")
        try:
            with file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            with as_node():
                draft.rename(content)
        finally:
            with as_node():
                draft.unlink(missing_ok=True)

    def seal(self) -> bool:
        """Make it durable, and return whether there is anything to deliver."""
        if not self.folder.exists():
            return False
        for item in self._items():
            if not (self._content(item).stat().st_size or self._note(item).untruncated_since):
                self._content(item).unlink()  # The other host has its empty file already.
        if not self._items():
            self.discard()
            return False
        for path in (*map(self._content, self._items()), self.folder, self.folder.parent):
            with suppress(OSError):  # On a failing disk, delivery is the way to make it safe.
                sync(path)
        return True

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def deliver(self) -> dict[int, bytes]:
        """Return where each output went, or raise `TransferError` or `OSError`."""
        if not self.folder.exists():
            return {}
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)  # An earlier launcher's shepherd may be at it.
            for item in self._items():
                send = self._send_output if item.kind == "output" else self._send_tree
                with (
                    self._content(item).open("rb") as file,
                    meeting(self.home, files.Visit(self._run, item)) as line,
                ):
                    send(item, file, line)
                self._content(item).unlink()
            notes = {position: self._note(Item("output", position)) for position in (0, 1)}
            self.discard()
        finally:
            os.close(lock)
        return {position: note.prepared.path for position, note in notes.items() if note.prepared}

    def _send_output(self, item: Item, file: BinaryIO, line: Line) -> None:
        note, size = self._note(item), os.fstat(file.fileno()).st_size
        since = note.untruncated_since
        line.send(
            files.Prepare(
                truncate_after_seconds=inf if since is None else time.time() - since,
                will_append=True,
                earlier=(note.prepared.size, size) if note.prepared else None,
            )
        )
        prepared = line.expect(files.Prepared)
        if not prepared.digest or prepared.digest != digest_of(file.fileno(), 0, size):
            self._note_progress(item, prepared)
            line.send_all(chunks_of(file.fileno(), size))
        line.send(files.End())
        line.expect(files.End)

    def _send_tree(self, item: Item, file: BinaryIO, line: Line) -> None:
        line.send(files.Prepare())
        note, prepared = self._note(item), line.expect(files.Prepared)
        if note.prepared is None:
            self._note_progress(item, prepared)
        line.send(files.Put((note.prepared or prepared).is_folder))
        line.send_all(_stored_tree(file))
        line.send(files.End())
        line.expect(files.End)

    def _make_folder(self) -> None:
        self.folder.mkdir(exist_ok=True)
        self.folder.chmod(0o711)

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

    def _note_progress(self, item: Item, prepared: files.Prepared) -> None:
        """Only this delivery may free a full disk, which is worth the risk of a repeat."""
        try:
            self._write_note(item, _Note(prepared=prepared))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise

    def _write_note(self, item: Item, note: _Note) -> None:
        write_durably(self._content(item).with_suffix(".note"), msgspec.json.encode(note))


def _stored_tree(file: BinaryIO) -> Iterator[files.Message]:
    try:
        while not isinstance(message := read_message(file), files.End):
            yield message
    except ValueError:
        raise OSError(0, "the node's copy of a staged file is damaged") from None
