"""`gridmill doctor`: each check fires on its real fault, and is content once that is cured."""

import json
import shlex
import shutil
import subprocess

import pytest

from harness import users as accounts
from harness.contained import Contained
from harness.waiting import eventually


def examine(cluster, path=None, **options):
    """Return the findings that are not `ok` or `skipped`, by check."""
    env = {"PATH": path or f"{cluster.commands}:/usr/bin:/bin"}
    result = cluster.run("gridmill", "doctor", "--json", env=env, **options)
    found = json.loads(result.stdout)
    assert result.returncode == any(each["result"] == "fault" for each in found)
    assert all(bool(each["cure"]) == (each["result"] in ("fault", "warning")) for each in found)
    return {each["check"]: each for each in found if each["cure"]}


def take(finding, after, **options):
    """Run the command that ends a cure, and return what that prints."""
    command = finding["cure"].partition(after)[2]
    return subprocess.check_output(["/bin/sh", "-c", command], text=True, **options)


def test_a_sound_installation_has_no_fault_for_its_users_either(site, users):
    for user in (None, users.ana):
        assert examine(site, user=user).keys() <= {"cgroups"}
    text = site.run("gridmill", "doctor", env={"FORCE_COLOR": "1"}).stdout
    assert "cure:" in text  # Ours are not on that PATH.
    assert "\x1b" not in text


def test_another_qsub_earlier_on_the_path(shared):
    (shared.work / "qsub").touch(0o755)
    path = f"{shared.work}:{shared.commands}"
    found = examine(shared, path)["path"]
    assert found["summary"].startswith(f"{shared.work}/qsub comes before")
    found["cure"] += '; echo "$PATH"'
    assert "path" not in examine(shared, take(found, "profile: ", env={"PATH": path}).strip())
    assert "no qsub" in examine(shared, "/nowhere")["path"]["summary"]


def test_a_closed_interpreter_missing_bytecode_and_no_server(users, new_cluster):
    cluster = new_cluster()
    venv = cluster.root / "venv"
    cluster.commands = accounts.install_publicly(venv, accounts.public_interpreter())
    (package,) = venv.glob("lib/*/site-packages/gridmill")
    shutil.rmtree(package / "dialects/__pycache__", ignore_errors=True)
    venv.chmod(0o700)
    with pytest.raises(PermissionError):
        cluster.run("qsub", "--help", user=users.ana)

    found = examine(cluster)
    assert f"{venv} is closed" in found["interpreter"]["summary"]
    assert found["server"]["cure"] == "run: gridmill up"
    take(found["interpreter"], "run: ")
    take(found["bytecode"], "run: ")
    assert examine(cluster).keys() == {"server"}
    cluster.ok("qsub", "--help", user=users.ana)


def test_a_node_with_no_cgroups(namespaces):
    node = Contained(polling=True)
    try:
        found = examine(node.up())["cgroups"]
    finally:
        node.close()
    assert f"no cgroups for jobs on {node.name}" in found["summary"]
    assert "Delegate=yes" in found["cure"]


def test_a_queue_that_no_node_serves_and_a_node_that_is_down(cluster):
    cluster.qmgr("create queue big queue_type=execution, enabled=true, started=true")
    cluster.qmgr("set queue big resources_default.neednodes = bigmem")
    found = examine(cluster)["queues"]
    assert found["summary"] == "no node serves the queue big"
    assert "set node NODE properties += PROPERTY" in found["cure"]
    cluster.qmgr(f"set node {cluster.name} properties += bigmem")
    cluster.qmgr("create queue door queue_type=route, enabled=true")
    assert "set queue door route_destinations += QUEUE" in examine(cluster)["queues"]["cure"]
    cluster.qmgr("set queue door route_destinations += big")
    assert "queues" not in examine(cluster)
    cluster.ok("qdisable", "door")

    cluster.kill("agent")
    eventually(lambda: "down" in cluster.client.status().nodes[0].state)
    found = examine(cluster)
    assert found["nodes"]["summary"] == f"no answer from {cluster.name}"
    assert f"bring back {cluster.name}" in found["queues"]["cure"]


def test_a_queue_on_slurm_is_judged_by_its_partition(slurm_site):
    assert "queues" not in examine(slurm_site)
    assert "0 on slurm" in slurm_site.ok("gridmill", "top")
    slurm_site.run("qmgr", "-c", "set queue far engine_queue = gone")
    found = eventually(lambda: examine(slurm_site).get("queues"))
    assert (found["summary"], "sinfo" in found["cure"]) == ("no node serves the queue far", True)


def test_a_server_of_another_version(shared):
    program = "import gridmill; gridmill.__version__ = '99.0'; import gridmill.__main__"
    findings = json.loads(shared.run("python", "-c", program, "doctor", "--json").stdout)
    (found,) = (each for each in findings if each["check"] == "server")
    assert (found["result"], found["cure"]) == ("warning", "run: gridmill down && gridmill up")
    assert found["summary"].endswith("these commands are of 99.0")


@pytest.mark.needs("faketime")
def test_a_clock_that_is_wrong_here_or_on_a_node(cluster):
    found = examine(cluster, prefix=[shutil.which("faketime"), "-f", "-1h"])["clock"]
    assert f"{cluster.name} is 3," in found["summary"]
    assert found["summary"].endswith("s behind")
    assert "set-ntp" in found["cure"]

    cluster.kill("agent")
    with cluster.popen("gridmill", "node", prefix=["faketime", "-f", "+1h"]):
        try:
            eventually(lambda: any(each.skew_seconds > 3000 for each in cluster.client.vitals()))
            assert examine(cluster)["clock"]["summary"].endswith("s ahead")
        finally:
            cluster.kill("agent")


def test_a_disk_with_little_room(namespaces, new_cluster):
    cluster = new_cluster()
    cluster.home.path.mkdir()
    mount = f'mount -t tmpfs -o size=8m none {shlex.quote(str(cluster.home.path))} && exec "$@"'
    found = examine(cluster, prefix=["unshare", "-m", "sh", "-c", mount, "sh"])["disk"]
    assert f"only 8 MiB on {cluster.name}" in found["summary"]
    assert found["cure"].startswith("free some space")


def test_a_munged_that_is_stopped_or_has_another_key_or_clock(lab, users):
    head, login = lab.server(slots=1), lab.member("login", slots=0)
    login.munged.stop()
    found = examine(login, user=users.ana)["munge"]
    assert "munged does not answer" in found["summary"]
    assert "systemctl restart munge" in found["cure"]
    login.munged.start(key=b"k" * 64)
    assert "another MUNGE key" in examine(login, user=users.ana)["munge"]["summary"]
    login.munged.start(skew_seconds=3600)
    assert "set-ntp" in examine(login, user=users.ana)["munge"]["cure"]
    login.munged.start()
    assert not {"munge", "server"} & examine(login, user=users.ana).keys()
    head.munged.stop()
    assert "munged does not answer" in examine(head)["munge"]["summary"]
