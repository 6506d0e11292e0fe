"""Where things are: the installation's folder, this host, the caller.

Every classic command imports this module, so it uses only what the interpreter starts with.
"""

import posix

MACHINE_HOME = b"/var/lib/gridmill"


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
