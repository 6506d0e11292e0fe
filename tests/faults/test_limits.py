import random
import socket
from contextlib import ExitStack, closing

import pytest

from gridmill import Fault, RefusedError
from gridmill.link import dial
from gridmill.model import limits
from harness.waiting import eventually


def connect(cluster):
    return closing(dial.Connection(bytes(cluster.home.path)))


def command(*words):
    return dial.PROTOCOL + b"\0".join(
        [dial.request_id(), words[0], b"/", b"18", b"0", b"", b"", *words[1:]]
    )


def test_the_longest_script_runs_and_one_byte_more_is_refused(shared):
    script = "echo whole\n".rjust(limits.SCRIPT_BYTES, "\n")
    assert shared.output(shared.qsub(script)) == "whole\n"
    assert "4,194,304 bytes of script" in shared.refused("qsub", stdin=script + "\n")
    assert "bytes of script" in shared.refused("qsub", "/dev/zero")


def test_a_large_environment_arrives_and_a_larger_one_is_refused(shared):
    def variables(count):
        return {f"V{index}": "x" * 100_000 for index in range(count)}

    assert shared.output(shared.qsub("echo ${#V9}", "-V", env=variables(10))) == "100000\n"
    assert "1,048,576 bytes of environment" in shared.refused("qsub", "-V", env=variables(11))


def test_the_largest_array_is_taken_and_deleted_as_a_range(shared):
    array = shared.qsub("true", "-h", "-t", f"1-{limits.ARRAY_TASKS}")
    assert "tasks in one range" in shared.refused("qrls", "-t", f"1-{limits.ARRAY_TASKS}", array)
    shared.ok("qdel", array)
    assert shared.client.job(array.replace("[]", "[999999]")).exit_status == 271
    assert "1,000,000 tasks" in shared.refused("qsub", "-t", f"0-{limits.ARRAY_TASKS}", status=235)


def test_an_oversized_request_is_refused_from_its_header(shared):
    with connect(shared) as connection:
        connection.socket.sendall((limits.REQUEST_BYTES + 2).to_bytes(4) + dial.CALL)
        kind, message = connection.receive()
    assert (kind, b"bytes in one request" in message) == (dial.REFUSAL, True)
    with pytest.raises(RefusedError) as caught:
        shared.client.submit_many(["x" * limits.MIB] * 64)
    assert caught.value.fault is Fault.OVER_LIMIT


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


def test_noise_on_the_socket_is_refused_and_harms_nothing(shared):
    chance = random.Random(2)
    for _ in range(200):
        with connect(shared) as connection:
            body = dial.PROTOCOL * chance.randint(0, 1) + chance.randbytes(chance.randrange(40))
            connection.send(chance.choice([dial.COMMAND, dial.CALL, b"?"]), body)
            connection.socket.shutdown(socket.SHUT_WR)
            kind, message = connection.receive()
            assert (kind, message.split()[0]) == (dial.REFUSAL, b"usage")
    assert shared.output(shared.qsub("echo served")) == "served\n"
