"""Prologues and epilogues, with Torque's names, arguments and exit codes.

Each runs by itself, before or after the job's own processes, so none of what it uses is the job's.
One that runs as the owner is held to the job's limits all the same.
"""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from subprocess import DEVNULL, Popen
from typing import NamedTuple

from gridmill.link.node import Ended, Hooks
from gridmill.link.paths import out_of_users_reach
from gridmill.link.programs import SYSTEM_PATH
from gridmill.model.details import Environment
from gridmill.model.outcome import Cause
from gridmill.model.text import printable, to_bytes, to_text
from gridmill.model.units import format_duration, format_kilobytes
from gridmill.node.containment.run import Containment
from gridmill.node.containment.warden import Warden
from gridmill.node.family import Children
from gridmill.node.identity import drop_groups
from gridmill.node.launch import Launch, LaunchError
from gridmill.node.post import Post
from gridmill.node.records import RunRecord
from gridmill.node.tasks.workplace import Streams
from gridmill.node.watch import Watch

_ABORT_STATUS = 1
_TOLD_TO_ROOT = (b"CUDA_DEVICE_ORDER", b"CUDA_VISIBLE_DEVICES", b"PBS_GPUFILE", b"PBS_NODEFILE")

log = logging.getLogger(__name__)


class _Script(NamedTuple):
    path: bytes
    is_sites: bool
    as_owner: bool


class _Failure(NamedTuple):
    cause: Cause
    """What becomes of the run, if it was a prologue."""
    words: str


class HookRunner:
    def __init__(
        self, hooks: Hooks, record: RunRecord, launch: Launch | None, post: Post, warden: Warden
    ) -> None:
        """With no `launch`, as for a run that was adopted, only the node's own scripts can run."""
        self._hooks = hooks
        self._record = record
        self._launch = launch
        self._post = post
        self._warden = warden
        self._has_begun = launch is None

    def run_prologues(self) -> None:
        """Raise `LaunchError` unless the job is to run."""
        hooks = self._hooks
        try:
            if hooks.folder:
                out_of_users_reach(Path(os.fsdecode(hooks.folder)))
        except OSError as error:
            raise LaunchError(Cause.NOT_STARTED, f"use {to_text(hooks.folder)}", error) from None
        self._has_begun = True
        arguments = [_listed(hooks.requested), hooks.queue, hooks.account]
        for script in self._scripts("prologue"):
            failure = self._run(script, arguments, lambda: self._post.stop is not None)
            if failure or self._post.stop:
                cause, words = failure or (Cause.LAUNCH_FAILED, "it was stopped")
                raise LaunchError(cause, "start", words)

    def run_epilogues(self, ended: Ended) -> str:
        """Return what has gone wrong, which changes nothing of how the job has ended."""
        if not self._has_begun:
            return ""
        hooks, usage = self._hooks, ended.usage
        memory = format_kilobytes(usage.peak_memory_bytes)
        cput, walltime = map(format_duration, (usage.cpu_seconds, usage.wall_seconds))
        used = {"cput": cput, "mem": memory, "vmem": memory, "walltime": walltime}
        arguments = [str(ended.pid), _listed(hooks.requested), _listed(used), hooks.queue]
        arguments += [hooks.account, "" if hooks.position else str(ended.outcome.exit_status)]
        scripts = reversed(self._scripts("epilogue"))
        failures = [self._run(script, arguments, lambda: False) for script in scripts]
        return printable("; ".join(failure.words for failure in failures if failure))

    def _scripts(self, kind: str) -> list[_Script]:
        """Return them from the most privileged to the least."""
        hooks, scripts = self._hooks, []
        for suffix in ("", ".user") if hooks.folder else ():
            name = kind + suffix + ".parallel" * bool(hooks.position)
            if os.path.lexists(path := os.path.join(hooks.folder, name.encode())):
                scripts.append(_Script(path, is_sites=True, as_owner=bool(suffix)))
        if kind in hooks.of_queue:
            scripts.append(_Script(hooks.of_queue[kind], is_sites=True, as_owner=True))
        if kind in hooks.own:
            scripts.append(_Script(hooks.own[kind], is_sites=False, as_owner=True))
        return [each for each in scripts if self._launch or not each.as_owner]

    def _run(
        self, script: _Script, arguments: list[str], is_stopped: Callable[[], bool]
    ) -> _Failure | None:
        """No user's doing may take a node out of service, or cut one of root's scripts short."""
        hooks, owner, path = self._hooks, self._record.owner, to_text(script.path)
        words = [hooks.job_id, owner.name, owner.group, hooks.name, *arguments]
        with ExitStack() as stack:
            containment = None
            if script.as_owner:
                containment = stack.enter_context(self._warden.containing(self._record))
            try:
                family = Children(self._spawn(script, list(map(to_bytes, words)), containment))
            except OSError as error:
                cause = Cause.NOT_STARTED if script.is_sites else Cause.LAUNCH_FAILED
                return _logged(_Failure(cause, f"{path} cannot be run: {error.strerror or error}"))

            def is_over() -> bool:
                is_cut_short = containment and (containment.breach or is_stopped())
                return not family.leader_running or bool(is_cut_short)

            watch = Watch(self._post, family, containment)
            is_in_time = watch.wait_until(is_over, hooks.seconds)
            watch.kill_all()
            if containment:
                containment.conclude(family)
                if containment.breach:
                    return _Failure(Cause.ABORTED, f"{path}: {containment.breach.detail}")
        if not is_in_time:
            cause = Cause.POSTPONED if script.as_owner else Cause.NOT_STARTED
            return _logged(_Failure(cause, f"{path} did not end within {hooks.seconds} s"))
        if status := family.returncode:
            how = f"exited with status {status}" if status > 0 else f"got signal {-status}"
            cause = Cause.ABORTED if status == _ABORT_STATUS else Cause.POSTPONED
            return _Failure(cause, f"{path} {how}")
        return None

    def _spawn(
        self, script: _Script, arguments: list[bytes], containment: Containment | None
    ) -> Popen[bytes]:
        launch = self._launch
        if script.is_sites:
            out_of_users_reach(Path(os.fsdecode(script.path)))
        stdout, stderr = launch.streams if launch else (DEVNULL, DEVNULL)
        command = [script.path, *arguments]
        if launch and containment:
            workplace = launch.workplace(containment)
            with workplace.entered():
                return workplace.start(command, Streams(DEVNULL, stdout, stderr))
        drop_groups()
        return Popen(
            command,
            stdin=DEVNULL,
            stdout=stdout,
            stderr=stderr,
            cwd=self._hooks.folder,
            env=self._root_variables(),
            umask=0o022,
            start_new_session=True,
        )

    def _root_variables(self) -> Environment:
        """Nothing of the job's own environment is among them."""
        hooks, imposed = self._hooks, self._launch.imposed if self._launch else {}
        return {
            **{name: imposed[name] for name in _TOLD_TO_ROOT if name in imposed},
            b"PATH": SYSTEM_PATH.encode(),
            b"PBS_MSHOST": hooks.first_node.encode(),
            b"PBS_NODENUM": b"%d" % hooks.position,
            b"PBS_RESOURCE_NODES": to_bytes(hooks.requested.get("nodes", "")),
        }


def _listed(resources: dict[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in resources.items())


def _logged(failure: _Failure) -> _Failure:
    log.warning("%s", printable(failure.words))
    return failure
