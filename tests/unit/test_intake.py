"""The pace at which the launcher forks shepherds, with no process and no clock."""

from math import inf

from hypothesis import given
from hypothesis import strategies as st

from gridmill.link.node import RunId
from gridmill.node.intake import LONGEST_YOUTH_SECONDS, YOUNG_RUNS_PER_CPU, Intake


def play(lengths, cpus):
    """Return when each of some runs that are reported only at their ends starts, and the forks."""
    intake, now, forks = Intake(cpus), 0.0, 0
    starts, ends = [], {}
    for task in range(len(lengths)):
        intake.waiting[RunId(1, task, 1)] = RunId(1, task, 1)
    while intake.waiting:
        for run in intake.admit(now, idle_shepherds=forks - len(ends)):
            assert run.task == len(starts)
            starts.append(now)
            ends[run] = now + lengths[run.task]
        forks = max(forks, len(ends))
        assert intake.next_fork > now
        now = min(intake.next_fork, *ends.values())
        for run in [run for run, end in ends.items() if end <= now]:
            intake.on_reported(run)
            del ends[run]
    return starts, forks


def test_short_runs_share_a_few_shepherds():
    assert play([0.002] * 500, cpus=2)[1] == 2 * YOUNG_RUNS_PER_CPU


@given(st.lists(st.sampled_from([0.001, 0.05, 0.3, inf]), max_size=60), st.integers(1, 4))
def test_runs_start_in_order_and_none_waits_long_for_those_that_hang(lengths, cpus):
    starts, _ = play(lengths, cpus)
    assert len(starts) == len(lengths)
    for position, start in enumerate(starts):
        assert start <= position // (cpus * YOUNG_RUNS_PER_CPU) * LONGEST_YOUTH_SECONDS + 1e-9
