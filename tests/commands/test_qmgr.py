import os
import pty

import pytest

from gridmill.dialects.torque.config.fields import FIELDS, Form
from gridmill.dialects.torque.config.inert import INERT

VALUES = {
    "default_queue": "work",
    "shell": "/bin/bash",
    "shell_start_mode": "unix_behavior",
    "queue_type": "Execution",
    "engine": "native",
    "state": "offline",
    "note": "'disk \"sdb\"; see #4, soon'",
    "submit_filter": "'/opt/site filter'",
    "sendmail_path": "/opt/sendmail",
    "mail_from": "batch@example.org",
    "mail_domain": "example.org",
    "ce_prefix": "ce.example.org:2119/jobmanager-lcgpbs-",
    "site_location": "'Zürich, Switzerland'",
    "site_web": "'https://example.org/#grid'",
    "fairshare_decay": "0.00001",
    "dialect": "torque",
    "node_check_rate": "150",
    "node_check_script": "/bin/true",
    "prologue_folder": "/etc",
    "prolog": "/bin/true",
    "epilog": "/bin/true",
    "grid_sources": "/etc/grid.ldif",
    "fairshare_target": "20+",
    "disallowed_types": "job_array,interactive",
    "route_destinations": "later+work",
    "acl_hosts": "n[1-4]+*.example.org,-bad",
    "acl_groups": '"domain users",lab',
    "acl_users": "-ben,ana@*,+",
}
MEMBERS = {
    "vo_groups": ["demo = demo,demoprd", "VO.example.org = 'domain users'"],
    "resources_available": ["matlab = 4"],
    "priority_weight": ["queuetime = -1.5", "FSUSER = 3"],
    "resources_min": ["walltime = 00:00:00", "nodect = 1"],
    "resources_max": ["mem = 1.5GB", "matlab = 2", "nodes = 2:ppn=4"],
    "resources_default": ["neednodes = fast", "walltime = 90"],
}


def setting_everything(kind, subject):
    """Yield a statement for every attribute that there is."""
    for name, field in FIELDS[kind].items():
        if field.form is Form.MAP:
            members = MEMBERS.get(name, ["DEFAULT = 4", "first.last-name = 7"])
            yield from (f"set {subject} {name}.{member}" for member in members)
        else:
            usual = "a,b" if field.form is Form.LIST else "0" if name == "scheduling" else "1"
            yield f"set {subject} {name} = {VALUES.get(name, usual)}"
    yield from (f"set {subject} {name} = 1" for name in sorted(INERT[kind]))


def test_every_attribute_survives_printing_a_restart_and_a_new_server(new_cluster):
    old, new = new_cluster().up(), new_cluster().up()
    statements = [
        "create queue work",
        *setting_everything("queue", "queue work"),
        "create queue later",
        *setting_everything("server", "server"),
        "create node spare",
        *setting_everything("node", "node spare"),
    ]
    old.ok("qmgr", stdin="\n".join(statements))
    printed = old.qmgr("print server; print node spare")
    for kind, subject in (("server", "server"), ("queue", "queue work"), ("node", "node spare")):
        assert all(f"set {subject} {name}" in printed for name in (*FIELDS[kind], *INERT[kind]))
    new.ok("qmgr", stdin=printed)
    for cluster in (old, new):
        assert cluster.qmgr("p s; p n spare") == printed
        with cluster.crashed("server"):
            pass
        assert cluster.qmgr("p s; p n spare") == printed


def test_print_has_torques_layout(shared):
    shared.qmgr("s q batch resources_default.walltime=1:00:00; s s managers=ana@head+root@head")
    assert shared.qmgr("print server") == (
        "#\n# Create queues and set their attributes.\n#\n#\n# Create and define queue batch\n#\n"
        "create queue batch\n"
        "set queue batch queue_type = Execution\n"
        "set queue batch resources_default.walltime = 01:00:00\n"
        "set queue batch enabled = True\n"
        "set queue batch started = True\n"
        "#\n# Set server attributes.\n#\n"
        "set server managers = ana@head\n"
        "set server managers += root@head\n"
        "set server default_queue = batch\n"
        "set server login_shell = False\n"
    )


