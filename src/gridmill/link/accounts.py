"""Users and groups, looked up without ever stalling the event loop.

A directory service can hang. Each lookup therefore has a thread of its own, which those who
want the same answer share, and a known user's old answer serves while a new one is fetched.
"""

import asyncio
import grp
import os
import pwd
import re
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gridmill.link.threads import in_thread
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Owner
from gridmill.model.text import printable

_FRESH_SECONDS = 10.0
_STALE_SECONDS = 0.1
"""How long a known user's request waits for a fresh answer before it takes the old one."""
_TIMEOUT_SECONDS = 15.0
_USUAL_FIRST_UID, _NOBODY = 1000, 65_534


class Account(NamedTuple):
    owner: Owner
    groups: dict[str, int]


class Accounts:
    def __init__(self) -> None:
        self._known: dict[int, tuple[float, Account]] = {}
        self._lookups: dict[int, asyncio.Future[Account | None]] = {}

    async def of(self, uid: int) -> Account | None:
        fetched_at, known = self._known.get(uid, (0.0, None))
        if known and time.monotonic() - fetched_at < _FRESH_SECONDS:
            return known
        lookup = self._lookups.get(uid) or self._start_lookup(uid)
        await asyncio.wait([lookup], timeout=_STALE_SECONDS if known else _TIMEOUT_SECONDS)
        if lookup.done() and not lookup.exception():
            return lookup.result()
        if known:
            return known
        trouble = f"fails ({lookup.exception()})" if lookup.done() else "takes too long"
        raise RefusedError(Fault.SYSTEM, f"looking up user {uid} {trouble}; try again later")

    def _start_lookup(self, uid: int) -> asyncio.Future[Account | None]:
        def remember(lookup: asyncio.Future[Account | None]) -> None:
            del self._lookups[uid]
            if lookup.exception():
                return
            self._known.pop(uid, None)
            if account := lookup.result():
                self._known[uid] = (time.monotonic(), account)

        self._lookups[uid] = in_thread(lambda: look_up(uid))
        self._lookups[uid].add_done_callback(remember)
        return self._lookups[uid]


def look_up(uid: int) -> Account | None:
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        if uid != os.geteuid():
            return None
        # Containers often run under a uid that has no entry.
        name, gid, gids = str(uid), os.getegid(), [os.getegid()]
    else:
        name, gid, gids = entry.pw_name, entry.pw_gid, os.getgrouplist(entry.pw_name, entry.pw_gid)
    owner = Owner(uid, printable(name), gid, _group_name(gid))
    return Account(owner, {_group_name(member): member for member in gids})


def is_system_account(uid: int) -> bool:
    return uid < _first_user_uid() or uid == _NOBODY


@cache
def _first_user_uid() -> int:
    try:
        found = re.search(rb"(?m)^\s*UID_MIN\s+([0-9]+)", Path("/etc/login.defs").read_bytes())
    except OSError:
        found = None
    return max(int(found[1]), 1) if found else _USUAL_FIRST_UID


def unknown_names(users: Iterable[str], groups: Iterable[str]) -> list[str]:
    """Return "user NAME" or "group NAME" for each that this host does not know."""
    unknown = []
    for kind, names, find in (("user", users, pwd.getpwnam), ("group", groups, grp.getgrnam)):
        for name in names:
            try:
                find(name)
            except KeyError:
                unknown.append(f"{kind} {name}")
    return unknown


def _group_name(gid: int) -> str:
    try:
        return printable(grp.getgrgid(gid).gr_name)
    except KeyError:
        return str(gid)
