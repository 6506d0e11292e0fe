"""The calls by which the product reaches the operating system, answered by the simulated one.

This is all that the simulation replaces, besides `shepherd`. A replacement acts only in a
simulated process: any other caller, such as a thread of pytest's, gets the real thing.
"""

# ruff: noqa: PLW0108 (these lambdas find their process when they are called)

import _socket
import asyncio
import fcntl
import gc
import grp
import os
import posix
import pwd
import select
import selectors
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from greenlet import getcurrent

from gridmill.broker import pairings
from gridmill.link import descriptors, dial, locate, locks, process, reserve, sockets, threads
from gridmill.node import identity, shepherd, slate
from gridmill.node.containment import ground
from gridmill.server import network, programs
from simulation import sites
from simulation.kernel import EPOCH, Process, nothing
from simulation.network import Socket
from simulation.shepherd import STAND_INS, fork_shepherd, new_slate

_PAGE_BYTES = 4096
_real_close, _real_strftime = os.close, time.strftime


@contextmanager
def simulated():
    replacements = {**_clocks(), **_sockets(), **_files(), **_processes(), **_accounts()}
    replacements |= {
        ground.settle: nothing,
        reserve.make_room: nothing,
        programs.can_run: lambda _: False,  # There is no sendmail.
        identity.become_shepherd: nothing,
        identity.acting_as: lambda *_: nullcontext(),
        network.take_office: sites.take_office,
        network.listen: sites.listen,
    }
    by_id = {id(real): _either(real, fake) for real, fake in replacements.items()}
    standard = [asyncio, fcntl, gc, grp, os, posix, pwd, select, signal, socket, sqlite3, time]
    own = [module for name, module in sys.modules.items() if name.startswith("gridmill")]
    with ExitStack() as stack:
        for module in standard + own:
            for name, value in list(vars(module).items()):
                if id(value) in by_id:
                    stack.enter_context(patch.object(module, name, by_id[id(value)]))
        client_socket = _either(_socket.socket, lambda _: Socket(_world().network, getcurrent()))
        module = SimpleNamespace(**vars(_socket) | {"socket": client_socket})
        stack.enter_context(patch.object(dial, "_socket", module))
        for owner, name, fake in (
            (selectors, "DefaultSelector", _Selector),
            (threading.Thread, "start", _unsimulated),
            (subprocess.Popen, "__init__", _unsimulated),
            (pairings, "Link", sites.PairedLink),
            *((shepherd, name, fake) for name, fake in STAND_INS.items()),
        ):
            stack.enter_context(patch.object(owner, name, _either(getattr(owner, name), fake)))
        yield


def _either(real, fake):
    def call(*arguments, **options):
        return (fake if isinstance(getcurrent(), Process) else real)(*arguments, **options)

    return call


def _world():
    return getcurrent().kernel.world


def _unsimulated(*_, **__):
    raise NotImplementedError("the simulation has no such call yet: see tests/simulation/calls.py")


def _clocks():
    def monotonic(*_):
        return getcurrent().kernel.now

    def wall():
        return EPOCH + monotonic() + getcurrent().machine.clock_error

    return {
        time.time: wall,
        time.time_ns: lambda: int(wall() * 1e9),
        time.monotonic: monotonic,
        time.clock_gettime: monotonic,
        time.thread_time: lambda: 0.0,
        time.strftime: lambda form, when=None: _real_strftime(form, when or time.gmtime(wall())),
        time.sleep: lambda seconds: getcurrent().sleep(seconds),
        os.urandom: lambda size: getcurrent().chance.randbytes(size),
    }


def _sockets():
    def connect_to(path):
        connection = Socket(_world().network, getcurrent())
        try:
            _world().network.connect(connection, str(path))
        except ConnectionError:
            return connection.close()
        return connection

    def wait_for_any(readers, writers, _, seconds=None):
        found = getcurrent().wait(lambda: list(filter(_is_readable, readers)) or writers, seconds)
        return ([], writers, []) if found is writers else (found, writers, [])

    def run(main):
        with asyncio.Runner(loop_factory=_Loop) as runner:
            return runner.run(main)

    return {
        sockets.listen_at: lambda path, *_: _world().network.listen(path),
        sockets.connect_to: connect_to,
        socket.socketpair: lambda: _world().network.pair(),
        select.select: wait_for_any,
        select.poll: _Poll,
        select.epoll: _Epoll,
        asyncio.run: run,
    }


def _is_readable(file):
    """It is a socket or a `Channel`; else something on which nothing ever comes here."""
    source = getattr(file, "socket", file)
    return isinstance(source, Socket) and source.is_readable


class _Selector(selectors.SelectSelector):
    def select(self, timeout=None):
        return getcurrent().wait(self._ready, timeout)

    def _ready(self):
        sockets = getcurrent().sockets
        return [
            (key, events)
            for key in self._fd_to_key.values()
            if (source := sockets.get(key.fd))
            and (events := key.events & (source.is_readable | selectors.EVENT_WRITE))
        ]


