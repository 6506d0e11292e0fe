"""The daemons' logs: a JSON object on each line of stderr, and a bound on the file that takes them.

A launcher and all its shepherds, of any version, share one descriptor for appending. So a full log
is copied and emptied, and not renamed, which each of them would have to notice. They write under a
lock, so that no line falls between the copying and the emptying.
"""

import fcntl
import logging
import os
import shutil
import sys
import threading
import time
from functools import partial
from pathlib import Path
from typing import NoReturn

import msgspec

from gridmill.model.limits import KIB, MIB
from gridmill.model.text import printable

PATH_VARIABLE = "GRIDMILL_STDERR_PATH"
"""Names the file that is a daemon's stderr. If it is unset, stderr is someone else's to keep."""
FILE_BYTES = 8 * MIB

_STDERR = 2
_TEXT_CHARACTERS = 8 * KIB
_LAST_WORDS_BYTES = 128 * KIB
_LOCK_SECONDS, _LOCK_POLL_SECONDS = 2.0, 0.001

log = logging.getLogger(__name__)


class _Entry(msgspec.Struct, omit_defaults=True):
    time: str
    level: str
    daemon: str
    pid: int
    module: str
    message: str
    traceback: list[str] = []


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            _append(msgspec.json.encode(_entry(self.name or "", record)) + b"\n")
        except OSError:
            pass  # A full disk must not stop a daemon.
        except Exception:
            self.handleError(record)


_HANDLER = _Handler()


def start(daemon: str) -> None:
    """From now on, log under this name: warnings and uncaught exceptions too."""
    rename(daemon)
    logging.basicConfig(handlers=[_HANDLER], level=logging.INFO)
    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: log.critical("%r", error, exc_info=error)
    threading.excepthook = lambda crash: log.critical("a thread failed", exc_info=crash.exc_value)


def rename(daemon: str) -> None:
    _HANDLER.name = daemon


def give_up(cause: object, status: int = 1) -> NoReturn:
    """End a daemon. In the foreground, it says why as any command would."""
    if PATH_VARIABLE in os.environ:
        log.critical("%s", cause)
    else:
        print(f"gridmill: {cause}", file=sys.stderr)
    sys.exit(status)


def last_words(path: Path) -> str:
    """Return why a daemon gave up: the last line of its log."""
    if not shutil.disk_usage(path).free:
        return f"the disk of {path.parent} is full"  # It will not have been able to say so.
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LAST_WORDS_BYTES))
        lines = file.read().splitlines()
    if not lines:
        return f"{path} is empty"
    try:
        return msgspec.json.decode(lines[-1], type=_Entry).message
    except (msgspec.DecodeError, UnicodeDecodeError):  # The interpreter has had the last word.
        return lines[-1].decode(errors="replace")


def _entry(daemon: str, record: logging.LogRecord) -> _Entry:
    moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
    trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else ""
    if len(trace) > _TEXT_CHARACTERS:
        trace = f"{trace[: _TEXT_CHARACTERS // 2]}\n...\n{trace[-_TEXT_CHARACTERS // 2 :]}"
    return _Entry(
        f"{moment}.{int(record.msecs):03}Z",
        record.levelname.lower(),
        daemon,
        os.getpid(),
        record.name.removeprefix("gridmill."),
        printable(record.getMessage()[:_TEXT_CHARACTERS]),
        list(map(printable, trace.splitlines())),
    )


def _append(line: bytes) -> None:
    path = os.environ.get(PATH_VARIABLE)
    if not (path and _lock()):
        os.write(_STDERR, line)
        return
    try:
        _make_room(path)
        os.write(_STDERR, line)
    finally:
        fcntl.lockf(_STDERR, fcntl.LOCK_UN)


def _lock() -> bool:
    """Unlike `flock`, this tells apart the sharers of a descriptor. Its holder may be stopped."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            fcntl.lockf(_STDERR, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if not isinstance(error, BlockingIOError) or time.monotonic() > deadline:
                return False
            time.sleep(_LOCK_POLL_SECONDS)
        else:
            return True


def _make_room(path: str) -> None:
    if (size := os.fstat(_STDERR).st_size) < FILE_BYTES:
        return
    try:
        with open(path, "rb") as full:
            with open(f"{path}.1", "wb", opener=partial(os.open, mode=0o600)) as older:
                shutil.copyfileobj(full, older)
            os.ftruncate(_STDERR, 0)  # Closing the log releases the lock, so this comes first.
    except OSError:
        # The disk is full, or this is a shepherd acting as a user. The bound holds all the same.
        if size >= 2 * FILE_BYTES:
            os.ftruncate(_STDERR, 0)
