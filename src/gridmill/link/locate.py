"""Where things are: the installation's folder, this host, the caller.

Every classic command imports this module, so it uses only what the interpreter starts with.
"""

import posix

MACHINE_HOME = b"/var/lib/gridmill"
_WRITABLE_BY_ALL = 0o002
_MOST_DEFAULTS_BYTES = 256 * 1024 + 1
"""One more than the limit, so that the server can tell that a file is too long."""


def locate_home() -> bytes:
    """Return the folder that the user chose, else the machine's own, else the user's."""
    if chosen := posix.environ.get(b"GRIDMILL_HOME"):
        return chosen
    if posix.geteuid() == 0 or _owner(MACHINE_HOME) is not None:
        return MACHINE_HOME
    user_home = posix.environ.get(b"HOME")
    if not user_home or _owner(spare_home()) == posix.geteuid():
        return spare_home()
    return b"%b/.local/state/gridmill/%b" % (user_home, host_name().encode())


def spare_home() -> bytes:
    """Return the local folder that serves a user whose home is on a network file system."""
    return b"/var/tmp/gridmill-%d" % posix.geteuid()


def host_name() -> str:
    """Return this host's short name, without asking a resolver."""
    return posix.uname().nodename.partition(".")[0]


def architecture() -> str:
    """Return Grid Engine's name for this kind of machine."""
    machine = posix.uname().machine
    return "lx-" + {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)


def current_folder() -> bytes:
    """Return the current directory by the name that the user came by, or nothing if it is gone."""
    try:
        real = posix.getcwdb()
    except OSError:
        return b""
    named = posix.environ.get(b"PWD", real)
    try:
        is_same = named == real or posix.stat(named)[1:3] == posix.stat(real)[1:3]
    except OSError:
        return real
    return named if is_same and named.startswith(b"/") else real


def _owner(path: bytes) -> int | None:
    try:
        return posix.lstat(path).st_uid
    except OSError:
        return None


def request_defaults(home: bytes) -> bytes:
    """Return `.sge_request` of the home and of the current folder, with a NUL between them."""
    return b"\0".join(_defaults_in(folder) if folder else b"" for folder in (home, b"."))


def _defaults_in(folder: bytes) -> bytes:
    try:
        descriptor = posix.open(folder + b"/.sge_request", posix.O_RDONLY | posix.O_NONBLOCK)
    except OSError:
        return b""
    try:
        # In a folder such as /tmp, a stranger's options could run anything as this user.
        is_foreign = posix.fstat(descriptor).st_uid not in (0, posix.geteuid())
        if is_foreign and posix.stat(folder).st_mode & _WRITABLE_BY_ALL:
            return b""
        return posix.read(descriptor, _MOST_DEFAULTS_BYTES).replace(b"\0", b"")
    except OSError:
        return b""
    finally:
        posix.close(descriptor)
