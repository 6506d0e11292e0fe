"""A shepherd: the parent of one run at a time.

It is forked once by the launcher and then reused, because spawning from a process that is
already there costs under half of a fork per job. Whatever can block on a user's behalf (a
lookup, a mount) blocks here, and holds up no other job.
"""

import os
import shutil
import socket
import time
from functools import partial
from math import inf
from pathlib import Path

from msgspec.structs import replace

from gridmill.link.home import Home
from gridmill.link.node import Ended, Payload, Start, Started
from gridmill.link.process import boot_id
from gridmill.model.job import Stop
from gridmill.model.outcome import DECLINED, OVERRUNS, Cause, Outcome
from gridmill.model.text import printable
from gridmill.node.chores import carry_out
from gridmill.node.containment.warden import Warden
from gridmill.node.family import Children, Family, Strays
from gridmill.node.hooks import HookRunner
from gridmill.node.identity import become_shepherd
from gridmill.node.launch import Launch, LaunchError
from gridmill.node.post import Post, Work
from gridmill.node.processes import inspect, seconds_since_boot
from gridmill.node.records import Adopt, Begin, Retire, RunRecord
from gridmill.node.scratch import SPARE_SECONDS, Scratch
from gridmill.node.slate import Slate
from gridmill.node.spool import Spool
from gridmill.node.tasks.switchboard import Hosted, Switchboard
from gridmill.node.transfer import sandbox
from gridmill.node.transfer.parcel import Parcel
from gridmill.node.transfer.staging import Shortfall, stage_out
from gridmill.node.watch import RunWatch

_PAUSE_SECONDS = 1.0
_LAST_WORD_SECONDS = 1.0
"""For a launcher to take its tasks' last output, or for a sister's breach to become known."""
_SHUTDOWN_SECONDS = 3.0
"""A machine that goes down sends SIGTERM to every process within this time."""


