"""Users' text on its way to an engine's node, and what comes back from there."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridmill.engines import scripts, slurm
from gridmill.engines.marks import Mark
from gridmill.model.limits import MIB
from gridmill.model.outcome import Cause

TEXTS = st.lists(st.sampled_from([bytes([byte]) for byte in b"a '\"$`\\\n!*{};\x01\x7f\xff"]))


@settings(max_examples=20)
@given(st.lists(TEXTS.map(b"".join), min_size=1))
def test_any_text_reaches_the_node_as_it_is(texts):
    line = scripts._line(b"printf", rb"%s\0", *texts, scripts.HOST.encode() + texts[0])
    printed = subprocess.check_output(["bash", "-s"], input=b"host=n1\n" + line)
    assert printed.split(b"\0")[:-1] == [*texts, b"n1" + texts[0]]


def test_only_a_run_that_was_withdrawn_goes_anew():
    outcomes = [
        Mark(data).outcome(None, "Slurm", 20.0) for data in (b"withdrawn=", b"", b"unread=")
    ]
    assert [each and each.cause for each in outcomes] == [Cause.NOT_STARTED, Cause.UNKNOWN, None]


def test_partitions_are_read_with_their_gpus_limits_and_nodes_out_of_service():
    partitions = slurm.parse_partitions(
        "\nmain*|up|2-00:00:00|a|3/5/0/8|2000|gpu:a100:2(S:0-1),gpu:v100:1,mps:100|x,y"
        "\nmain*|up|2-00:00:00|b|0/0/8/8|1|(null)|(null)"
        "\nold|down|30:00|b|0/0/8/8|1|gpu:4|(null)",
        1001,
    )
    a, b = partitions[""].machines.values()
    assert (a.gpus, a.memory_bytes, a.free_slots, a.properties) == (3, 2000 * MIB, 5, {"x", "y"})
    assert (b.slots, b.slots_in_service, b.memory_bytes, b.properties) == (8, 0, 0, set())
    assert [each.max_walltime_seconds for each in partitions.values()] == [172_800] * 2 + [1800]
    assert (partitions["old"].is_up, partitions["old"].machines["b"].gpus) == (False, 4)


@pytest.mark.parametrize(
    ("complaint", "state", "expected"),
    [
        (b"", "FAILED", (Cause.EXITED, 137)),
        (b"line 9: 7 Killed\n", "FAILED", (Cause.EXITED, -9)),
        (b"line 9: 7 Killed\n", "OUT_OF_MEMORY", (Cause.MEMORY, -9)),
    ],
)
def test_status_signal_and_lack_of_memory_are_told_apart(complaint, state, expected):
    mark = Mark(b"\0begin=\0\0kilobytes=9\0%b\0status=137\0\0ended=15\0" % complaint)
    outcome = mark.outcome(slurm._standing("1", state, ""), "Slurm", 20.0)
    assert (outcome.cause, outcome.returncode) == expected
