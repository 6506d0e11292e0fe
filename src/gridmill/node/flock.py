"""The launcher's shepherds: forking them, finding them again, and retiring the idle ones."""

import gc
import logging
import os
import resource
import shutil
import signal
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from gridmill.link import logs
from gridmill.link.channel import Channel
from gridmill.link.descriptors import raise_file_limit
from gridmill.link.home import Home
from gridmill.link.node import Payload, RunId
from gridmill.link.sockets import connect_to, listen_at
from gridmill.model.parameters import Exemptions
from gridmill.node.channels import Channels
from gridmill.node.containment.exemption import Roll
from gridmill.node.containment.ground import POLLING, settle
from gridmill.node.containment.warden import Warden
from gridmill.node.identity import split_off_anchor
from gridmill.node.processes import inspect, seconds_since_boot
from gridmill.node.records import SHEPHERD_REPORTS, Retire, ShepherdOrder, ShepherdReport
from gridmill.node.shepherd import Shepherd
from gridmill.node.slate import Slate

_IDLE_SECONDS = 5.0

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Member:
    """The launcher's end of one shepherd."""

    name: str
    channel: Channel[ShepherdReport]
    anchor: tuple[int, int] | None = None
    slate: Slate | None = None
    """Both are known only of the shepherds that this launcher made, which alone get new work."""
    pid: int = 0
    payload: Payload | None = None
    run: RunId | None = None
    idle_since: float = 0.0

    def give(self, run: RunId, *, is_unbegun: bool) -> None:
        assert self.slate is not None
        self.run = run
        self.slate.wipe() if is_unbegun else self.slate.mark()

    def signal(self, number: int) -> None:
        if self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


class Flock:
    def __init__(self, home: Home, folder: Path, channels: Channels[Member | None]) -> None:
        self.members: dict[str, Member] = {}
        self._home = home
        self._folder = folder
        self._channels = channels
        self.idle: list[Member] = []
        folder.mkdir(exist_ok=True)
        self._ground = settle(folder.parent)
        self.containment = self._ground.method if self._ground else POLLING
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # A shepherd's end shows on its socket.
        # Each shepherd costs the launcher a descriptor. Jobs get the limit back as it was.
        self._file_limits = raise_file_limit()

    def find_again(self, spools_in_use: set[str]) -> None:
        """Connect to the shepherds that an earlier launcher left, and clear up after the dead."""
        for address in self._folder.iterdir():
            if connection := connect_to(address):
                self._add(Member(address.name, Channel(connection, SHEPHERD_REPORTS)))
            else:
                self._clear_up(address.name, spool=address.name not in spools_in_use)

    def exempt(self, exemptions: Exemptions) -> None:
        """Wake the shepherds to a change, with a signal that those of any version take calmly."""
        roll = Roll(self._folder.parent)
        if exemptions == roll.read():
            return
        try:
            roll.write(exemptions)
        except OSError as error:
            log.warning("no program is exempt, since the list cannot be written: %s", error)
        for member in self.members.values():
            member.signal(signal.SIGCHLD)

    def take(self) -> Member:
        """Return a shepherd with nothing to do. Raise `OSError` if none can be had."""
        return self.idle.pop() if self.idle else self._fork()

    def send(self, member: Member, *orders: ShepherdOrder) -> None:
        self._channels.send(member.channel, *orders)

    def release(self, member: Member) -> None:
        member.run = None
        if member.anchor is None:
            self.send(member, Retire())
        else:
            member.idle_since = seconds_since_boot()
            self.idle.append(member)

    def retire_idle(self, *, all_of_them: bool) -> None:
        """Otherwise one is kept, so that a lone job does not have to wait for a fork."""
        while self.idle and (
            all_of_them
            or (
                len(self.idle) > 1
                and self.idle[0].idle_since + _IDLE_SECONDS <= seconds_since_boot()
            )
        ):
            self.send(self.idle.pop(0), Retire())

    def remove(self, member: Member) -> None:
        """Forget a shepherd that has hung up. The spool of a run is left to its adopter."""
        del self.members[member.name]
        if member in self.idle:
            self.idle.remove(member)
        self._channels.remove(member.channel)
        member.channel.socket.close()
        self._clear_up(member.name, spool=member.run is None)

    def _clear_up(self, name: str, *, spool: bool) -> None:
        (self._folder / name).unlink(missing_ok=True)
        if spool:
            shutil.rmtree(self._home.spool / name, ignore_errors=True)

    def _add(self, member: Member) -> Member:
        self.members[member.name] = member
        self._channels.add(member.channel, member)
        return member

    def _fork(self) -> Member:
        name, slate = os.urandom(8).hex(), Slate()
        address = self._folder / name
        try:
            with listen_at(address) as listener:
                (self._home.spool / name).mkdir()
                (self._home.spool / name).chmod(0o711)
                connection = connect_to(address)
                assert connection is not None
                pid = os.fork()
                if not pid:
                    self._be_shepherd(listener, address, slate)
        except OSError:
            self._clear_up(name, spool=True)
            raise
        slate.keep_from_later_forks()
        anchor = found.key if (found := inspect(pid)) else (pid, 0)
        return self._add(Member(name, Channel(connection, SHEPHERD_REPORTS), anchor, slate))

    def _be_shepherd(self, listener: socket.socket, address: Path, slate: Slate) -> NoReturn:
        shepherd = None
        try:
            gc.freeze()  # A collection would copy every page that is shared with the launcher.
            signal.set_wakeup_fd(-1)
            logs.rename("shepherd")
            # Low descriptors keep `select` and the jobs' own limit on open files out of trouble.
            os.dup2(listener.fileno(), 3, inheritable=False)
            os.closerange(4, self._file_limits[1])
            resource.setrlimit(resource.RLIMIT_NOFILE, self._file_limits)
            own_listener = socket.socket(fileno=3)
            split_off_anchor(own_listener, self._ground.sweep if self._ground else lambda: None)
            with Warden(self._ground, self._folder.parent) as warden:
                # Its socket is closed by its exit, so whoever sees that finds its cgroup gone.
                shepherd = Shepherd(own_listener, address, self._home, warden, slate)
                shepherd.serve()
        except BaseException as error:
            if shepherd is None and isinstance(error, OSError):
                log.warning("cannot start a shepherd: %s", error)
            else:
                slate.mark()  # Its run may be the cause, and must not go from node to node.
                log.exception("shepherd %s failed", address.name)
        finally:
            os._exit(0)
