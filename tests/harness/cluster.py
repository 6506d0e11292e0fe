"""An installation with real daemons, driven through its real commands."""

import itertools
import os
import shlex
import shutil
import signal
import subprocess
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

from gridmill import Client, State
from gridmill.link.home import Home
from gridmill.link.locate import host_name
from gridmill.link.locks import lock_holder
from gridmill.link.process import stop_holder, wait_until
from harness.waiting import eventually, wait_until_gone

OWN_COMMANDS = Path(sysconfig.get_path("scripts"))
_SETTLING_SECONDS = 0.6


class Gate:
    """Keeps jobs running until the test opens it, or its folder is removed."""

    def __init__(self, path):
        self._path = path
        path.touch()
        self.wait_command = f"while [ -e {shlex.quote(str(path))} ]; do sleep 0.05; done"

    def open(self):
        self._path.unlink()


class Cluster:
    def __init__(self, commands=OWN_COMMANDS, owner=None, home_name="home"):
        self.commands = commands
        self.owner = owner
        self.name = host_name()
        # Other users must be able to get here, which they cannot under pytest's own folders.
        self.root = Path(tempfile.mkdtemp(prefix="gm-test-", dir="/tmp"))
        self.root.chmod(0o755)
        if owner:
            os.chown(self.root, owner.uid, owner.gid)
        self.work = self.root / "work"
        self.work.mkdir()
        self.work.chmod(0o1777)
        self.home = Home(self.root / home_name)
        self.client = Client(self.home.path, on_notice=lambda _: None)
        self._gates = itertools.count()

    def up(self, slots=2, **options):
        return self._start("--slots", slots, **options)

    def rehearse(self, nodes):
        """Start it with the nodes of this text, in place of the machine's own."""
        (self.root / "nodes").write_text(nodes)
        return self._start("--nodes", self.root / "nodes")

    def _start(self, *arguments, **options):
        self.ok("gridmill", "up", *arguments, **options)
        # Whatever is in the profiles of this machine is slow, and none of the tests' business.
        self.qmgr("set server login_shell = false")
        return self

    def close(self):
        self.client.close()
        self.stop()
        logs = "".join(path.read_text() for path in self.home.state.rglob("*.log"))
        shutil.rmtree(self.root)
        assert "Traceback" not in logs, logs

    def stop(self):
        """Most are idle by now, and `down --kill` would be a third of what they cost."""
        nodes = [folder.name for folder in self.home.nodes.glob("*")]
        for lock in (
            *map(self.home.agent_lock, nodes),
            self.home.server_lock,
            self.home.broker_lock,
        ):
            stop_holder(lock)
        if not wait_until(lambda: self._is_at_rest(nodes), _SETTLING_SECONDS):
            self.ok("gridmill", "down", "--kill")

    def _is_at_rest(self, nodes):
        launchers = map(lock_holder, map(self.home.launcher_lock, nodes))
        return not (any(launchers) or any(self.home.nodes.glob("*/shepherds/*")))

    def popen(self, name, *arguments, user=None, env=None, cwd=None, prefix=(), **options):
        user = user or self.owner
        environment = {"PATH": "/usr/bin:/bin", "GRIDMILL_HOME": str(self.home.path)}
        environment["HOME"] = str(user.home if user else self.work)
        identity = {"user": user.uid, "group": user.gid, "extra_groups": []} if user else {}
        return subprocess.Popen(
            [*prefix, self.commands / name, *map(str, arguments)],
            cwd=cwd or self.work,
            env={
                key: value
                for key, value in (environment | (env or {})).items()
                if value is not None
            },
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | options,
            **identity,
        )

    def run(self, name, *arguments, stdin="", **options):
        with self.popen(name, *arguments, **options) as process:
            try:
                streams = process.communicate(os.fsencode(stdin), timeout=60)
            finally:
                process.kill()  # Or one that hangs would be waited for.
        stdout, stderr = map(os.fsdecode, streams)
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def ok(self, name, *arguments, **options):
        """Return what a command prints, after checking that it succeeds."""
        result = self.run(name, *arguments, **options)
        assert result.returncode == 0, result
        return result.stdout

    def refused(self, name, *arguments, status=None, **options):
        """Return a command's complaint, after checking that it fails and prints nothing else."""
        result = self.run(name, *arguments, **options)
        assert result.returncode == status if status else result.returncode != 0, result
        assert result.stdout == ""
        return result.stderr

    def qsub(self, script="true", *arguments, **options):
        return self.ok("qsub", *arguments, stdin=script, **options).strip()

    def qmgr(self, command, **options):
        return self.ok("qmgr", "-c", command, **options)

    def attributes(self, job, **options):
        """Return what `qstat -f` says of a job."""
        text = self.ok("qstat", "-f", job, **options).replace("\n\t", "")
        return dict(line.strip().split(" = ", 1) for line in text.split("\n")[1:] if line)

    def listed_ids(self):
        """A finished job may leave the listing at any time."""
        return {job.id for job in self.client.jobs()}

    def state(self, job):
        return self.client.job(job).state

    def gate(self):
        return Gate(self.work / f"gate-{next(self._gates)}")

    def wait_until_running(self, job):
        """Return the pid of the job's script, once there is one."""
        eventually(lambda: self.client.job(job).outputs and self.state(job) is State.RUNNING)
        return int(self.attributes(job)["session_id"])

    def wait_until_finished(self, job):
        return self.client.wait(job, timeout=60)

    def output(self, job, stream=0):
        """Return a job's stdout, or with 1 its stderr, once it has finished."""
        return os.fsdecode(
            Path(os.fsdecode(self.wait_until_finished(job).outputs[stream])).read_bytes()
        )

    def read_when_written(self, name):
        """Return the line that a job writes to a file in the work folder."""
        path = self.work / name
        return eventually(lambda: path.exists() and path.read_text().strip())

    def program(self, name, text):
        """Return the path of a shell script that any user can run."""
        path = self.root / name
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    def accounting(self):
        days = sorted(self.home.accounting.iterdir())
        return [line.split(";") for day in days for line in day.read_text().splitlines()]

    def accounted_end(self, job):
        """Return the text of a job's E record, once there is one."""
        ends = eventually(lambda: [row for row in self.accounting() if row[1:3] == ["E", job]])
        return ends[-1][3]

    def pid_of(self, daemon):
        locks = {
            "server": self.home.server_lock,
            "broker": self.home.broker_lock,
            "agent": self.home.agent_lock(self.name),
            "launcher": self.home.launcher_lock(self.name),
        }
        return lock_holder(locks[daemon])

    def kill(self, *daemons):
        pids = [pid for pid in map(self.pid_of, daemons) if pid]
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        wait_until_gone(*pids)

    @contextmanager
    def crashed(self, *daemons):
        self.kill(*daemons)
        yield
        self.ok("gridmill", "up")


def number(job):
    return job.partition(".")[0].partition("[")[0]


def task(array, index):
    return array.replace("[]", f"[{index}]")
