"""Roles, queue and node control, the submit filter, and Maui's views."""

import json
import re
import time

import pytest

from gridmill import RefusedError, State
from harness.cluster import number
from harness.waiting import eventually


def test_operators_run_the_site_and_managers_configure_it(site, users):
    manager, operator, plain = users.ana, users.ben, users.cyd
    site.qmgr(f"set server managers = {manager.name}@*, operators = {operator.name}@{site.name}")
    site.qmgr(f"set server operators += {plain.name}@elsewhere")
    job = site.qsub("true", "-h")
    who_may = {
        (manager, operator): [
            ["qstop", "batch"],
            ["qmgr", "-c", "set queue batch started = true"],
            ["pbsnodes", "-o", "-N", "fan", site.name],
            ["qhold", "-h", "o", job],
            ["qalter", "-p", "3", job],
            ["setres", "-d", "60", "ALL"],
            ["tracejob", job],
        ],
        (manager,): [["qmgr", "-c", "set queue batch max_running = 7"], ["qhold", "-h", "s", job]],
        (): [
            ["qmgr", "-c", "set server submit_filter = /bin/sh"],
            ["qalter", "-S", "/tmp/mine", job],
        ],
    }
    for allowed, commands in who_may.items():
        for command in commands:
            statuses = {
                user: site.run(*command, user=user).returncode
                for user in (plain, operator, manager)
            }
            assert statuses == {user: 0 if user in allowed else 159 for user in statuses}, command
    assert "max_running = 7" in site.qmgr("list queue batch", user=plain)


def test_the_servers_user_list_keeps_others_out_altogether(site, users):
    site.qmgr(f"set server acl_users = {users.ana.name}, acl_user_enable = true")
    assert site.qsub(user=users.ana)
    assert "does not admit you" in site.refused("qstat", user=users.ben)


def test_a_group_list_goes_by_the_jobs_group_unless_it_is_sloppy(site, users):
    site.qmgr(f"set queue batch acl_groups = {users.lab}, acl_group_enable = true")
    site.refused("qsub", user=users.ana, status=159)
    assert site.qsub("true", "-W", f"group_list={users.lab}", user=users.ana)
    site.qmgr("set queue batch acl_group_sloppy = true")
    assert site.qsub(user=users.ana)
    site.refused("qsub", user=users.ben, status=159)


def test_a_queue_is_closed_stopped_and_opened_again(cluster):
    cluster.ok("qdisable", "batch")
    assert "Queue is not enabled" in cluster.refused("qsub", status=175)
    cluster.ok("qenable", f"batch@{cluster.name}")
    cluster.ok("qstop", "batch")
    cluster.qmgr(
        "set queue batch max_user_queuable = 2, max_running = 1, resources_max.walltime = 24:00:00"
    )
    first, second = (cluster.qsub("echo $PBS_JOBID >> order", "-d", ".") for _ in range(2))
    assert "Maximum number of jobs already in queue for user" in cluster.refused("qsub", status=228)
    assert "Cannot delete busy queue" in cluster.refused(
        "qmgr", "-c", "delete queue batch", status=181
    )
    assert "batch              --      --    24:00:00   --    0   2  1   E S\n" in cluster.ok(
        "qstat", "-q"
    )
    assert "   Not Running: queue batch is stopped\n" in cluster.ok("qstat", "-s")
    cluster.ok("qorder", first, second)
    cluster.ok("qstart", "batch")
    cluster.client.wait_all([first, second])
    assert (cluster.work / "order").read_text().split() == [second, first]