class Shepherd:
    def __init__(
        self, listener: socket.socket, address: Path, home: Home, warden: Warden, slate: Slate
    ) -> None:
        self._slate = slate
        self._warden = warden
        self._address = address
        self._home = home
        self._spool = Spool(home, address.name)
        self._post = Post(listener, Switchboard(home, home.spool / address.name))
        self._scratch = Scratch()
        become_shepherd()

    def serve(self) -> None:
        post = self._post
        while not isinstance(work := self._next_work(), Retire):
            match work:
                case Begin(record, start):
                    post.report(self._begin(record, start, post.payload))
                case Adopt(record):
                    post.report(self._adopt(record))
                case errand:
                    post.mention(carry_out(errand, self._home))
        self._address.unlink(missing_ok=True)
        shutil.rmtree(self._spool.folder, ignore_errors=True)

    def _next_work(self) -> Work:
        post = self._post
        post.got_sigterm = False
        if spare := self._scratch.spare:
            post.wait_for(lambda: bool(post.work), SPARE_SECONDS)
            work = post.work[0] if post.work else None
            if not (isinstance(work, Begin) and work.record.owner == spare.owner):
                self._scratch.drop_spare()
        while not post.work:
            if not post.has_launcher and (post.got_sigterm or not self._address.exists()):
                return Retire()  # The machine is going down, or the installation is gone.
            post.wait(inf)
        return post.work.popleft()

    def _begin(self, record: RunRecord, start: Start, payload: Payload) -> Ended:
        post = self._post
        if post.stop:
            return Ended(record.run, _outcome(post.stop, None))
        launch = Launch(record, start, self._spool, self._home)
        parcel = Parcel(self._home, record) if start.may_travel else None
        hooks, shortfall = self._hooks(record, launch), Shortfall()
        try:
            launch.prepare(payload, self._scratch, lambda: post.latest_stop() is not None)
            if hooks:
                self._slate.mark()
                hooks.run_prologues()
                record = replace(record, began=seconds_since_boot())
            ended = self._run(record, start, launch)
        except LaunchError as error:
            outcome = Outcome(error.cause, time.time(), detail=error.detail)
            if post.stop:
                outcome = _outcome(post.stop, None)
            elif error.cause not in DECLINED:
                launch.tell(error.detail)
            ended = _after_epilogues(Ended(record.run, outcome, outputs=launch.outputs), hooks)
        else:
            ended = _after_epilogues(ended, hooks)
            if parcel and (shortfall := self._stage_out(record, parcel)).detail:
                launch.tell(shortfall.detail)
            elif ended.outcome.succeeded:
                launch.remove_transient_outputs()
        launch.close()
        ended = replace(ended, output_starts=launch.output_starts)
        return self._cleared_up(record, ended, parcel, shortfall)

    def _run(self, record: RunRecord, start: Start, launch: Launch) -> Ended:
        post = self._post
        with self._warden.containing(record) as containment:
            workplace = launch.workplace(containment)
            self._slate.mark()
            family = Children(launch.spawn(workplace) if start.role == "script" else None)
            post.switchboard.open(Hosted(start, record.token.encode(), workplace, family))
            stop = RunWatch(post, family, containment, record).until_empty(
                partial(self._announce, record, family, launch),
                awaits_leader=start.role == "terminal",
            )
            usage = containment.usage
            self._see_commands_off()
        if start.has_sisters and family.returncode and not stop:
            # It may have failed for a task that a sister has killed, and is to be told so.
            post.wait_for(lambda: post.stop is not None, _LAST_WORD_SECONDS)
            stop = post.stop
        if stop and stop.cause in OVERRUNS:
            launch.tell(f"job killed: {stop.detail}")
        if post.got_sigterm and family.returncode and not stop:
            self._leave_if_machine_goes_down()
        outcome = _outcome(stop, family.returncode)
        return Ended(record.run, outcome, usage, family.leader_pid, launch.outputs)

    def _adopt(self, record: RunRecord) -> Ended:
        if is_unbegun := self._slate.is_clean:
            detail = "its shepherd process died before starting it"
            outcome = Outcome(Cause.NOT_STARTED, time.time(), detail=detail)
            ended = Ended(record.run, _outcome(record.stop, None) if record.stop else outcome)
        elif record.boot_id == boot_id():
            family = Strays(record)
            with self._warden.containing(record, family) as containment:
                watch = RunWatch(self._post, family, containment, record)
                announce = partial(self._announce, record, family, None)
                stop = watch.until_empty(announce, awaits_leader=False) or record.stop
            detail = "its shepherd process died, so its exit status is unknown"
            cause, detail = (stop.cause, stop.detail) if stop else (Cause.UNKNOWN, detail)
            outcome = Outcome(cause, time.time(), detail=detail)
            ended = Ended(record.run, outcome, containment.usage, family.leader_pid)
            ended = _after_epilogues(ended, self._hooks(record, None))
        else:
            outcome = Outcome(Cause.REBOOT, time.time(), detail="its node was rebooted")
            ended = Ended(record.run, outcome)
        if record.spool:
            shutil.rmtree(self._home.spool / record.spool, ignore_errors=True)
        parcel = Parcel(self._home, record)
        shortfall = Shortfall() if is_unbegun else self._stage_out(record, parcel)
        return self._cleared_up(record, ended, parcel, shortfall)

    def _hooks(self, record: RunRecord, launch: Launch | None) -> HookRunner | None:
        hooks = record.hooks
        return HookRunner(hooks, record, launch, self._post, self._warden) if hooks else None

    def _stage_out(self, record: RunRecord, parcel: Parcel) -> Shortfall:
        """Only a deletion that comes meanwhile cuts it short: the job's results are at stake."""
        before = self._post.latest_stop()

        def is_stopped() -> bool:
            stop = self._post.latest_stop()
            return stop is not None and stop != before and stop.cause is Cause.CANCELLED

        shortfall = stage_out(parcel, record.owner, is_stopped)
        if shortfall.has_leftovers:
            kept = f"{os.fsdecode(record.scratch)} has been left on its node"
            return shortfall._replace(detail=f"{shortfall.detail}; {printable(kept)}")
        return shortfall

    def _cleared_up(
        self, record: RunRecord, ended: Ended, parcel: Parcel | None, shortfall: Shortfall
    ) -> Ended:
        if parcel and record.sandbox:
            shortfall = Shortfall(sandbox.pack_up(parcel, record, ended.outcome, self._pause))
        if not shortfall.has_leftovers:
            self._scratch.clear(record)
        if parcel is None:
            return ended
        if ended.outcome.cause in DECLINED:
            parcel.discard()
        outcome = ended.outcome.with_remark(shortfall.detail)
        return replace(ended, outcome=outcome, undelivered="" if parcel.seal() else None)

    def _pause(self) -> bool:
        """Wait a moment, and tell whether the job's results are still wanted."""
        post = self._post
        post.wait(_PAUSE_SECONDS)
        return not (post.got_sigterm or (post.stop and post.stop.cause is Cause.CANCELLED))

    def _see_commands_off(self) -> None:
        """A terminal gets all of its output, however slowly it reads, unless the job is stopped."""
        post, board = self._post, self._post.switchboard
        board.tend(may_start=False)
        if terminal := board.terminal:
            post.wait_for(lambda: not terminal.is_heard or post.stop is not None)
        post.wait_for(lambda: not board.is_heard, _LAST_WORD_SECONDS)
        board.close()

    def _announce(self, record: RunRecord, family: Family, launch: Launch | None) -> None:
        """Until a run has a leader, this process stands for it."""
        if leader := inspect(family.leader_pid or os.getpid()):
            files = (launch.outputs, launch.output_starts) if launch else ((), ())
            process = (leader.pid, leader.birth_ticks)
            self._post.report(Started(record.run, *process, os.getpid(), *files, record.began))

    def _leave_if_machine_goes_down(self) -> None:
        """A job that a shutdown ended has not failed. Untold, it is settled as after a reboot.

        The launcher gets the same signal. So if one is still there, the job's status is its own.
        """
        self._post.wait_for(lambda: False, _SHUTDOWN_SECONDS)
        if not self._post.has_launcher:
            os._exit(0)


def _outcome(stop: Stop | None, returncode: int | None) -> Outcome:
    if stop:
        return Outcome(stop.cause, time.time(), returncode, stop.detail)
    return Outcome(Cause.EXITED, time.time(), returncode)


def _after_epilogues(ended: Ended, hooks: HookRunner | None) -> Ended:
    if trouble := hooks and hooks.run_epilogues(ended):
        return replace(ended, outcome=ended.outcome.with_remark(trouble))
    return ended
