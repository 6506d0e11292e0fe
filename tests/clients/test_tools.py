import pytest

from harness.clients import TOOLS


@pytest.mark.timeout(330)
@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: f"{tool.driver}-{tool.variant}")
def test_tool_runs_its_work_unpatched_and_leaves_no_job_behind(workstation, tool):
    workstation.drive(tool.driver, tool.variant, tool.setting)

    jobs = workstation.client.jobs()
    assert jobs
    workstation.client.wait_all([job.id for job in jobs], timeout=30)
