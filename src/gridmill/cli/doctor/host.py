"""The checks of this host and its copy of gridmill, which need no server."""

import os
import shlex
import shutil
import stat
import struct
import sys
from contextlib import suppress
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path

import msgspec

from gridmill.cli import installation, scripts
from gridmill.cli.doctor.finding import Finding
from gridmill.cli.installation import PACKAGE, Options
from gridmill.link.home import Home
from gridmill.link.munge import DEFAULT_SOCKET, Munge, MungeError

_BYTECODE_HEADER = struct.Struct("<4sIII")
_MUNGE_CURE = (
    "install MUNGE, give every host the same /etc/munge/munge.key, and run: systemctl restart munge"
)


def path() -> Finding:
    ours = installation.commands_folder()
    found = {name: shutil.which(name) for name in scripts.COMMANDS if (ours / name).exists()}
    cure = f'put ours first, in a profile: export PATH={shlex.quote(str(ours))}:"$PATH"'
    others = {name: at for name, at in found.items() if at and not (ours / name).samefile(at)}
    if others:
        first = others.get("qsub") or min(others.values())
        rest = f", as do {len(others) - 1} more commands" * (len(others) > 1)
        return Finding("path", "fault", f"{first} comes before gridmill's on PATH{rest}", cure)
    if not found.get("qsub"):
        return Finding("path", "fault", "there is no qsub on PATH", cure)
    return Finding("path", "ok", f"qsub is {found['qsub']}")


def interpreter(home: Home) -> Finding:
    if not _serves_others(home):
        return Finding("interpreter", "skipped", "this installation serves you alone")
    python, commands = Path(sys.executable), installation.commands_folder()
    needed = [python, commands / "qsub", Path(os.__file__), *PACKAGE.rglob("*.py")]
    closed = next(filter(None, map(_closed_part, filter(Path.exists, needed))), None)
    if closed is None:
        return Finding("interpreter", "ok", f"all users can run {python}")
    if closed.is_relative_to(sys.prefix):
        cure = f"run: chmod -R a+rX {shlex.quote(sys.prefix)}"
    else:
        cure = (
            "install gridmill where they can, with the system's Python: "
            "/usr/bin/python3 -m venv /opt/gridmill"
        )
    summary = f"other users cannot run the commands: {closed} is closed to them"
    return Finding("interpreter", "fault", summary, cure)


def _serves_others(home: Home) -> bool:
    with suppress(OSError):
        return bool(home.path.stat().st_mode & stat.S_IXOTH)
    return os.geteuid() == 0


def _closed_part(file: Path) -> Path | None:
    is_readable = file.stat().st_mode & stat.S_IROTH
    return scripts.closed_to_others(file) or (None if is_readable else file.resolve())


def bytecode() -> Finding:
    if stale := [each for each in PACKAGE.rglob("*.py") if not _is_compiled(each)]:
        command = shlex.join([sys.executable, "-m", "compileall", "-fq", str(PACKAGE)])
        return Finding(
            "bytecode",
            "warning",
            f"{len(stale)} modules have no bytecode that all can use, which slows every command",
            f"as the owner of those files, run: umask 022; {command}",
        )
    return Finding("bytecode", "ok", "every module is compiled")


def _is_compiled(source: Path) -> bool:
    """Judge as the interpreter does (PEP 552). One that is checked by its hash is trusted."""
    cache, found = Path(cache_from_source(source)), source.stat()
    try:
        with cache.open("rb") as file:
            magic, is_hashed, *stamp = _BYTECODE_HEADER.unpack(file.read(_BYTECODE_HEADER.size))
        is_hidden = found.st_mode & ~cache.stat().st_mode & stat.S_IROTH
    except (OSError, struct.error):
        return False
    is_fresh = is_hashed or stamp == [int(found.st_mtime) % 2**32, found.st_size]
    return bool(magic == MAGIC_NUMBER and is_fresh and not is_hidden)


def munge(home: Home, server_trouble: str) -> Finding:
    """A wrong key shows only in the server's refusal."""
    socket = _munge_socket(home)
    try:
        if socket:
            munged = Munge(os.fsencode(socket))
            munged.decode(munged.encode(b"gridmill doctor"))
    except MungeError as error:
        return Finding("munge", "fault", str(error), _MUNGE_CURE)
    if "munge" in server_trouble.lower():
        is_skew = "clock skew" in server_trouble
        cure = "synchronise the hosts' clocks: timedatectl set-ntp true" if is_skew else _MUNGE_CURE
        return Finding("munge", "fault", server_trouble, cure)
    if socket:
        return Finding("munge", "ok", f"munged answers at {socket}")
    return Finding("munge", "skipped", "commands on this host need no MUNGE")


def _munge_socket(home: Home) -> str:
    with suppress(OSError):
        return str(home.munge.readlink())
    with suppress(OSError, msgspec.DecodeError):
        options = msgspec.json.decode(home.options.read_bytes(), type=Options)
        if options.listen:
            return options.munge or DEFAULT_SOCKET * os.path.exists(DEFAULT_SOCKET)
    return ""
