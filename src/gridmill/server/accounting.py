"""The accounting log: a file for each day, in which no line is missing and none appears twice.

Lines are committed to the store with the changes that they tell of, and then appended to the
file. From time to time the file is synced, and the store drops them and marks its length: they
are final. After a crash or a failed write, whatever follows the mark is made to match the store.

Each server has a folder, and a mark, of its own. One that takes over writes all the lines that
are not final, since the other's disk may be gone. So the other may have those too, after its
mark, until it is next active and cuts them off. A line is final in exactly one folder.
"""

import logging
import os
import time
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from gridmill.server.store import Lines, Store, StoreError

_TAG_PREFIX = ".folder-"

log = logging.getLogger(__name__)


class AccountingLog:
    def __init__(self, folder: Path, store: Store) -> None:
        self._folder = folder
        self._store = store
        self._day = ""
        """That of this folder's mark."""
        self._in_step = False
        """The file ends with all the lines that the store holds."""
        self._has_news = True
        self.checkpoint()

    def lines(self, text: str) -> Lines:
        """Return lines for the next commit. If the clock is set back, the day stays."""
        return Lines(max(self._day, time.strftime("%Y%m%d")), text.encode())

    def append(self, lines: Lines) -> None:
        """Write lines that have just been committed."""
        self._has_news = True
        if not self._in_step:
            return
        self._in_step = False
        if lines.day != self._day:
            self.checkpoint()
            return
        try:
            with (self._folder / lines.day).open("ab") as file:
                file.write(lines.data)
        except OSError as error:
            log.warning("cannot write the accounting log: %s", error)
        else:
            self._in_step = True

    def checkpoint(self) -> None:
        if not self._has_news:
            return
        try:
            mark = self._store.accounting_mark(self._identity)
            self._day = mark.day
            due = defaultdict[str, bytearray](bytearray)
            for day, data in self._store.accounting_lines():
                due[day] += data
            # The marked file comes first: once the mark has moved on, its end counts as final.
            if mark.day in due or (mark.relieved and (self._folder / mark.day).exists()):
                self._catch_up(mark.day, due.pop(mark.day, bytearray()))
            for day in sorted(due):
                self._catch_up(day, due[day])
        except (OSError, StoreError) as error:
            log.warning("cannot write the accounting log: %s", error)
        else:
            self._in_step, self._has_news = True, False

    def _catch_up(self, day: str, data: bytearray) -> None:
        with (self._folder / day).open("a+b") as file:
            marked_day, length, _ = self._store.accounting_mark(self._identity)
            if day != marked_day or length > file.tell():  # A new file, or one that was moved.
                length = file.tell()
                self._store.mark_accounting(self._identity, day, length, drop=False)
            if not self._in_step:
                file.seek(length)
                present = file.read(len(data) + 1)
                if not data.startswith(present):
                    file.truncate(length)
                    present = b""
                file.write(data[len(present) :])
                file.flush()
            os.fsync(file.fileno())
            self._store.mark_accounting(self._identity, day, file.seek(0, os.SEEK_END), drop=True)
        self._day = day

    @cached_property
    def _identity(self) -> str:
        """What the store knows the folder by: the name and inode of an empty file in it.

        Unlike a host name and a path, it outlasts renaming, and a copy does not share it.
        """
        new_tag = self._folder / f"{_TAG_PREFIX}{os.urandom(8).hex()}"
        tag = min(self._folder.glob(f"{_TAG_PREFIX}*"), default=new_tag)
        with tag.open("ab") as file:
            os.fsync(file.fileno())
        return f"{tag.name}:{tag.stat().st_ino}"
