"""The privilege boundary: acting as a job's owner.

A shepherd that root started stays root's between jobs, so that users cannot signal it and
any user's job can follow. It takes the owner's ids for everything that touches a path which
the owner can influence. The job is spawned with the owner's real and effective ids, and
`execve` then overwrites the saved id: nothing of root's is left in the job.

For the instant of the spawn the shepherd has the owner's real id too, and so that user can
signal it. Changing ids in the child instead would take a full fork, and double the cost of a
job. The shepherd's anchor makes such a signal useless.
"""

import ctypes
import os
import pwd
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import lru_cache
from typing import NamedTuple

from gridmill.link.process import name_process
from gridmill.model.details import Environment
from gridmill.model.job import Owner
from gridmill.node.processes import seconds_since_boot

_PR_SET_DUMPABLE = 4
_PR_CAPBSET_READ, _CAP_SYS_PTRACE = 23, 19
_PR_SET_CHILD_SUBREAPER = 36
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL = 47, 4
_REMEMBER_SECONDS = 2
_NOT_SHELLS = (b"", b"false", b"nologin")

_prctl = ctypes.CDLL(None, use_errno=True).prctl
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


class Account(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...]
    name: bytes
    home: bytes
    shell: bytes
    can_log_in: bool = True

    @property
    def variables(self) -> Environment:
        return {b"HOME": self.home, b"LOGNAME": self.name, b"SHELL": self.shell, b"USER": self.name}


def account_of(owner: Owner) -> Account:
    """Look the owner up on this node. Raise `PermissionError` if no job can run as that user."""
    return _account_of(owner, int(seconds_since_boot() / _REMEMBER_SECONDS))


@lru_cache(maxsize=16)
def _account_of(owner: Owner, _period: int) -> Account:
    as_root = os.getuid() == 0
    if not as_root and owner.uid != os.getuid():
        raise PermissionError(f"this node runs only the jobs of user {os.getuid()}")
    try:
        entry = pwd.getpwuid(owner.uid)
    except KeyError:
        if as_root:
            raise PermissionError(f"user {owner.name} has no account on this node") from None
        # Containers often run under a uid that has no entry.
        home = os.environb.get(b"HOME", b"/")
        return Account(owner.uid, owner.gid, (), os.fsencode(owner.name), home, b"/bin/sh")
    if as_root and entry.pw_name != owner.name:
        raise PermissionError(
            f"uid {owner.uid} is {entry.pw_name!r} on this node, not {owner.name}"
        )
    groups = tuple(os.getgrouplist(entry.pw_name, entry.pw_gid))
    if as_root and owner.gid not in groups:
        raise PermissionError(f"{owner.name} is not in the group {owner.group} on this node")
    shell = os.fsencode(entry.pw_shell)
    can_log_in = not (shell and as_root and os.path.basename(shell) in _NOT_SHELLS)
    if os.path.basename(shell) in _NOT_SHELLS:
        shell = b"/bin/sh"
    name, home = os.fsencode(entry.pw_name), os.fsencode(entry.pw_dir)
    return Account(owner.uid, owner.gid, groups, name, home, shell, can_log_in)


@contextmanager
def acting_as(user: Account | Owner, umask: int | None = None) -> Iterator[None]:
    """Use the file system with a user's rights only. Any failure to give up root's is raised.

    An `Owner` needs no lookup, and so has only its job's group.
    """
    is_root = os.getuid() == 0
    own_umask = None if umask is None else os.umask(umask)
    try:
        if is_root:
            _take_groups(user.groups if isinstance(user, Account) else ())
            os.setresgid(user.gid, user.gid, user.gid)
            os.setresuid(0, user.uid, 0)
            # Whatever `fs.suid_dumpable` says, /proc/self/mem must not become the user's to open.
            _control(_PR_SET_DUMPABLE, 0)
        yield
    finally:
        if own_umask is not None:
            os.umask(own_umask)
        if is_root:
            os.setresuid(0, 0, 0)
            os.setresgid(0, 0, 0)


def inspecting(owner: Owner) -> AbstractContextManager[None]:
    """Be able to look into an owner's processes, as the root of a container usually is not."""
    if _prctl(_PR_CAPBSET_READ, _CAP_SYS_PTRACE, 0, 0, 0):
        return nullcontext()
    return acting_as(owner)


@contextmanager
def as_node() -> Iterator[None]:
    """Inside `acting_as`, take the node's own rights back for a moment, for its own files."""
    acting_uid = os.geteuid()
    if acting_uid == os.getuid():
        yield
        return
    try:
        os.setresuid(-1, 0, -1)
        yield
    finally:
        os.setresuid(-1, acting_uid, -1)
        _control(_PR_SET_DUMPABLE, 0)


@contextmanager
def spawning_as(uid: int) -> Iterator[None]:
    """Inside `acting_as`, also take the real id, for just as long as it takes to spawn."""
    real_uid = os.getuid()
    try:
        os.setresuid(uid, -1, -1)
        if (os.getuid(), os.geteuid()) != (uid, uid):
            raise PermissionError(f"could not become user {uid}")
        yield
    finally:
        os.setresuid(real_uid, -1, -1)


@contextmanager
def as_node_before_exec() -> Iterator[None]:
    """In a child that `spawning_as` made, use the node's rights once more, and then never again."""
    uid, _, node_uid = os.getresuid()
    try:
        os.setresuid(-1, node_uid, -1)
        yield
    finally:
        os.setresuid(uid, uid, uid)
        _control(_PR_SET_DUMPABLE, 0)


def split_off_anchor(listener: socket.socket, clear_up: Callable[[], None]) -> None:
    """Fork, and return in the child. The parent stays behind as its anchor.

    The anchor never changes its ids, and only waits. It wakes a shepherd that has been stopped,
    and inherits the processes of one that has been killed, so that none of them can get away.
    When those have ended, it calls `clear_up` in the shepherd's stead.
    """
    os.setsid()
    _control(_PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if not (shepherd := os.fork()):
        return
    listener.close()
    name_process("gridmill-anchor")
    was_killed = False
    with suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WUNTRACED)
            if pid == shepherd and os.WIFSTOPPED(status):
                os.kill(shepherd, signal.SIGCONT)
            was_killed |= pid == shepherd and os.WIFSIGNALED(status)
    if was_killed:
        clear_up()
    os._exit(0)


def become_shepherd() -> None:
    _control(_PR_SET_CHILD_SUBREAPER, 1)
    # These survive `execve`, and a change of uid clears them only if no id stays root's.
    _control(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL)
    name_process("gridmill-shep")


def drop_groups() -> None:
    """Give up the groups that `acting_as` leaves behind, before starting a program as root."""
    if os.getuid() == 0:
        _take_groups(())


@lru_cache(maxsize=1)
def _take_groups(groups: tuple[int, ...]) -> None:
    """They stay until the next user's are taken, and nothing else may set any."""
    os.setgroups(groups)


def _control(option: int, value: int) -> None:
    if _prctl(option, value, 0, 0, 0):
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed")
