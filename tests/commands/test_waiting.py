"""What keeps a job waiting, through the commands: dependencies of each kind, and running limits."""

import pytest

from gridmill import Cause, State


@pytest.mark.parametrize(
    ("kind", "status", "cause"),
    [
        ("", 1, Cause.EXITED),
        ("any", 1, Cause.EXITED),
        ("ok", 0, Cause.EXITED),
        ("ok", 1, Cause.DEPENDENCY),
        ("notok", 1, Cause.EXITED),
        ("notok", 0, Cause.DEPENDENCY),
    ],
)
def test_after_and_before_release_a_job_or_end_it(shared, kind, status, cause):
    by_before = shared.qsub("true", "-W", "depend=on:1")
    first = shared.qsub(f"exit {status}", "-h", "-W", f"depend=before{kind}:{by_before}")
    by_after = shared.qsub("true", "-W", f"depend=after{kind}:{first}")
    assert [shared.state(job) for job in (by_before, by_after)] == [State.HELD] * 2
    shared.ok("qrls", first)
    assert [shared.wait_until_finished(job).cause for job in (by_before, by_after)] == [cause] * 2


def test_jobs_in_step_start_together_once_all_have_joined(shared):
    leader = shared.qsub("true", "-W", "depend=synccount:1")
    assert shared.state(leader) is State.HELD
    member = shared.qsub("true", "-W", f"depend=syncwith:{leader}")
    one, other = map(shared.wait_until_finished, (leader, member))
    assert (one.exit_status, other.exit_status, one.started_at) == (0, 0, other.started_at)


@pytest.mark.parametrize("limit", ["max_running", "max_user_run", "max_group_run"])
def test_a_running_limit_keeps_a_job_from_a_free_slot_until_it_is_raised(shared, limit):
    shared.qmgr(f"set queue batch {limit} = 1")
    gate = shared.gate()
    shared.wait_until_running(shared.qsub(gate.wait_command))
    second = shared.qsub("true")
    assert f"at the limit queue batch {limit} = 1" in shared.ok("gridmill", "why", second)
    shared.qmgr(f"set queue batch {limit} = 2")
    assert shared.wait_until_finished(second).exit_status == 0
    gate.open()
