"""The security rules, with real users."""

import os
import signal
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from gridmill.link import dial
from gridmill.node.processes import inspect


def as_user(user, *command):
    return subprocess.run(
        command,
        user=user.uid,
        group=user.gid,
        extra_groups=[],
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize("login", ["true", "false"])
def test_a_job_has_its_owners_ids_and_nothing_of_roots(site, users, login):
    site.qmgr(f"set server login_shell = {login}")
    script = (
        "#!/bin/sh\ngrep -E '^(Uid|Gid|CapPrm|CapEff|CapAmb|SigIgn|SigBlk)' /proc/self/status\n"
        "id -Gn; pwd; ls /proc/self/fd"
    )
    for user, groups in ((users.ana, f"{users.ana.name} {users.lab}"), (users.ben, users.ben.name)):
        job = site.qsub(script, user=user, env={"USER": "root", "LOGNAME": "root"})
        uid, gid, *masks, names, folder, stdin, stdout, stderr, listing = site.output(
            job
        ).splitlines()
        assert (uid.split()[1:], gid.split()[1:]) == ([str(user.uid)] * 4, [str(user.gid)] * 4)
        found = {name: int(mask, 16) for name, mask in map(str.split, masks)}
        # The C library keeps two signals to itself, and `make` has it start us with them ignored.
        found["SigIgn:"] &= sum(1 << number - 1 for number in signal.valid_signals())
        assert set(found.values()) == {0}
        assert (names, folder) == (groups, str(user.home))
        assert [stdin, stdout, stderr, listing] == ["0", "1", "2", "3"]
        record = site.client.job(job)
        assert (record.owner, os.stat(record.outputs[0]).st_uid) == (user.name, user.uid)


def test_a_job_can_run_under_another_of_its_owners_groups_only(site, users):
    option = f"group_list={users.lab}"
    assert site.output(site.qsub("id -gn", "-W", option, user=users.ana)) == f"{users.lab}\n"
    assert "not in the group" in site.refused("qsub", "-W", option, user=users.ben, status=177)


def test_kept_output_and_a_tilde_mean_the_owners_home(site, users):
    job = site.qsub(
        "echo o; echo e >&2",
        "-N",
        "kept",
        "-k",
        "o",
        "-o",
        "ignored",
        "-e",
        "~/logs/err",
        user=users.ana,
    )
    site.wait_until_finished(job)
    assert (users.ana.home / "kept.o1").read_text() == "o\n"
    assert (users.ana.home / "logs").stat().st_uid == users.ana.uid


def test_paths_are_opened_with_the_owners_rights_alone(site, users):
    closed = site.root / "closed"
    closed.mkdir(0o700)
    (closed / "file").write_text("root's")
    (site.work / "link").symlink_to(closed / "file")
    os.lchown(site.work / "link", users.ana.uid, users.ana.gid)
    for path in (
        closed / "file",
        closed / "new/deep/out.txt",
        site.work / "link",
        "/proc/self/mem",
    ):
        record = site.wait_until_finished(site.qsub("echo mine", "-o", path, user=users.ana))
        assert (record.exit_status, record.run_count) == (-9, 1)
        assert f"{path}: Permission denied" in record.comment
    assert "Permission denied" in site.refused("qsub", closed / "file", user=users.ana)
    assert "Permission denied" in site.refused("qsub", "-d", closed, user=users.ana)
    assert [(path.name, path.read_text()) for path in closed.iterdir()] == [("file", "root's")]
    assert site.output(site.qsub("echo fine", user=users.ana)) == "fine\n"


def test_one_users_script_never_shows_in_a_file_that_another_has_had(site, users):
    site.ok("gridmill", "up", "--slots", "1")
    kept = site.work / "kept"
    for user in (users.ben, users.ana):
        site.wait_until_finished(site.qsub(f"ln $0 {kept}-$USER; chmod 644 $0", user=user))
    job = site.qsub("stat -c '%U %a' $0 # hush", user=users.ana)
    assert site.output(job) == f"{users.ana.name} 700\n"
    assert [b"hush" in path.read_bytes() for path in site.work.glob("kept-*")] == [False, False]


def test_tmpdir_is_cleared_with_the_owners_rights_alone(site, users):
    victim = site.root / "victim"
    victim.mkdir()
    (victim / "file").touch()
    script = f"echo $TMPDIR; rmdir $TMPDIR; ln -s {victim} $TMPDIR"
    assert not os.path.lexists(site.output(site.qsub(script, user=users.ana)).strip())
    assert (victim / "file").exists()


def test_a_jobs_environment_reaches_no_privileged_process_and_its_parent_is_out_of_reach(
    site, users
):
    job = site.qsub(site.gate().wait_command, "-v", "LD_PRELOAD=/none/marker.so", user=users.ana)
    shepherd = inspect(site.wait_until_running(job)).parent
    for pid in (shepherd, *map(site.pid_of, ("server", "agent", "launcher"))):
        with open(f"/proc/{pid}/environ", "rb") as file:
            assert b"marker.so" not in file.read()
    assert "not permitted" in as_user(users.ana, "/bin/sh", "-c", f"kill -0 {shepherd}").stderr


def test_no_user_can_act_on_anothers_job_or_on_the_site(site, users):
    job = site.qsub(site.gate().wait_command, user=users.ana)
    site.wait_until_running(job)
    before = site.attributes(job)["mtime"]
    for command in (["qdel"], ["qhold"], ["qrls"], ["qsig"], ["qrerun"], ["qalter", "-N", "mine"]):
        assert "Unauthorized Request" in site.refused(*command, job, user=users.ben, status=159)
    site.refused("qmgr", "-c", "set server login_shell = true", user=users.ben, status=159)
    site.ok("qdel", "all", user=users.ben)
    assert "only its owner" in site.refused("gridmill", "down", user=users.ben)
    assert site.attributes(job).items() >= {"job_state": "R", "mtime": before}.items()
    site.ok("qdel", job)
    assert site.wait_until_finished(job).exit_status == 271


def test_an_owner_cannot_undo_what_an_operator_decides(site, users):
    held = site.qsub("true", "-h", user=users.ana)
    site.ok("qhold", "-h", "o", held)
    running = site.qsub("sleep 600", "-l", "walltime=600", "-r", "n", user=users.ana)
    for command in (
        ["qrls", "-h", "o", held],
        ["qalter", "-h", "n", held],
        ["qalter", "-l", "walltime=601", running],
        ["qrerun", "-f", running],
    ):
        site.refused(*command, user=users.ana, status=159)
    site.ok("qrls", held, user=users.ana)
    assert site.attributes(held)["Hold_Types"] == "o"


def test_others_see_a_jobs_summary_and_nothing_private(site, users):
    options = ["-v", "TOKEN=hush", "-F", "hush", "-M", "hush@example.org", "-N", "seen"]
    failed = site.qsub("true", *options, "-t", "1-2", "-o", "/hush/out", user=users.ana)
    site.wait_until_finished(failed)
    site.wait_until_running(
        site.qsub(site.gate().wait_command, *options, "-o", "hush", user=users.ana)
    )
    for layout in (["-f"], ["-x"], ["-s"], ["-ft"], ["-st"]):
        assert "hush" in site.ok("qstat", *layout, user=users.ana)
        theirs = site.ok("qstat", *layout, user=users.ben).replace("\n\t", "")
        assert "seen" in theirs
        assert "hush" not in theirs
        assert str(site.work) not in theirs
    by_api = f"import gridmill; print(gridmill.Client({str(site.home.path)!r}).jobs(tasks=True))"
    theirs = as_user(users.ben, users.commands / "python", "-c", by_api).stdout
    assert "seen" in theirs
    assert "hush" not in theirs


def test_a_site_can_hide_other_users_jobs_altogether(site, users):
    site.qmgr("set server query_other_jobs = false")
    job = site.qsub(site.gate().wait_command, user=users.ana)
    assert site.ok("qstat", user=users.ben) == site.ok("qselect", user=users.ben) == ""
    assert job not in site.ok("pbsnodes", user=users.ben)
    site.refused("qstat", job, user=users.ben, status=159)
    site.refused("qsub", "-W", f"depend=afterok:{job}", user=users.ben, status=159)
    assert job in site.ok("qselect", user=users.ana)


def test_only_the_socket_is_open_to_other_users(site, users):
    site.wait_until_running(
        site.qsub(f"echo $0 > script; {site.gate().wait_command}", "-d", ".", user=users.ana)
    )
    assert "denied" in as_user(users.ben, "cat", site.read_when_written("script")).stderr
    for folder in (site.home.path, site.home.spool, site.home.state):
        assert "denied" in as_user(users.ben, "ls", folder).stderr
    assert stat.S_IMODE(site.home.state.stat().st_mode) == 0o700
    assert stat.S_IMODE(site.home.node_socket.stat().st_mode) == 0o600


@pytest.mark.parametrize("door", ["node_socket", "files_socket", "site_socket"])
def test_a_user_is_not_taken_for_a_daemon_even_if_its_socket_is_opened_up(site, users, door):
    path = getattr(site.home, door)
    site.home.state.chmod(0o755)
    path.chmod(0o666)
    visit = (
        "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]);"
        "s.settimeout(30); print(s.recv(1))"
    )
    hung_up_on = as_user(users.ben, users.commands / "python", "-c", visit, path)
    assert hung_up_on.stdout == "b''\n", hung_up_on


def test_root_refuses_a_folder_that_a_user_could_tamper_with(users, new_cluster):
    cluster = new_cluster(commands=users.commands)
    assert "another user could replace" in cluster.refused(
        "gridmill", "up", env={"GRIDMILL_HOME": str(users.ana.home / "gm")}
    )
    (cluster.work / "theirs").mkdir()
    os.chown(cluster.work / "theirs", users.ana.uid, users.ana.gid)
    assert "belongs to user" in cluster.refused(
        "gridmill", "up", env={"GRIDMILL_HOME": str(cluster.work / "theirs")}
    )
    assert list((cluster.work / "theirs").iterdir()) == []
    (cluster.root / "roots").mkdir()
    as_user(users.ana, "ln", "-s", cluster.root / "roots", cluster.work / "link")
    assert "another user's link" in cluster.refused(
        "gridmill", "up", env={"GRIDMILL_HOME": str(cluster.work / "link")}
    )
    assert list((cluster.root / "roots").iterdir()) == []


def test_an_installation_started_by_a_user_serves_that_user_alone(users, new_cluster):
    cluster = new_cluster(commands=users.commands, owner=users.ana).up()
    job = cluster.qsub(
        "id -un; mkdir $TMPDIR/a; touch $TMPDIR/a/b; chmod 0 $TMPDIR/a; echo $TMPDIR", "-o", "out"
    )
    assert cluster.ok("gridmill", "run", "/dev/null") == ""
    name, scratch = cluster.read_when_written("out").split()
    assert (name, cluster.attributes(job)["exit_status"]) == (users.ana.name, "0")
    assert not os.path.exists(scratch)
    assert "Permission denied" in cluster.refused("qsub", user=users.ben)
    assert (
        "serves only its owner"
        in subprocess.run(
            [users.commands / "qstat"],
            env={"GRIDMILL_HOME": str(cluster.home.path)},
            capture_output=True,
            text=True,
            check=False,
        ).stderr
    )


@pytest.mark.parametrize(
    ("command", "question", "subject"),
    [
        (["qstat"], dial.ASK_ENVIRONMENT, b""),
        (["qstat"], dial.ASK_STDIN, b""),
        (["qstat", "secret"], dial.ASK_FILE, b"secret"),
        (["qsub", "job.pbs"], dial.ASK_FILE, b"secret"),
        (["qsub"], b"z", b"secret"),
    ],
)
def test_a_server_cannot_make_a_command_give_what_it_does_not_need(
    new_cluster, command, question, subject
):
    cluster = new_cluster()
    cluster.home.prepare()
    (cluster.work / "secret").write_text("hush")

    def mock_server(listener):
        with listener.accept()[0] as relay:
            relay.recv(65536)
            relay.sendall(dial.frame(question, subject))
            answer = relay.recv(65536)
            relay.sendall(dial.frame(dial.EXIT, b"\0"))
            return answer

    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor(1) as pool:
        listener.bind(str(cluster.home.socket))
        listener.settimeout(30)
        listener.listen()
        asked = pool.submit(mock_server, listener)
        cluster.ok(*command, stdin="hush", env={"TOKEN": "hush"})
        assert asked.result()[dial.LENGTH_BYTES :].startswith(dial.FAILURE)
        assert b"hush" not in asked.result()