def test_draining_returns_once_the_node_is_empty_and_starts_nothing_more(cluster):
    gate = cluster.gate()
    running = cluster.qsub(gate.wait_command)
    assert "not empty" in cluster.refused(
        "gridmill", "drain", cluster.name, "--timeout", "0.1", "--note", "fan"
    )
    waiting = cluster.qsub()
    with cluster.popen("gridmill", "drain", cluster.name) as draining:
        cluster.ok("pbsnodes", "-A", "ordered", cluster.name)
        assert (
            cluster.ok("pbsnodes", "-ln") == f"{cluster.name:20.20} {'offline':26} fan, ordered\n"
        )
        assert draining.poll() is None
        gate.open()
        assert draining.wait() == 0
    assert [cluster.state(running), cluster.state(waiting)] == [State.FINISHED, State.QUEUED]
    cluster.ok("pbsnodes", "-c", "-N", "", cluster.name)
    assert cluster.wait_until_finished(waiting).exit_status == 0
    assert "note" not in cluster.ok("pbsnodes", "-x")


def test_a_node_is_removed_by_its_short_name_and_an_unknown_one_is_refused(cluster):
    cluster.qmgr("create node n01.example.org")
    with pytest.raises(RefusedError, match="no node is called 'n02'"):
        cluster.client.remove_nodes(["n01", "n02"])
    cluster.client.remove_nodes("n01")
    assert [node.name for node in cluster.client.status().nodes] == [cluster.name]


def test_a_submit_filter_rewrites_or_refuses_jobs_as_their_user(site, users):
    text = """case "$*" in *forbidden*) echo "not here" >&2; exit 255;; esac
        echo "checked in $PWD" >&2; read first; echo "$first"; echo "#PBS -A $(id -un)"; cat"""
    site.qmgr(f"set server submit_filter = {site.program('filter', text)}")
    result = site.run("qsub", stdin="#!/bin/sh\r\necho hello\r\n", user=users.ana)
    assert f"qsub: checked in {site.work}\n" in result.stderr
    assert site.attributes(result.stdout.strip())["Account_Name"] == users.ana.name
    assert site.output(result.stdout) == "hello\n"
    assert "filter refuses the job: not here" in site.refused(
        "qsub", "-N", "forbidden", user=users.ana
    )
    assert (
        site.attributes(site.client.submit("#!/bin/sh\ntrue", hold=True))["Account_Name"] == "root"
    )
    site.qmgr("set server submit_filter = /no/such/filter")
    assert "/no/such/filter" in site.refused("qsub", stdin="true", user=users.ana)


def test_a_slow_filter_holds_up_no_one_else(shared):
    gate = shared.gate()
    text = f'[ "$1" != -h ] || {{ echo in > {shared.work}/entered; {gate.wait_command}; }}; cat'
    shared.qmgr(f"set server submit_filter = {shared.program('filter', text)}")
    (shared.work / "job").write_text("true")
    with shared.popen("qsub", "-h", "job") as slow:
        shared.read_when_written("entered")
        assert shared.output(shared.qsub("echo quick")) == "quick\n"
        gate.open()
        assert slow.wait() == 0


