"""The tests of limits once more, on a kernel whose memory controller is that of cgroup v2."""

import re
import shutil

import pytest

from harness.machine import KERNEL, QEMU, TESTS, run_pytest


@pytest.mark.timeout(1000)
@pytest.mark.skipif(not (KERNEL.exists() and shutil.which(QEMU)), reason="needs qemu and a kernel")
def test_limits_hold_under_cgroup_v2(tmp_path):
    folder = TESTS / "limits"
    chosen = "cgroups and not polling and not hundred"  # So many Pythons would take minutes.
    console = run_pytest(tmp_path, f"--confcutdir={folder}", folder, "-k", chosen, seconds=900)
    assert re.search(r"\d+ passed, \d+ deselected in .*\s+exit status 0", console), console
