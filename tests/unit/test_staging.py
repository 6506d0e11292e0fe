"""Staged trees, between a node and a courier that are joined with no server in between."""

import errno
import os
import pwd
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from gridmill.link import durable, files, mounts
from gridmill.link.frames import pack
from gridmill.link.home import Home
from gridmill.link.node import Attend, Destination, Item, RunId
from gridmill.model.details import Output
from gridmill.model.job import Owner
from gridmill.node.transfer import courier, line, sandbox, staging, trees
from gridmill.node.transfer.diversion import divert
from gridmill.node.transfer.line import TransferError
from gridmill.node.transfer.parcel import Parcel

OWNER = Owner(os.getuid(), pwd.getpwuid(os.getuid()).pw_name, os.getgid(), "group")
RUN = RunId(1, 1, 1)
DEEP = 1500


@pytest.fixture(autouse=True)
def _as_oneself(monkeypatch):
    """Ids and the umask are the whole process's."""
    for module in (courier, staging):
        monkeypatch.setattr(module, "acting_as", lambda *_: nullcontext())


@pytest.fixture
def parcel(tmp_path):
    home = Home(tmp_path / "home")
    home.undelivered.mkdir(parents=True)
    return Parcel(home, SimpleNamespace(run=RUN, token="t", owner=OWNER))


