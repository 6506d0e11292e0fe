"""The wrapper by itself, started as Slurm would start it."""

import asyncio
import os
import signal
import stat
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gridmill.engines import bundles, orders, packer
from gridmill.engines.marks import Mark
from gridmill.engines.slurm import Slurm
from gridmill.link.home import Home
from gridmill.link.node import Destination, Layout, Payload, RunId, Start
from gridmill.model.budget import Budget, Rlimit
from gridmill.model.details import Details, Output, Staged
from gridmill.model.ids import JobKey
from gridmill.model.job import Handover, Job, Owner, Spec
from gridmill.model.outcome import Cause
from gridmill.node.identity import Account
from gridmill.server.programs import Programs
from harness.waiting import eventually

JOB = Job(JobKey(1), Owner(1, "ana", 1, "ana"), Spec("a", "far"), b"", 10.0, 10.0)
PIECES = [
    *(bytes([byte]) for byte in b"0a -'\"`\\\n\t!*?[]{};%@&<>|#+\x01\x7f\xff"),
    *(b"\xc3\xa9", b"0E0", b"host", b"<&0", b"--", b"@{[exit]}", b"$1", b"$$", b"%1$s", b"%n"),
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map(b"".join)
NAMES = TEXTS.filter(bool)
PERLS_OWN = {b"PERL5OPT": b"-Mnone", b"PERL_UNICODE": b"SDA", b"PERLIO": b":crlf", b"LC_ALL": b"no"}


class Wrapped:
    """One run, whose owner's home is `home`."""

    def __init__(
        self, home, script="", *, outputs=(b"out", b"err"), stage_in=(), stage_out=(), **fields
    ):
        """The `fields` are those of a `Payload`, `Layout` or `Start`."""

        def pick(struct):
            return {name: fields[name] for name in struct.__struct_fields__ if name in fields}

        self.home, self.bundle, self.temporary = home, home / ".bundle", home / ".tmp"
        self.environment = {
            "PATH": os.defpath,
            "TMPDIR": self.temporary,
            "SLURMD_NODENAME": "n1",
            "SLURM_JOB_NUM_NODES": "1",
            "SLURM_TASKS_PER_NODE": "1",
        }
        payload = Payload(b"#!/bin/bash\n" + os.fsencode(script), {}, (), b"", b"", 0o022)
        payload = replace(payload, **pick(Payload))
        destinations = tuple(Destination(Output(path=each), b"default", b"") for each in outputs)
        layout = Layout({}, destinations, b"PBS_NODEFILE", b"n1\n", "=> ", **pick(Layout))
        terms = {"login_shell": False, "append": False, "walltime_seconds": None}
        terms |= {"grace_seconds": 0, "overtime_seconds": 0} | pick(Start)
        start = Start(RunId(1, 0, 1), JOB.owner, layout, **terms)
        staging = {
            name: tuple(Staged(here, Output(path=there)) for here, there in ends)
            for name, ends in (("stage_in", stage_in), ("stage_out", stage_out))
        }
        account = Account(1, 1, (), b"ana", bytes(home), b"/bin/sh")
        setting = orders.Setting(
            bytes(self.bundle), 0, payload, Details(**staging), account, Home(home)
        )
        self.temporary.mkdir()
        self.bundle.mkdir()
        for name, content in {
            "wrapper": Slurm.prelude + packer._WRAPPER,
            "seldom": Slurm.seldom + packer._SELDOM,
            "0": orders.orders_for(orders.as_running(JOB), 0, start, setting),
            "0.script": payload.script,
            "0.shared": orders.shared_variables(setting),
        }.items():
            (self.bundle / name).write_bytes(content)

    def start(self):
        self.process = subprocess.Popen(
            ["/usr/bin/perl", self.bundle / "wrapper", self.bundle, "/no/scontrol"],
            stdin=subprocess.DEVNULL,
            env=self.environment,
            cwd="/",
            start_new_session=True,
        )
        return self

    def signal(self, *numbers):
        for number in numbers:
            os.killpg(self.process.pid, number)

    def finish(self):
        try:
            self.process.wait(30)
        finally:
            with suppress(ProcessLookupError):
                self.signal(signal.SIGKILL)
        return self.mark.outcome(None, "Slurm", time.time())

    def run(self):
        return self.start().finish()

    @property
    def mark(self):
        return Mark(self.read(".bundle/0.mark"))

    def read(self, name="out"):
        path = self.home / os.fsdecode(name)
        return path.read_bytes() if path.exists() else b""


@settings(max_examples=60)
@given(st.lists(TEXTS, max_size=4), st.dictionaries(NAMES, TEXTS, max_size=4), NAMES, NAMES)
@example([b"0", b""], {b"0": b"0", b"empty": b"", **PERLS_OWN}, b"0", b"0")
@example([b"", b"-n"], {b"-u": b"a=b\n"}, b"-", b"\n")
def test_any_text_reaches_the_job_as_it_is(arguments, variables, folder_name, name):
    with tempfile.TemporaryDirectory() as root:
        home = Path(root) / os.fsdecode(folder_name)
        (home / "in").mkdir(parents=True)
        (home / "in" / os.fsdecode(name)).write_bytes(b"staged")
        script = (
            "exec 2>&-; cat /proc/$$/environ >environ; cat /proc/$$/cmdline >cmdline\n"
            'cat; cat "$TMPDIR"/*; echo -n "$PWD"'
        )
        run = Wrapped(
            home,
            script,
            outputs=(b"new/" + name, b"err"),
            arguments=tuple(arguments),
            environment=variables,
            stdin=b"in/" + name,
            stage_in=[(b"$TMPDIR/" + name, b"in/" + name)],
            stage_out=[(b"$TMPDIR/" + name, b"back/" + name)],
        )
        outcome = run.run()
        assert (outcome.exit_status, outcome.detail) == (0, "")
        assert run.read("cmdline").split(b"\0")[2:-1] == arguments
        assert {b"%b=%b" % each for each in variables.items()} <= set(
            run.read("environ").split(b"\0")
        )
        assert run.read(b"new/" + name) == b"stagedstaged" + bytes(home)
        assert run.read(b"back/" + name) == b"staged"
        assert not any(run.temporary.iterdir())


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"start_folder": b"/no/where"}, "cannot enter /no/where: No such file or directory"),
        ({"stdin": b"/no/input"}, "cannot read /no/input: No such file or directory"),
        (
            {"outputs": (b"/proc/no/out", b"err")},
            "cannot write /proc/no/out: No such file or directory",
        ),
    ],
)
def test_run_that_cannot_start_gives_the_reason(tmp_path, fields, said):
    run = Wrapped(tmp_path, "touch ran", **fields)
    assert run.run().detail == said
    assert run.read("err") == f"=> {said}\n".encode()
    assert not (tmp_path / "ran").exists()


