"""Which files may be exempt programs. The server asks when one is listed, a node at each use."""

import os
import re
import stat
import sys
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gridmill.link.paths import pinned
from gridmill.model.parameters import LAUNCHERS

_INTERPRETER = re.compile(
    r"((ba|da|a|z|k|mk|pdk|c|tc|bsd-c|fi|ya|rba|pw|tcl|wi)?sh|busybox|toybox|[gmn]?awk"
    r"|python|pypy|perl|ruby|php|lua|luajit|node|nodejs|deno|bun|java|mono|dotnet|beam\.smp"
    r"|R|Rscript|julia|octave|octave-cli|MATLAB|matlab|guile|racket|sbcl|expect|gdb"
    r"|ld(-.*)?\.so)([.-]?[0-9].*|\.static|-static)?"
)
_LAUNCHER_BYTES = 8192
_PATIENCE_SECONDS = 0.5


class Objection(NamedTuple):
    path: str
    reason: str
    is_interpreter: bool = False
    """Then it is wrong on every host. Any other may be only this host's."""


def identity(found: os.stat_result) -> tuple[int, int]:
    return found.st_dev, found.st_ino


def examine(path: str) -> tuple[int, int] | Objection | None:
    """Return the identity of a file that may be exempt. None: it is a launcher of gridmill's."""
    real = os.path.realpath(path)
    if objection := _by_name(path, path) or _by_name(path, real):
        return objection
    try:
        with pinned(real) as file:
            return _examine_file(path, file)
    except OSError as error:
        return Objection(path, str(error.strerror))


def objections(paths: Collection[str]) -> list[Objection]:
    """Return those that are known in time: a daemon cannot wait for a mount that hangs."""
    found = {path: objection for path in paths if (objection := _by_name(path, path))}

    def look() -> None:
        for path in paths:
            if isinstance(result := examine(path), Objection):
                found[path] = result

    thread = threading.Thread(target=look, daemon=True)
    thread.start()
    thread.join(_PATIENCE_SECONDS)
    return list(found.values())


def _examine_file(path: str, file: Path) -> tuple[int, int] | Objection | None:
    found = file.stat()
    if not stat.S_ISREG(found.st_mode) or not found.st_mode & 0o111:
        return Objection(path, "it is not a program")
    is_trusted = found.st_uid in (0, os.geteuid())
    if os.path.basename(path) in LAUNCHERS and not is_trusted:
        return None  # Whoever installed gridmill need not be who runs it.
    if not is_trusted:
        return Objection(path, "it belongs neither to root nor to whoever started gridmill")
    if identity(found) in _known_interpreters():
        return _interpreter(path, "is a shell or an interpreter")
    with suppress(PermissionError), file.open("rb") as opened:
        if (start := opened.read(_LAUNCHER_BYTES)).startswith(b"#!"):
            if b"from gridmill." in start and os.path.basename(path) in LAUNCHERS:
                return None
            return _interpreter(path, "is a script, whose process runs an interpreter")
    if found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return Objection(path, "others than its owner can write to it")
    return identity(found)


def _by_name(path: str, name: str) -> Objection | None:
    if not _INTERPRETER.fullmatch(os.path.basename(name)):
        return None
    return _interpreter(path, f"is {f'{name}, ' * (name != path)}a shell or an interpreter")


def _interpreter(path: str, fact: str) -> Objection:
    return Objection(path, f"it {fact}, so any code that a job ran with it would be exempt", True)


def _known_interpreters() -> set[tuple[int, int]]:
    paths, known = [sys.executable, "/bin/sh"], set()
    with suppress(OSError, UnicodeError):
        paths += Path("/etc/shells").read_text().split()
    for path in paths:
        with suppress(OSError):
            known.add(identity(os.stat(path)))
    return known