def made(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return folder


def names_in(folder):
    return sorted(str(each.relative_to(folder)) for each in folder.rglob("*") if each.is_file())


def chain_of_links(folder):
    for number in range(DEEP):
        (folder / f"link{number}").symlink_to(f"link{number + 1}")
    return folder / "link0"


@contextmanager
def attended(home, kind, path):
    """A courier waits for one visit."""
    order = Attend(
        b"", OWNER, Item(kind, 0), Destination(Output(path=bytes(path)), b"", b""), {}, 0o22, True
    )
    near, far = socket.socketpair()
    for end in (near, far):
        end.sendall(pack(files.Met()))
    ends = [near, far]

    def send(self, message, send=line.Line.send):
        if not isinstance(message, files.Visit | files.Answer):
            send(self, message)

    with (
        patch.object(line, "connect_to", lambda _: ends.pop()),
        patch.object(line.Line, "send", send),
        ThreadPoolExecutor() as pool,
    ):
        attending = pool.submit(courier.attend, home, order)
        yield
        attending.result()


def stage_in(parcel, source, destination, is_stopped=lambda: False):
    with attended(parcel.home, "stagein", source):
        try:
            staging.stage_in(parcel.home, RUN, 0, bytes(destination), is_stopped)
        except (OSError, TransferError) as error:
            return error
    return None


def packed(parcel, source):
    parcel.plan_trees([bytes(source)])
    return staging.stage_out(parcel, OWNER, lambda: False)


def deliver(parcel, destination, kind="stageout"):
    with attended(parcel.home, kind, destination):
        parcel.deliver()


@contextmanager
def syncs(kind="ext4"):
    """Yield the paths that are synced, with None for a whole file system."""
    synced = []

    def fsync(descriptor):
        synced.append(os.readlink(f"/proc/self/fd/{descriptor}"))

    with (
        patch.object(os, "fsync", fsync),
        patch.object(mounts, "mounts", lambda: [mounts.Mount("/", "/", kind, "rw")]),
        patch.object(durable, "_sync_file_system", lambda _: synced.append(None)),
    ):
        yield synced


def test_large_tree_is_synced_once_in_either_direction(parcel, tmp_path):
    source = made(tmp_path / "set", *(f"{n % 3}/{n}" for n in range(100)))
    with syncs() as synced:
        stage_in(parcel, source, tmp_path / "in")
    assert synced == [None]
    packed(parcel, source)
    with syncs() as synced:
        deliver(parcel, tmp_path / "out")
    assert [each for each in synced if "undelivered" not in str(each)] == [None]
    assert names_in(tmp_path / "in") == names_in(tmp_path / "out") == names_in(source)


@pytest.mark.parametrize("kind", ["cifs", "fuse.sshfs"])
def test_large_tree_is_synced_file_by_file_where_only_that_is_heeded(parcel, tmp_path, kind):
    packed(parcel, made(tmp_path / "set", *map(str, range(100))))
    with syncs(kind) as synced:
        deliver(parcel, tmp_path / "out")
    assert {str(tmp_path / f"out/{n}") for n in range(100)} <= set(synced)


def test_delivered_file_has_its_name_on_disk_before_the_node_forgets_it(parcel, tmp_path):
    packed(parcel, made(tmp_path, "result") / "result")
    with syncs() as synced:
        deliver(parcel, tmp_path / "far/copy")
    assert {str(tmp_path / "far/copy"), str(tmp_path / "far")} <= set(synced)


def test_file_system_that_cannot_sync_is_used_and_one_that_fails_to_is_not(tmp_path):
    paths = [bytes(made(tmp_path, "file") / "file"), bytes(tmp_path / "moved")]
    with patch.object(os, "fsync", side_effect=OSError(errno.EINVAL, "unsupported")):
        durable.sync_all(paths)
    failing = patch.object(os, "fsync", side_effect=OSError(errno.EIO, "failing"))
    with failing, pytest.raises(OSError, match="failing"):
        durable.sync_all(paths)


def test_folder_that_was_staged_in_by_half_is_whole_at_the_next_try(parcel, tmp_path):
    source, node = made(tmp_path / "set", "a", "b", "c"), tmp_path / "node"
    answers = iter([False] * 4 + [True])
    assert stage_in(parcel, source, node / "in", answers.__next__)
    stage_in(parcel, source, node / "in")
    assert names_in(node) == ["in/a", "in/b", "in/c"]


def test_jobs_that_stage_in_one_folder_at_once_each_find_it_whole(parcel, tmp_path):
    source, node = made(tmp_path / "set", "a", "b"), tmp_path / "node"

    def overtaken():
        if list(node.glob(".*/a")):
            assert not (node / "in/b").exists()
            made(node / "in", "a")
        return False

    assert stage_in(parcel, source, node / "in", overtaken) is None
    assert names_in(node) == ["in/a", "in/b"]


def test_file_that_is_staged_onto_itself_is_left_alone_and_a_lookalike_is_not(parcel, tmp_path):
    original, other = made(tmp_path, "one", "two") / "one", tmp_path / "two"
    before = original.stat()
    os.utime(other, ns=(before.st_mtime_ns,) * 2)
    for destination in (original, other):
        stage_in(parcel, original, destination)
    assert (original.stat().st_ino, other.read_text()) == (before.st_ino, "one")


def test_link_to_nothing_among_a_patterns_matches_costs_none_of_the_others(parcel, tmp_path):
    scratch = made(tmp_path / "scratch", "a.out", "z.out")
    (scratch / "latest.out").symlink_to("gone")
    assert packed(parcel, scratch / "*.out") == ("", False)
    deliver(parcel, tmp_path / "results")
    assert names_in(tmp_path / "results") == ["a.out", "z.out"]


def test_pattern_with_the_id_of_an_array_task_finds_its_files(parcel, tmp_path):
    scratch = made(tmp_path / "scratch", "7[2].head.a", "7[2].head.b")
    assert packed(parcel, scratch / "7[2].head.*") == ("", False)
    deliver(parcel, tmp_path / "results")
    assert names_in(tmp_path / "results") == names_in(scratch)
    assert len(list(trees.read_tree(bytes(scratch / "*.[ab]")))) == 5


def test_results_that_would_replace_each_other_are_named_and_kept(parcel, tmp_path):
    shortfall = packed(parcel, made(tmp_path / "scratch", "1/out", "2/out") / "*/out")
    assert shortfall == ("cannot stage out out: another match has that name", True)


@pytest.mark.parametrize("kind", ["output", "stageout"])
def test_parcel_that_has_filled_its_nodes_disk_is_delivered(parcel, tmp_path, kind):
    if kind == "output":
        with open(parcel.add_output(0), "w") as file:
            file.write("result")
    else:
        packed(parcel, made(tmp_path, "result") / "result")
    with patch("pathlib.Path.write_bytes", side_effect=OSError(errno.ENOSPC, "no space")):
        deliver(parcel, tmp_path / "copy", kind)
    assert ((tmp_path / "copy").read_text(), parcel.folder.exists()) == ("result", False)


def test_path_of_any_depth_is_an_error_and_no_traceback(parcel, tmp_path):
    file, pattern = made(tmp_path, "file") / "file", tmp_path / ("?/" * DEEP)
    assert "No such file" in str(stage_in(parcel, pattern, tmp_path / "in"))
    assert "No such file" in packed(parcel, pattern).detail
    packed(parcel, file)
    for path in (tmp_path / ("d/" * DEEP), link := chain_of_links(tmp_path)):
        assert "too many folders or links" in str(stage_in(parcel, file, path))
        with pytest.raises(TransferError, match="too many folders or links"):
            deliver(parcel, path)
    start = SimpleNamespace(output_hosts=["far"], run=RUN)
    assert divert(parcel.home, start, parcel, 0, bytes(link)) is None


def test_output_sandbox_names_what_it_leaves_out_whatever_that_is(tmp_path):
    chain_of_links(made(tmp_path / "work", "out", "results/a", "other/b"))
    patterns = (b"?/" * DEEP, b"link0", b"results", b"o*")
    entry, _, remarks, _ = sandbox.harvest(bytes(tmp_path), patterns)
    assert entry.path == b"out"
    assert remarks.shortfall == (
        "link0: it has too many folders or links; results: it is not a plain file"
    )
