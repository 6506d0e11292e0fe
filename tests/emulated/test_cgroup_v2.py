"""Those tests of limits that lean on the kernel, once more under cgroup v2."""

import re

import pytest

from harness.machine import KERNEL, QEMU, TESTS, run_pytest

# An emulator is slow, so each of these is here for something of version 2 that no other reaches.
CHOSEN = {
    "test_budgets.py": [
        "status_says_how_limits_are_kept",
        "a_job_over_its_memory_is_killed_and_told_the_limit_and_its_peak",
        "neither_address_space_nor_page_cache_nor_a_shared_page_counts_twice",
        "usage_at_the_end_has_a_brief_peak_and_nothing_of_earlier_jobs",
        "when_a_node_runs_short_the_job_over_its_reservation_goes_first",
        "the_next_start_removes_the_cgroups_that_a_crash_has_left",
        "jobs_get_cores_of_their_own_even_from_nodes_that_share_a_machine",
    ],
    "test_exempt_programs.py": ["a_change_reaches_the_jobs_that_are_running"],
}


@pytest.mark.timeout(1000)
@pytest.mark.needs(KERNEL, QEMU)
def test_limits_hold_under_cgroup_v2(tmp_path):
    folder = TESTS / "limits"
    chosen = [f"{folder / file}::test_{name}[cgroups]" for file in CHOSEN for name in CHOSEN[file]]
    console = run_pytest(tmp_path, f"--confcutdir={folder}", *chosen, seconds=900)
    assert re.search(rf"\b{len(chosen)} passed in .*\s+exit status 0", console), console