def test_run_does_not_start_without_what_its_node_should_have(tmp_path_factory):
    limited = Budget(rlimits=(Rlimit("CORE", 0, 0),))
    for lack, fields, said in (
        ({"TMPDIR": "/no"}, {}, "cannot create /no/gridmill-"),
        ({"PATH": "/no"}, {"budget": limited}, "cannot run prlimit: No such file"),
        (
            {"SLURM_JOB_NUM_NODES": "2", "SLURM_TASKS_PER_NODE": "1(x2)"},
            {},
            "cannot list its nodes: /no/scontrol is missing",
        ),
    ):
        run = Wrapped(tmp_path_factory.mktemp("home"), **fields)
        run.environment |= lack
        outcome = run.run()
        assert (outcome.cause, outcome.detail[: len(said)]) == (Cause.LAUNCH_FAILED, said)


def test_hard_limit_holds_even_below_the_soft_one(tmp_path):
    budget = Budget(rlimits=(Rlimit("FSIZE", 2**20, 2**13),))
    run = Wrapped(tmp_path, "ulimit -Sf; ulimit -Hf", budget=budget)
    run.run()
    assert run.read() == b"8\n8\n"


def test_output_goes_into_a_folder_or_to_a_device(tmp_path):
    (tmp_path / "logs").mkdir()
    run = Wrapped(tmp_path, "echo a; echo b >&2", outputs=(b"logs", b"/dev/null"))
    assert run.run().succeeded
    assert run.mark.run(JOB, time.time()).outputs == (
        bytes(tmp_path / "logs/default"),
        b"/dev/null",
    )
    assert run.read("logs/default") == b"a\n"


def test_fifo_that_nobody_reads_is_an_error(tmp_path):
    os.mkfifo(tmp_path / "out")
    outcome = Wrapped(tmp_path).run()
    assert outcome.cause is Cause.NO_OUTPUT
    assert outcome.detail.endswith("out: No such device or address")


def test_job_waits_for_a_full_fifo_and_is_still_ended_on_time(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with open(os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK), "rb"):
        outcome = Wrapped(tmp_path, "exec yes", outputs=(b"fifo",), walltime_seconds=1).run()
    assert outcome.cause is Cause.WALLTIME


@pytest.mark.parametrize(
    ("script", "outputs", "left"),
    [
        ("true", (b"out", b"err"), {"out"}),
        ("false", (b"out", b"err"), {"out", "err"}),
        ("true", (b"out", b"out"), {"out"}),
        ("rm err; echo result >err", (b"out", b"err"), {"out", "err"}),
    ],
)
def test_only_the_stream_itself_is_removed_after_a_success(tmp_path, script, outputs, left):
    Wrapped(tmp_path, script, outputs=outputs, transient=(1,)).run()
    assert {path.name for path in tmp_path.glob("[a-z]*")} == left


def test_scratch_folder_is_removed_whatever_the_job_has_left(tmp_path):
    run = Wrapped(tmp_path, "mkdir -p $TMPDIR/a/b; chmod 0 $TMPDIR/a")
    assert run.run().succeeded
    assert not any(run.temporary.iterdir())