def test_lists_and_numbers_are_added_to_and_taken_from(shared):
    script = """\ufeff# as saved on Windows\r
        active queue batch\r
        SET QUEUE acl_users = ana, ben, max_running=5 ; s q acl_users+=cyd+dan,ana\r
        set queue acl_users -= ben, \\\r
            max_running -= 2, resources_max.mem = 1gb, resources_max.mem += 512mb, Priority = 3\r
        unset queue priority\r
        list queue acl_users,max_running,resources_max,priority\r
    """
    assert shared.ok("qmgr", stdin=script) == (
        "Queue batch\n\tacl_users = ana,cyd,dan\n\tmax_running = 3\n\tresources_max.mem = "
        "1536mb\n\n"
    )


def test_a_setting_acts_at_once_and_is_durable(cluster):
    cluster.qmgr("s s scheduling=false, next_job_number = 500")
    job = cluster.qsub()
    with cluster.crashed("server"):
        pass
    assert "\tscheduling = False\n" in cluster.qmgr("list server")
    assert cluster.attributes(job)["comment"] == "Not Running: scheduling is switched off"
    cluster.qmgr("unset server scheduling")
    assert (cluster.wait_until_finished(job).exit_status, job) == (0, f"500.{cluster.name}")


def test_what_is_set_for_a_node_outlasts_its_agent(cluster):
    cluster.qmgr(f"set node {cluster.name} np = 5, properties = fast, gpus = 2")
    with cluster.crashed("agent"):
        pass
    job = cluster.qsub("echo $PBS_NP $CUDA_VISIBLE_DEVICES", "-l", "nodes=1:ppn=5:gpus=2:fast")
    assert cluster.output(job) == "5 0,1\n"


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("set server login_shel = true", 154, "did you mean login_shell?"),
        ("set queue batch acl_user = ana", 154, "did you mean acl_users?"),
        ("list queue batch max_runing", 154, "did you mean max_running?"),
        ("set server priority_weight.queutime = 1", 154, "did you mean queuetime?"),
        ("set queue batch resources_max.waltime = 60", 189, "did you mean walltime?"),
        ("set queue batch max_running = many", 168, "max_running: 'many' is not a whole number"),
        ("set queue batch enabled += true", 168, "for lists and numbers"),
        ("set queue btach enabled = true", 172, "qmgr obj=btach svr=default: Unknown queue"),
        ("create queue batch", 179, "Queue already exists"),
        ("create queue 9lives", 2, "not a queue's name"),
        ("set node nope np = 1", 216, "Unknown node"),
        ("sett server scheduling = true", 2, "did you mean set?"),
        ("set server comment = 'open", 2, "not closed"),
        ("set queue batch enabled", 2, "ATTRIBUTE = VALUE"),
        ("set queue enabled = true", 2, "name a queue"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(shared, command, status, words):
    before = shared.qmgr("p s")
    assert words in shared.refused("qmgr", "-c", command, status=status)
    assert shared.qmgr("p s") == before


def test_an_attribute_that_is_only_stored_says_so(shared):
    result = shared.run("qmgr", "-c", "set server log_events = 511, resources_default.opsys = a")
    assert result.returncode == 0
    assert result.stderr.count("is kept, but has no effect") == 2


def test_a_script_goes_on_after_an_error_unless_told_not_to(shared):
    script = "create queue {0}1\nset queue {0}1 nonsense = 1\ncreate queue {0}2\n"
    assert shared.run("qmgr", "-z", stdin=script.format("a")).stderr == ""
    assert shared.run("qmgr", "-a", "-e", stdin=script.format("b")).returncode == 154
    assert shared.ok("qmgr", "-n", stdin=script.format("c")) == ""
    assert [line.split()[0] for line in shared.ok("qstat", "-Q").splitlines()[2:]] == [
        "batch",
        "a1",
        "a2",
        "b1",
    ]


def test_on_a_terminal_it_prompts_and_answers_line_by_line(shared):
    keyboard, terminal = pty.openpty()
    with shared.popen("qmgr", stdin=terminal) as process:
        assert process.stdout.read(6) == b"Qmgr: "
        os.write(keyboard, b"list server \\\n")
        assert process.stdout.read(10) == b"Continue> "
        os.write(keyboard, b"default_queue\n")
        answer = f"Server {shared.name}\n\tdefault_queue = batch\n\nQmgr: ".encode()
        assert process.stdout.read(len(answer)) == answer
        os.write(keyboard, b"quit\n")
        assert process.wait() == 0
    os.close(keyboard)
    os.close(terminal)
