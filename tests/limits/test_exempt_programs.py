"""Listed programs do not count against a job's limits, within an allowance."""

import os
import shutil
import subprocess

import pytest

from gridmill import Cause
from gridmill.model.limits import MIB
from gridmill.node.containment.exemption import Exempted, files_of
from gridmill.node.processes import inspect
from harness.contained import hold, with_one_method
from harness.waiting import eventually, is_alive

FOREVER = "sleep 600"


@pytest.fixture
def helper(node, request):
    return node.copy_of("dd", f"helper-{request.node.name}".replace("[", "-").rstrip("]"))


def submit(node, script):
    return node.qsub(script, "-terse", "-S", "/bin/sh", "-cwd", "-l", "h_vmem=50M")


def is_killed(node, program, megabytes=100):
    """Run a job that is well over its limit, unless a program is exempt."""
    gate = node.gate()
    job = submit(node, hold(megabytes, gate.wait_command, program))

    def is_decided():
        found = node.client.job(job)
        return found.cause or found.exempt_memory_bytes >= megabytes * MIB

    eventually(is_decided)
    gate.open()
    record = node.wait_until_finished(job)
    assert record.cause is Cause.MEMORY or record.exit_status == 0
    return record.cause is Cause.MEMORY


def set_with_qconf(node, value):
    editor = node.program("editor", f"sed -i 's|^execd_params .*|execd_params {value}|' $1")
    assert node.run("qconf", "-mconf", env={"EDITOR": str(editor)}).returncode == 0


def test_a_helper_kills_its_job_unless_and_only_while_it_is_listed(node, helper):
    assert is_killed(node, helper)
    set_with_qconf(node, f"EXEMPT_PROGRAMS=/path/one:{helper}")
    assert not is_killed(node, helper)
    set_with_qconf(node, "none")
    assert is_killed(node, helper)


@with_one_method
def test_a_link_is_exempt_but_not_a_copy_a_namesake_or_a_child(node, helper):
    starter, folder = node.copy_of("timeout", "starter"), node.root / "elsewhere"
    folder.mkdir()
    (folder / "soft").symlink_to(helper)
    (folder / "hard").hardlink_to(helper)
    assert node.exempt(folder / "soft", starter) == ""
    assert not is_killed(node, folder / "hard")
    assert is_killed(node, shutil.copy(helper, folder / helper.name))
    assert is_killed(node, shutil.copy(helper, folder / "qrsh"))
    assert is_killed(node, f"{starter} 600 dd")


@with_one_method
def test_a_file_that_others_could_change_is_not_exempt(node, helper):
    assert node.exempt(helper) == ""
    helper.chmod(0o775)
    assert is_killed(node, helper)
    helper.chmod(0o755)
    os.chown(helper, 65534, -1)
    assert "belongs neither to root nor" in node.exempt(helper, "/missing")
    assert is_killed(node, helper)


def test_the_allowance_is_bounded_and_a_host_can_have_its_own(node, helper):
    node.exempt(helper)
    node.exempt(helper, more="EXEMPT_MEMORY=60M", host=node.name)
    assert not is_killed(node, helper, 60)
    assert is_killed(node, helper, 150)


def test_a_change_reaches_the_jobs_that_are_running(node, helper):
    gate = node.gate()
    job = submit(node, f"{gate.wait_command}; {hold(100, FOREVER, helper)}")
    node.wait_until_running(job)
    node.exempt(helper)
    gate.open()
    eventually(lambda: node.client.job(job).exempt_memory_bytes >= 100 * MIB)
    assert node.client.job(job).peak_memory_bytes < 20 * MIB
    node.qmgr("unset server configuration.execd_params")
    assert node.wait_until_finished(job).cause is Cause.MEMORY


def test_an_exempt_programs_last_moments_are_exempt_but_cover_for_nothing_else(tmp_path):
    program = shutil.copy(shutil.which("md5sum"), tmp_path)
    brief, endless, listed = Exempted(), Exempted(), files_of([program])
    with subprocess.Popen([program, "/dev/zero"]) as child:
        try:
            process = inspect(child.pid)
            eventually(lambda: process.own_cpu_seconds() > 0.05)
            for exempted in (brief, endless):
                assert exempted.split([process], listed, 1) == ([], [process])
            seen = brief.cpu_seconds
            eventually(lambda: process.own_cpu_seconds() > seen + 0.1)
        finally:
            child.kill()
    brief.split([], listed, 1.005)
    endless.split([], listed, 1000)
    assert brief.cpu_seconds == pytest.approx(seen + 0.005)
    assert endless.cpu_seconds < 100


def test_a_launchers_name_exempts_no_more_cpu_time_than_starting_takes():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        starting = inspect(child.pid)._replace(name=b"qrsh")
        busy = starting._replace(cpu_seconds=2)
        assert Exempted().split([starting, busy], set(), 2) == ([busy], [starting])


def test_exempt_cpu_time_is_accounted_apart_and_its_process_ends_with_the_job(node):
    busy = node.copy_of("md5sum", "busy")
    node.exempt(busy)
    script = f"{busy} /dev/zero & echo $!; read line < {node.root}/pipe"
    os.mkfifo(node.root / "pipe")
    job = node.qsub(script, "-l", "cput=1")
    eventually(lambda: node.client.job(job).exempt_cpu_seconds > 1.2 or node.client.job(job).cause)
    assert "resources_used.exempt_cput" in node.attributes(job)
    (node.root / "pipe").write_text("\n")
    record = node.wait_until_finished(job)
    assert (record.exit_status, record.cpu_seconds < 1 < record.exempt_cpu_seconds) == (0, True)
    assert not is_alive(int(node.output(job)))
    assert " resources_used.exempt_cput=" in node.accounted_end(job)