def test_why_and_mauis_commands_show_the_same_state(cluster):
    running = cluster.qsub(cluster.gate().wait_command, "-l", "walltime=1:00:00")
    wide = cluster.qsub("true", "-N", "wide", "-l", "nodes=1:ppn=2,walltime=10:00")
    long, held = cluster.qsub("true", "-l", "walltime=2:00:00"), cluster.qsub("true", "-h")
    dependent = cluster.qsub("true", "-W", f"depend=afterok:{running}")
    start = cluster.client.job(running).started_at + 3600

    assert cluster.ok("gridmill", "why", number(wide)).splitlines() == [
        f"Job {wide} (wide) is queued.",
        "The nodes that could run it are busy.",
        f"  {cluster.name}: it needs 2 slots, with at most 1 free",
        f"  in its way: {running}",
        f"Expected start: {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(start))}",
        "What helps: a smaller request would fit sooner",
    ]
    assert (
        json.loads(cluster.ok("gridmill", "why", long, "--json"))["expected_start"] == start + 600
    )
    assert cluster.attributes(long)["comment"].startswith(f"Not Running: it would delay job {wide}")
    assert f"qrls -h u {held}" in cluster.ok("checkjob", held)
    assert f"waits for job {running} to succeed" in cluster.ok("gridmill", "why", dependent)
    assert re.match(
        r"job 2 requires 2 procs for 00:10:00\nEarliest start in +00:5\d:\d\d on ",
        cluster.ok("showstart", wide),
    )
    assert "cannot determine start time" in cluster.refused("showstart", held)

    queue = cluster.ok("showq")
    sections = [
        re.findall(r"^(\d+) ", part, re.MULTILINE) for part in re.split(r"[A-Z]+ JOBS-+", queue)[1:]
    ]
    assert sections == [["1"], ["2", "3"], ["4", "5"]]
    assert "     1 Active Jobs       1 of    2 Processors Active (50.00%)\n" in queue
    assert queue.endswith("Total Jobs: 5   Active Jobs: 1   Idle Jobs: 2   Blocked Jobs: 2\n")

    cluster.qmgr("set server priority_weight.proc = 10, user_fairshare_target.DEFAULT = 40")
    assert [line.split()[::2] for line in cluster.ok("diagnose", "-p").splitlines()[1:]] == [
        ["2", "20.0", "0.0", "20.0"],
        ["3", "10.0", "0.0", "10.0"],
    ]
    assert re.search(r"^USER .*\n\S+ +100\.00 +40$", cluster.ok("diagnose", "-f"), re.MULTILINE)


def test_why_tells_how_a_job_ended(shared):
    job = shared.qsub("sleep 600", "-l", "walltime=1")
    shared.wait_until_finished(job)
    text = shared.ok("gridmill", "why", job)
    assert "exceeded limit 1" in text
    assert "a longer -l walltime" in text
    assert "no job 999999" in shared.refused("gridmill", "why", "999999")


def test_why_names_no_job_that_the_caller_may_not_see(site, users):
    site.qmgr("set server query_other_jobs = false")
    theirs = site.qsub(site.gate().wait_command, "-l", "ncpus=2", user=users.ana)
    text = site.ok("gridmill", "why", site.qsub(user=users.ben), user=users.ben)
    assert "in its way: another user's job" in text
    assert theirs not in text
    assert users.ana.name not in site.ok("showq", user=users.ben)


def test_a_reservation_is_made_shown_kept_and_released(cluster):
    made = cluster.ok("setres", "-s", "+1:00:00", "-d", "1:00:00:00", "-n", "upgrade", cluster.name)
    assert made == "reservation created\n\nreservation 'upgrade' created on 1 node (2 tasks)\n"
    assert "no node's whole name" in cluster.refused("setres", "nope")
    assert "neither" in cluster.refused("setres", "-s", "25:00", "ALL")
    assert (
        "no group no such"
        in cluster.run("setres", "-s", "+9:00:00:00", "-g", "no such", "ALL").stderr
    )
    cluster.ok("releaseres", "SYSTEM.0")
    endless = cluster.qsub()
    assert cluster.output(cluster.qsub("echo fits", "-l", "walltime=60")) == "fits\n"
    with cluster.crashed("server"):
        pass
    assert re.search(
        r"^upgrade +User - +00:5\d:\d\d +1:00:5\d:\d\d +1:00:00:00 +1/2 ",
        cluster.ok("showres"),
        re.MULTILINE,
    )
    assert "would run into the reservation upgrade" in cluster.ok("gridmill", "why", endless)
    cluster.ok("releaseres", "upgrade")
    assert cluster.wait_until_finished(endless).exit_status == 0


def test_jobs_start_by_themselves_when_a_reservation_ends(cluster):
    made_after = time.time()
    cluster.ok("setres", "-d", "2", "ALL")
    assert cluster.wait_until_finished(cluster.qsub()).started_at >= made_after + 2
    eventually(lambda: "0 reservations located" in cluster.ok("showres"))
