"""No client, however greedy or stuck, harms the server or another user."""

from contextlib import ExitStack, closing

import pytest

from gridmill import RefusedError
from gridmill.link import dial
from gridmill.model import limits
from harness.waiting import eventually


def connect(cluster):
    return closing(dial.Connection(bytes(cluster.home.path)))


def command(*words):
    return dial.PROTOCOL + b"\0".join(
        [dial.request_id(), words[0], b"/", b"18", b"0", b"", b"", *words[1:]]
    )


def test_an_endless_script_is_refused(shared):
    assert "bytes of script" in shared.refused("qsub", "/dev/zero")


def test_what_cannot_travel_is_refused_by_the_client(shared):
    assert "not UTF-8 text" in shared.refused("gridmill", "why", "caf\udce9")
    assert "not UTF-8 text" in shared.refused("glite-wms-job-status", "caf\udce9")
    with pytest.raises(RefusedError, match="64 bits"):
        shared.client.search(offset=2**64)


def test_the_largest_array_is_deleted_as_a_range(shared):
    array = shared.qsub("true", "-h", "-t", f"1-{limits.ARRAY_TASKS}")
    shared.ok("qdel", array)
    assert shared.client.job(array.replace("[]", "[999999]")).exit_status == 271


def test_an_oversized_request_is_refused_from_its_header(shared):
    with connect(shared) as connection:
        connection.socket.sendall((limits.REQUEST_BYTES + 2).to_bytes(4) + dial.CALL)
        kind, message = connection.receive()
    assert (kind, b"bytes in one request" in message) == (dial.REFUSAL, True)


def test_one_users_connections_are_limited_and_do_not_count_against_another(site, users):
    site.client.close()
    with ExitStack() as stack:
        for _ in range(limits.CONNECTIONS_PER_USER):
            stack.enter_context(connect(site))
        assert "512 connections for one user" in site.refused("qstat")
        assert site.ok("qstat", user=users.ana) == ""
    eventually(lambda: site.run("qstat").returncode == 0)


def test_stuck_clients_hold_up_no_one(shared):
    shared.qsub("true", "-h", "-t", "1-200000")
    with connect(shared) as halfway, connect(shared) as mute, connect(shared) as deaf:
        halfway.socket.sendall(dial.frame(dial.COMMAND, command(b"qstat"))[:-3])
        mute.send(dial.COMMAND, command(b"qsub"))
        assert mute.receive()[0] == dial.ASK_ENVIRONMENT
        deaf.send(dial.COMMAND, command(b"qstat", b"-f", b"-t"))
        assert deaf.receive()[0] == dial.ROWS
        assert shared.output(shared.qsub("echo served")) == "served\n"
