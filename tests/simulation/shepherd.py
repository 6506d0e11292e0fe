"""Forking the real shepherd, and what it is given in place of a job's processes.

Each class here stands for the one of its name in `gridmill.node`.
"""

import os
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

from greenlet import getcurrent

from gridmill.model.outcome import Cause, Usage
from gridmill.node.identity import account_of
from gridmill.node.launch import LaunchError
from gridmill.node.shepherd import Shepherd
from gridmill.node.slate import Slate
from gridmill.node.transfer import sandbox
from gridmill.node.transfer.line import TransferError
from simulation.kernel import Process, nothing


def new_slate():
    getcurrent().slate = Slate()
    return getcurrent().slate


def fork_shepherd():
    """Only a launcher forks. Its child takes over the socket and the slate that it made last."""
    launcher = getcurrent()
    listener = [each for each in launcher.sockets.values() if each.path][-1]
    given = (listener, Path(listener.path), launcher.machine.home, Warden(), launcher.slate)
    child = Process(launcher.machine, "shepherd", lambda: Shepherd(*given).serve())
    listener.hand_to(child)
    return child.pid


class Warden:
    def containing(self, *_):
        return nullcontext(SimpleNamespace(usage=Usage()))


class Switchboard:
    lacks_terminal = is_heard = False
    terminal = None
    __init__ = open = tend = close = nothing


class Launch:
    outputs = output_starts = ()
    spawn = tell = remove_transient_outputs = close = nothing

    def __init__(self, record, start, _spool, home):
        self._record, self._start, self._home = record, start, home
        self._payload = self._folder = None

    def prepare(self, payload, *_):
        self._payload, record = payload, self._record
        if record.sandbox:
            try:
                folder = sandbox.unpack(self._home, record, account_of(record.owner), nothing)
            except TransferError as error:
                raise LaunchError(Cause.POSTPONED, "stage in", error) from None
            self._folder = Path(os.fsdecode(folder), "work")

    def workplace(self, _containment):
        """From here on the run is on its node, be it the script's or a sister's."""
        me = getcurrent()
        me.kernel.world.record.begin(
            me.machine, self._record.token, self._start, self._payload, self._folder
        )


class Family:
    """For both `Children` and `Strays`."""

    def __init__(self, _leader_or_record):
        self.leader_pid, self.returncode = getcurrent().pid, None


class RunWatch:
    def __init__(self, post, family, _containment, record):
        self._post, self._family = post, family
        self._run = getcurrent().kernel.world.record.runs.get(record.token)

    def until_empty(self, announce, **_):
        """Return the order that has ended the run, if any."""
        me, post, run, stop = getcurrent(), self._post, self._run, None
        if run is None:
            return None
        announce()
        while not run.has_ended:
            if post.stop and not stop:
                stop = post.stop
                run.stop_within(me.chance.choice((0.0, 0.3)) * me.chance.random())
            post.wait(run.ends_at - me.kernel.now)
        self._family.returncode = run.returncode
        return stop


STAND_INS = {
    "Switchboard": Switchboard,
    "Launch": Launch,
    "Children": Family,
    "Strays": Family,
    "RunWatch": RunWatch,
    "inspect": lambda pid: SimpleNamespace(pid=pid, birth_ticks=0),
}
"""By their names in `gridmill.node.shepherd`."""