class _Epoll(list):
    """A socket here takes all that it is given, so no one waits to write."""

    def register(self, file, _events):
        self.append(file)

    def unregister(self, file):
        self.remove(file)

    def poll(self, seconds):
        found = getcurrent().wait(lambda: list(filter(_is_readable, self)), seconds)
        return [(file.fileno(), select.POLLIN) for file in found]


class _Poll(_Epoll):
    def poll(self, milliseconds):
        return super().poll(None if milliseconds is None else milliseconds / 1000)


class _Loop(asyncio.SelectorEventLoop):
    def time(self):
        return getcurrent().kernel.now

    def add_signal_handler(self, number, callback, *arguments):
        getcurrent().handlers[number] = lambda *_: self.call_soon(callback, *arguments)


class _Lock:
    def __init__(self, name, descriptor):
        self.holder, self.descriptor, self._name = getcurrent(), descriptor, name
        self.holder.machine.locks[name] = self
        self.holder.files[descriptor] = self

    def release(self):
        del self.holder.machine.locks[self._name], self.holder.files[self.descriptor]


def _files():
    def take_lock(path):
        me = getcurrent()
        return None if path in me.machine.locks else _Lock(path, next(me.descriptors)).descriptor

    def lock_holder(path):
        lock = getcurrent().machine.locks.get(path)
        return lock and lock.holder.pid

    def flock(descriptor, _operation):
        inode = os.fstat(descriptor).st_ino
        while inode in getcurrent().machine.locks:
            getcurrent().sleep(0.01)
        _Lock(inode, descriptor)

    def close(descriptor):
        if lock := getcurrent().files.get(descriptor):
            lock.release()
        if descriptor < Process.FIRST_DESCRIPTOR:
            _real_close(descriptor)

    return {
        locks.take_lock: take_lock,
        locks.lock_holder: lock_holder,
        fcntl.flock: flock,
        os.close: close,
        os.set_inheritable: nothing,
        os.pipe2: lambda _: (next(getcurrent().descriptors), next(getcurrent().descriptors)),
        os.write: lambda descriptor, data: _world().disks.write(descriptor, data),
        os.fsync: lambda descriptor: _world().disks.sync(descriptor),
        os.fdatasync: lambda descriptor: _world().disks.sync(descriptor),
        sqlite3.connect: lambda path, **options: _world().disks.connect(path, **options),
        locate.current_folder: lambda: b"/",
    }


def _processes():
    def in_thread(work, *arguments):
        def finish():
            if not future.done():
                future.set_result(work(*arguments))

        future = asyncio.Future()
        future.get_loop().call_later(getcurrent().chance.uniform(0, 0.005), finish)
        return future

    def handle(number, handler):
        if callable(handler):
            getcurrent().handlers[number] = handler

    pages = {"SC_PHYS_PAGES": sites.NODE_MEMORY_BYTES // _PAGE_BYTES, "SC_PAGE_SIZE": _PAGE_BYTES}
    return {
        process.spawn_daemon: sites.spawn_daemon,
        descriptors.raise_file_limit: lambda: (1024, 1024),
        process.boot_id: lambda: f"boot {getcurrent().machine.boots}",
        locate.host_name: lambda: getcurrent().machine.name,
        asyncio.to_thread: in_thread,
        threads.in_thread: in_thread,
        os.fork: fork_shepherd,
        slate.Slate: new_slate,
        os.getpid: lambda: getcurrent().pid,
        os.kill: lambda pid, number: getcurrent().kernel.processes[pid].signal(number),
        os._exit: lambda status: getcurrent().exit(status),
        os.sched_getaffinity: lambda _: {0},
        os.sysconf: pages.__getitem__,
        signal.signal: handle,
        signal.set_wakeup_fd: nothing,
        **dict.fromkeys((gc.enable, gc.collect, gc.freeze, gc.set_threshold), nothing),
        **dict.fromkeys((os.killpg, os.posix_spawn, os.setresuid, os.chdir), _unsimulated),
    }


def _accounts():
    def find(entries, field, value):
        return {entry[field]: entry for entry in entries}[value]

    users = [
        pwd.struct_passwd((name, "", uid, sites.GROUPS[group], "", "/", "/bin/sh"))
        for name, (uid, group) in sites.USERS.items()
    ]
    groups = [grp.struct_group((name, "", gid, [])) for name, gid in sites.GROUPS.items()]
    return {
        pwd.getpwnam: partial(find, users, 0),
        pwd.getpwuid: partial(find, users, 2),
        grp.getgrnam: partial(find, groups, 0),
        grp.getgrgid: partial(find, groups, 2),
        os.getgrouplist: lambda _, gid: [gid],
        os.getuid: lambda: getcurrent().uid,
        os.geteuid: lambda: getcurrent().uid,
    }
