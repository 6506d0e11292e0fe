"""Machines and their processes, on one virtual clock.

A process is a greenlet, which runs until it waits. One that is killed is never resumed, so it
stops between two of its instructions, with no `finally` run.
"""

import asyncio
import heapq
import itertools
import random
import signal
import sys
import traceback
from collections import Counter
from math import inf

from greenlet import getcurrent, greenlet

EPOCH = 1_800_000_000.0
_TURN_SECONDS = 0.000_01
"""What it takes to look for input. So even a process that never waits lets time pass."""
_MOST_TURNS = 1_000_000
_FIRST_PID = 10_000_000
"""No real process has such a number."""


def nothing(*_, **__):
    """Stands for a call that has no part in any promise."""


class WorldOver(SystemExit):
    """Unwinds a process at the very end. Unlike other exceptions, it gets past asyncio."""


class Kernel:
    def __init__(self, world, seed):
        self.world = world
        self.seed = seed
        self.now = 0.0
        self.trace = []
        self.reached = Counter()
        """How often each kind of fault has really struck."""
        self.processes = {}
        self.is_over = False
        self.failure = None
        self.turns = 0
        self.hub = getcurrent()
        self._events = []
        self._order = itertools.count()
        self._names = Counter()

    def name(self, kind):
        self._names[kind] += 1
        return f"{kind}#{self._names[kind]}"

    def chance(self, name):
        """Each party draws its own numbers, so the order in which a set is gone through is moot."""
        return random.Random(f"{self.seed} {name}")

    def note(self, text):
        if not self.is_over:
            self.trace.append(f"{self.now:10.6f}  {text}")

    def strike(self, fault, victim):
        self.reached[fault] += 1
        self.note(f"{fault}: {victim}")

    def fail(self, reason):
        if not (self.failure or self.is_over):
            self.note(f"BROKEN: {reason}")
            self.failure = reason

    def at(self, time, action, *arguments):
        heapq.heappush(self._events, (time, next(self._order), action, arguments))

    def after(self, seconds, action, *arguments):
        self.at(self.now + seconds, action, *arguments)

    def is_anything_due(self):
        return bool(self._events) and self._events[0][0] <= self.now

    def run(self, until, seconds):
        """Go on until a condition holds, a promise is broken or the time is up."""
        deadline = self.now + seconds
        while not (self.failure or until()) and self._events and self.now < deadline:
            time, _, action, arguments = heapq.heappop(self._events)
            self.now = max(self.now, time)
            action(*arguments)

    def close(self):
        self.is_over = True
        for process in self.processes.values():
            process.close_all()
        for process in filter(None, list(self.processes.values())):  # Those that have begun.
            process.throw(WorldOver)


class Machine:
    def __init__(self, kernel, name, home, folders):
        self.kernel = kernel
        self.name = name
        self.home = home
        self.folders = folders
        """Those of the installation's that are on its disk."""
        self.boots = 1
        self.is_up = True
        self.locks = {}
        self.synced = {}
        """By inode, what a file held when it was last synced."""
        self.full_until = 0.0
        self.cut_off_until = 0.0
        self.clock_error = 0.0

    def processes(self, kind=None):
        everyone = self.kernel.processes.values()
        return [p for p in everyone if p.machine is self and p.is_alive and kind in (None, p.kind)]


class Process(greenlet):
    FIRST_DESCRIPTOR = 1_000_000

    def __init__(self, machine, kind, main, uid=0):
        super().__init__(parent=machine.kernel.hub)
        self.kernel = kernel = machine.kernel
        self.machine, self.kind, self.uid = machine, kind, uid
        self.name = kernel.name(f"{machine.name}/{kind}")
        self.pid = _FIRST_PID + len(kernel.processes)
        self.chance = kernel.chance(self.name)
        self.returncode = None
        self.sockets, self.files = {}, {}
        """By descriptor, what is released at its end. The files are locks and databases."""
        self.descriptors = itertools.count(self.FIRST_DESCRIPTOR)
        self.handlers = {}
        self.stalled_until = 0.0
        self.on_end = lambda: None
        self._main = main
        self._signals = []
        self._wakes_at = kernel.now
        kernel.processes[self.pid] = self
        kernel.at(kernel.now, self._on_alarm)

    @property
    def is_alive(self):
        return self.returncode is None

    def run(self):
        try:
            self._main()
        except WorldOver:
            pass
        except Exception:
            self.kernel.fail(f"{self.name} has failed: {traceback.format_exc()}")
        self._end(0)

    def signal(self, number):
        if number in self.handlers:
            self._signals.append(number)
            self.kernel.after(0, self.wake)
        elif number in (signal.SIGTERM, signal.SIGKILL):
            self.exit(-number)

    def kill(self):
        self.exit(-signal.SIGKILL)

    def exit(self, returncode):
        self._end(returncode)
        if getcurrent() is self:
            self._switch_away()

    def close_all(self):
        for each in [*self.sockets.values(), *self.files.values()]:
            each.release()

    def wait(self, look, seconds=None):
        """Return what `look` finds, once it finds something, a signal comes or the time is up."""
        kernel = self.kernel
        deadline = inf if seconds is None else kernel.now + seconds
        kernel.now += _TURN_SECONDS
        kernel.turns += 1
        if kernel.turns > _MOST_TURNS:
            kernel.fail(f"{self.name} spins")
            self._switch_away()
        if kernel.is_anything_due() and not kernel.is_over:
            self._rest(kernel.now)
        while not ((found := look()) or self._signals) and kernel.now < deadline:
            self._rest(deadline)
        while self._signals:
            number = self._signals.pop(0)
            self.handlers[number](number, None)
        return found

    def sleep(self, seconds):
        deadline = self.kernel.now + seconds
        while self.kernel.now < deadline:
            self._rest(deadline)

    def wake(self):
        if self.is_alive and self.kernel.now >= self.stalled_until:
            self.switch()

    def stall(self, seconds):
        self.stalled_until = self.kernel.now + seconds
        self.kernel.at(self.stalled_until, self.wake)

    def _rest(self, deadline):
        self._wakes_at = deadline
        if deadline < inf:
            self.kernel.at(deadline, self._on_alarm)
        self._switch_away()

    def _on_alarm(self):
        if self.kernel.now >= self._wakes_at:
            self.wake()

    def _switch_away(self):
        if self.kernel.is_over:
            raise WorldOver
        # Python keeps these for each thread, and all the processes are in one.
        loop, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        asyncio._set_running_loop(None)
        sys.set_asyncgen_hooks(None, None)
        try:
            self.parent.switch()
        finally:
            asyncio._set_running_loop(loop)
            sys.set_asyncgen_hooks(*hooks)

    def _end(self, returncode):
        if self.is_alive and not self.kernel.is_over:
            self.returncode = returncode
            self.kernel.note(f"{self.name} ends with {returncode}")
            self.close_all()
            self.on_end()
