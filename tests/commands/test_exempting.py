"""Setting `EXEMPT_PROGRAMS`, and limits for users other than root."""

import os
import shutil
import signal

from harness.contained import hold
from harness.waiting import eventually

SET = "set server configuration.execd_params = "


def test_what_would_exempt_any_code_or_means_nothing_is_refused(shared):
    (shared.root / "link").symlink_to("/bin/sh")
    (shared.root / "qrsh").symlink_to("/bin/sh")
    for value, reason in {
        "EXEMPT_PROGRAMS=/bin/cat:/elsewhere/python3.12": "a shell or an interpreter",
        f"EXEMPT_PROGRAMS={shared.root}/link": "a shell or an interpreter",
        f"EXEMPT_PROGRAMS={shared.root}/qrsh": "a shell or an interpreter",
        f"EXEMPT_PROGRAMS={shared.program('wrapper', 'true')}": "is a script",
        "EXEMPT_PROGRAMS=ssh": "not an absolute path",
        "EXEMPT_PROGRAMS=" + "/a:" * 65: "limit of 64",
        "EXEMPT_MEMORY=4": "did you mean 4gb",
        "H_DESCRIPTORS=many": "H_DESCRIPTORS",
    }.items():
        assert reason in shared.refused("qmgr", "-c", f"{SET}'{value}'")
    (shared.work / "global").write_text("execd_params EXEMPT_PROGRAMS=/usr/bin/perl\n")
    assert "any code" in shared.refused("qconf", "-Mconf", "global")
    assert "execd_params" not in shared.qmgr("print server")


def test_the_command_returns_only_when_the_node_has_the_change(cluster):
    agent = cluster.pid_of("agent")
    os.kill(agent, signal.SIGSTOP)
    with cluster.popen("qmgr", "-c", f"{SET}'EXEMPT_PROGRAMS=/missing'") as command:
        try:
            eventually(lambda: "EXEMPT_PROGRAMS" in cluster.qmgr("print server"))
            assert command.poll() is None
        finally:
            os.kill(agent, signal.SIGCONT)
        said = command.communicate()[1].decode()
    assert said == f"qmgr: {cluster.name}: /missing is not exempt: No such file or directory\n"


def test_a_limited_job_has_nothing_of_roots(site, users):
    script = "grep -E '^(Uid|Gid|CapPrm|CapEff)' /proc/$$/status; ls /proc/$$/fd; true"
    job = site.qsub(script, "-l", "mem=100mb,file=1mb", user=users.ana)
    uid, gid = str(users.ana.uid), str(users.ana.gid)
    none = "0" * 16
    expected = ["Uid:", *[uid] * 4, "Gid:", *[gid] * 4, "CapPrm:", none, "CapEff:", none]
    assert site.output(job).split() == [*expected, "0", "1", "2", "255"]


def test_a_users_own_installation_polls_and_exempts_that_users_programs(users, new_cluster):
    own = new_cluster(commands=users.commands, owner=users.ana).up()
    helper, gate = shutil.copy(shutil.which("dd"), own.root / "helper"), own.gate()
    os.chown(helper, users.ana.uid, -1)
    own.qmgr(f"{SET}'EXEMPT_PROGRAMS={helper}'")
    exempt, other = (
        own.qsub(hold(80, gate.wait_command, p), "-l", "mem=40mb") for p in (helper, "dd")
    )
    assert eventually(lambda: own.attributes(other).get("exit_status")) == "-10"
    held = "resources_used.exempt_mem"
    eventually(lambda: int(own.attributes(exempt).get(held, "0kb")[:-2]) > 80 * 1024)
    gate.open()
    assert eventually(lambda: own.attributes(exempt).get("exit_status")) == "0"
    assert "limits by polling" in own.ok("gridmill", "status")


def test_programs_are_exempt_where_root_may_not_trace_as_in_a_container(users, new_cluster):
    site = new_cluster(commands=users.commands).up(prefix=["setpriv", "--bounding-set=-sys_ptrace"])
    site.qmgr(f"{SET}'EXEMPT_PROGRAMS={shutil.which('dd')}'")
    job = site.qsub(hold(80, "sleep 600"), "-l", "mem=40mb", user=users.ana)
    eventually(lambda: site.client.job(job).exempt_memory_bytes > 80 << 20)