def test_patterns_and_folders_are_staged_as_on_the_sites_own_nodes(tmp_path):
    for name in ("data/a", "data/b", "again/data/a", "5[1].x"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    run = Wrapped(
        tmp_path,
        stage_in=[(b"data/", b"data/*"), (b"data", b"dat?"), (b"again/data", b"data/")],
        stage_out=[(b"5[1].*", b"tasks/"), (b"$PBS_NODEFILE", b"nodes"), (b"data", b"copy")],
    )
    assert run.run().detail == ""
    found = {
        str(p.relative_to(tmp_path)): p.read_text()
        for p in tmp_path.glob("[act]*/**/*")
        if p.is_file()
    }
    assert found == {
        **{
            f"{folder}/{name}": f"data/{name}" for folder in ("again/data", "copy") for name in "ab"
        },
        "tasks/5[1].x": "5[1].x",
    }
    assert run.read("nodes") == b"n1\n"


def test_staging_out_to_a_device_leaves_it_as_it_is(tmp_path, root):
    os.mknod(tmp_path / "null", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
    assert Wrapped(tmp_path, "echo >a", stage_out=[(b"a", b"null")]).run().detail == ""
    assert (tmp_path / "null").stat().st_mode == stat.S_IFCHR | 0o600


def test_matches_that_cannot_be_staged_out_are_kept_and_every_trouble_is_told(tmp_path):
    staged = [(b"$TMPDIR/*.dat", b"/proc/no/"), (b"none", b"back")]
    run = Wrapped(tmp_path, "echo kept >$TMPDIR/a.dat", stage_out=staged, transient=(1,))
    outcome = run.run()
    (scratch,) = run.temporary.iterdir()
    assert (outcome.exit_status, (scratch / "a.dat").read_text()) == (0, "kept\n")
    assert outcome.detail == (
        f"cannot stage out {scratch}/*.dat: No such file or directory; "
        f"cannot stage out {tmp_path}/none: No such file or directory; "
        f"{scratch} has been left on its node"
    )
    assert run.read("err") == f"=> {outcome.detail}\n".encode()


def test_run_that_is_cancelled_while_it_is_made_ready_does_not_start(tmp_path):
    run = Wrapped(tmp_path, "touch ran", grace_seconds=100)
    shared = run.read(".bundle/0.shared")
    (run.bundle / "0.shared").unlink()
    os.mkfifo(run.bundle / "0.shared")
    run.start()
    with (run.bundle / "0.shared").open("wb") as slow_file:
        run.signal(signal.SIGCONT, signal.SIGTERM)
        slow_file.write(shared)
    assert run.finish().returncode == -signal.SIGTERM
    assert not (tmp_path / "ran").exists()


def test_any_signal_is_the_jobs_own_affair_until_it_is_cancelled(tmp_path):
    numbers = (signal.SIGTERM, signal.SIGSYS, signal.SIGRTMIN, signal.SIGALRM)
    traps = "".join(f"trap 'echo {each}' {each}; " for each in map(int, numbers))
    run = Wrapped(
        tmp_path, f"ulimit -c 0; {traps} while :; do sleep 0.1; echo >>ticks; done"
    ).start()
    eventually(lambda: b"kilobytes" in run.read(".bundle/0.mark"))
    run.signal(*numbers)
    ticks = len(run.read("ticks"))
    eventually(lambda: len(run.read("ticks")) > ticks + 15, 20)
    assert sorted(map(int, run.read().split())) == sorted(numbers)
    run.signal(signal.SIGCONT, signal.SIGTERM)
    assert run.finish().returncode == -signal.SIGKILL


def test_node_that_does_not_see_the_bundle_fails_the_run(tmp_path):
    wrapper = Slurm.prelude + packer._WRAPPER
    command = ["/usr/bin/perl", "-", tmp_path / "unseen"]
    assert subprocess.run(command, input=wrapper, capture_output=True, check=False).returncode


@pytest.fixture
def small_disk(namespaces, tmp_path):
    mount = 'mount -t tmpfs -o size=1m none "$0" && echo && cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-m", "sh", "-c", mount, tmp_path], **pipes) as holder:
        holder.stdout.readline()
        yield Path(f"/proc/{holder.pid}/root{tmp_path}")


def test_full_disk_neither_starts_a_run_nor_keeps_it_from_being_taken_back(small_disk):
    run = Wrapped(small_disk, "touch ran")
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(2**21))
    assert run.start().process.wait() == 0
    handover = Handover(("slurm", ""), bytes(run.bundle), 0)
    job = replace(JOB, owner=Owner(0, "root", 0, "root"), handover=handover)
    (mark,) = asyncio.run(bundles.read_marks(Programs(), [bundles.Visit(job, withdraw=True)]))
    assert mark.outcome(None, "Slurm", 20.0).cause is Cause.NOT_STARTED
    (small_disk / "filler").unlink()
    assert run.start().process.wait() == 0
    assert not (small_disk / "ran").exists()
