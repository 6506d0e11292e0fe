import pytest

from harness.clients import TOOLS


@pytest.mark.timeout(400)
@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: f"{tool.driver}-{tool.variant}")
def test_tool_runs_its_work_with_its_defaults_and_leaves_no_job_behind(workstation, tool):
    if tool.setting:
        workstation.qmgr(f"set server dialect = {tool.setting}")

    workstation.drive(tool.driver, tool.variant)

    jobs = workstation.client.jobs()
    assert jobs
    workstation.client.wait_all([job.id for job in jobs], timeout=30)
