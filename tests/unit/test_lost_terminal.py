"""An interactive job waits only so long for its terminal, which is too long for real daemons."""

import os
import signal
import socket
from types import SimpleNamespace

import pytest

from gridmill.link import dial, sessions
from gridmill.link.sockets import listen_at
from gridmill.model.outcome import Cause
from gridmill.node.post import Post
from gridmill.node.tasks import switchboard
from gridmill.node.tasks.workplace import Streams


def _streams(_request):
    ours, theirs = zip(*(os.pipe2(os.O_NONBLOCK) for _ in range(3)), strict=True)
    return Streams(*ours), Streams(*theirs)


@pytest.fixture
def job(tmp_path, monkeypatch):
    """A shepherd's post, which starts no process, with a clock that the test moves."""
    for name in ("signal", "set_wakeup_fd"):
        monkeypatch.setattr(signal, name, lambda *_, **__: None)
    clock = SimpleNamespace(ahead=0.0)
    real = switchboard.time.monotonic
    monkeypatch.setattr(
        switchboard, "time", SimpleNamespace(monotonic=lambda: real() + clock.ahead)
    )
    home = SimpleNamespace(files_socket=tmp_path / "files")
    board = switchboard.Switchboard(home, tmp_path)
    start, workplace = SimpleNamespace(role="terminal"), SimpleNamespace(open_streams=_streams)
    board.open(switchboard.Hosted(start, b"", workplace, None))
    with listen_at(home.files_socket, 0o600) as server, listen_at(tmp_path / "own", 0o600) as own:
        post = Post(own, board)
        post.is_suspended = True

        def stop_after(seconds):
            clock.ahead = seconds
            return post.latest_stop()

        yield SimpleNamespace(post=post, server=server, stop_after=stop_after)
    board.close()


def _attach(job) -> socket.socket:
    request, board = sessions.Request(b"name"), job.post.switchboard
    request.tasks = [[]]
    board.answer(b"ticket", is_terminal=True)
    line = job.server.accept()[0]
    line.sendall(dial.frame(sessions.OPEN, request.packed()))
    job.post.wait_for(lambda: board.is_heard, 60)
    return line


def test_a_job_whose_terminal_never_comes_is_ended(job):
    assert job.stop_after(60) is None
    assert job.stop_after(121).cause is Cause.CANCELLED


def test_a_job_is_ended_only_once_its_terminal_has_been_away_for_two_minutes(job):
    with _attach(job):
        assert job.stop_after(1000) is None
    assert job.stop_after(60) is None
    assert job.stop_after(121).detail == "it lost touch with its terminal"
