"""The accounting log: a file for each day, in which every line appears exactly once.

Lines are committed to the store with the changes that they tell of, and then appended to the
file. From time to time the file is synced, and the store drops them and notes its length. After
a crash or a failed write, whatever follows that length is made to match the store again.
"""

import logging
import os
import time
from itertools import groupby
from pathlib import Path

from gridmill.server.store import Lines, Store, StoreError

log = logging.getLogger(__name__)


class AccountingLog:
    def __init__(self, folder: Path, store: Store) -> None:
        self._folder = folder
        self._store = store
        self._day, _ = store.accounting_mark()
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
            for day, batches in groupby(
                self._store.accounting_lines(), key=lambda lines: lines.day
            ):
                self._catch_up(day, b"".join(lines.data for lines in batches))
        except (OSError, StoreError) as error:
            log.warning("cannot write the accounting log: %s", error)
        else:
            self._in_step, self._has_news = True, False

    def _catch_up(self, day: str, data: bytes) -> None:
        with (self._folder / day).open("a+b") as file:
            marked_day, length = self._store.accounting_mark()
            if day != marked_day or length > file.tell():  # A new file, or one that was moved.
                length = file.tell()
                self._store.mark_accounting(day, length, drop=False)
            if not self._in_step:
                file.seek(length)
                present = file.read(len(data) + 1)
                if not data.startswith(present):
                    file.truncate(length)
                    present = b""
                file.write(data[len(present) :])
                file.flush()
            os.fsync(file.fileno())
            self._store.mark_accounting(day, file.seek(0, os.SEEK_END), drop=True)
        self._day = day
