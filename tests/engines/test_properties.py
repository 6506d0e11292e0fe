"""What an engine is asked for, and what comes back from it and from its nodes."""

import pytest

from gridmill.engines import slurm
from gridmill.engines.interface import Consignment
from gridmill.engines.marks import Mark
from gridmill.model.ids import JobKey
from gridmill.model.job import Job, Owner, Spec
from gridmill.model.limits import MIB
from gridmill.model.outcome import Cause
from gridmill.model.partition import Machine, Partition


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ({"nodes": "2:ppn=3:gpus=1"}, "--nodes=2 --ntasks=6 --ntasks-per-node=3 --gres=gpu:1"),
        ({"procs": "4", "pmem": "100mb"}, "--ntasks=4 --cpus-per-task=1 --mem-per-cpu=100M"),
        ({"select": "3:ncpus=2:ngpus=1"}, "--ntasks=3 --cpus-per-task=2 --gpus-per-task=1"),
        ({"select": "1:ncpus=1", "place": "excl"}, "--exclusive"),
    ],
)
def test_resources_and_the_account_become_slurms_options(resources, expected):
    spec = Spec("a", account="lab")
    job = Job(JobKey(1), Owner(1, "ana", 1, "ana"), spec, b"", 10.0, 10.0, tuple(resources.items()))
    machines = {"n1": Machine("n1", 8, 8, 8, 1000 * MIB, 2, frozenset())}
    options = slurm.options_for(
        Consignment("t", [0], (), job, Partition("p", machines, True, None, 1))
    )
    assert {"--account=lab", *expected.split()} <= set(options)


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
    ("notes", "state", "expected"),
    [
        (b"status=137\0\0signal=0", "FAILED", (Cause.EXITED, 137)),
        (b"status=0\0\0signal=9", "FAILED", (Cause.EXITED, -9)),
        (b"status=0\0\0signal=9", "OUT_OF_MEMORY", (Cause.MEMORY, -9)),
    ],
)
def test_status_signal_and_lack_of_memory_are_told_apart(notes, state, expected):
    mark = Mark(b"\0%b\0\0ended=15\0" % notes)
    outcome = mark.outcome(slurm._standing("1", state, ""), "Slurm", 20.0)
    assert (outcome.cause, outcome.returncode) == expected


def test_mark_of_a_run_that_was_handed_over_by_0_3_0_is_read():
    notes = b"hosts=n1|slots=1|started=12.5|begin=|status=3|times=0m0.1s 0m0.2s\n1m2.5s 0m0.5s\n"
    mark = Mark(b"\0%b\0\0ended=15\0" % notes.replace(b"|", b"\0\0"))
    run = mark.run(Job(JobKey(1), Owner(1, 1, "ana", "ana"), Spec("a"), b"", 10.0, 10.0), 20.0)
    assert (run.usage.wall_seconds, run.usage.cpu_seconds) == (2.5, 63)
    assert mark.outcome(None, "Slurm", 20.0).returncode == 3


@pytest.mark.parametrize(
    ("complaint", "status", "state", "expected"),
    [
        (b"", 137, "FAILED", (Cause.EXITED, 137)),
        (b"", 143, "FAILED", (Cause.EXITED, -15)),
        (b"line 9: 7 Killed\n", 137, "FAILED", (Cause.EXITED, -9)),
        (b"line 9: 7 Killed\n", 137, "OUT_OF_MEMORY", (Cause.MEMORY, -9)),
    ],
)
def test_signal_that_ended_a_run_of_0_3_0_is_told(complaint, status, state, expected):
    mark = Mark(b"\0begin=\0\0kilobytes=9\0%b\0status=%d\0\0ended=15\0" % (complaint, status))
    outcome = mark.outcome(slurm._standing("1", state, ""), "Slurm", 20.0)
    assert (outcome.cause, outcome.returncode) == expected
