import os
import re
import shutil
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from harness import jdl, postgres
from harness.waiting import eventually, wait_until_gone


@pytest.fixture
def small_disk(namespaces, new_cluster):
    """An installation on 8 MB of its own, mounted where only its daemons can see it."""
    cluster = new_cluster()
    cluster.home.path.mkdir()
    mount = f"mount -t tmpfs -o size=8m,mode=711 none {cluster.home.path} && echo && cat"
    with subprocess.Popen(["unshare", "-m", "sh", "-c", mount], stdin=-1, stdout=-1) as holder:
        assert holder.stdout.readline() == b"\n"
        inside = ["nsenter", f"--target={holder.pid}", "--mount", f"--wd={cluster.work}"]
        cluster.inside, outside = inside, cluster.popen
        cluster.popen = lambda *arguments, **options: outside(*arguments, prefix=inside, **options)
        cluster.seen_from_outside = Path(f"/proc/{holder.pid}/root{cluster.home.path}")
        cluster.client = type(cluster.client)(cluster.seen_from_outside)
        yield cluster.up()
        cluster.ok("gridmill", "down", "--kill")
        cluster.popen = outside


@pytest.fixture
def cramped_postgres(namespaces):
    """The URL of a database whose tables are on a small disk, and a way to that disk."""
    if postgres.programs() is None:
        pytest.skip("needs Debian's postgresql")
    mount = 'mount -t tmpfs -o size=16m,mode=700,uid=$(id -u postgres) none /mnt && exec "$@"'
    with closing(postgres.Postgres(prefix=["unshare", "-m", "sh", "-c", mount, "-"])) as server:
        server.sql("postgres", "CREATE TABLESPACE small LOCATION '/mnt'")
        pid = (server.folder / "data" / "postmaster.pid").read_text().split()[0]
        yield server.new_database("TABLESPACE small"), Path(f"/proc/{pid}/root/mnt")


def fill(folder):
    with suppress(OSError), open(folder / "filler", "ab", buffering=0) as file:
        while True:
            file.write(b"x" * 4096)


def test_a_full_disk_gives_a_clear_refusal_and_no_damage(small_disk):
    cluster, gate = small_disk, small_disk.gate()
    running = cluster.qsub(f"{gate.wait_command}; exit 3")
    pid = cluster.wait_until_running(running)
    accepted = [cluster.qsub("echo kept", "-h")]
    fill(cluster.seen_from_outside)

    while (
        result := cluster.run("qsub", "-h", stdin=f"echo kept # {os.urandom(5000).hex()}")
    ).stdout:
        accepted.append(result.stdout.strip())
    assert result.returncode != 0
    assert "disk is full" in result.stderr
    gate.open()
    wait_until_gone(pid)
    assert cluster.ok("qselect").split() == [running, *accepted]

    (cluster.seen_from_outside / "filler").unlink()
    assert cluster.wait_until_finished(running).exit_status == 3
    cluster.ok("qrls", *accepted)
    assert [cluster.output(job) for job in accepted] == ["kept\n"] * len(accepted)
    cluster.ok("gridmill", "down")
    cluster.ok("gridmill", "up")
    assert cluster.ok("qselect", "-s", "C").split() == [running, *accepted]
    log = "".join(
        path.read_text() for path in sorted((cluster.seen_from_outside / "accounting").iterdir())
    )
    entries = sorted(tuple(line.split(";")[1:3]) for line in log.splitlines())
    assert entries == sorted((kind, job) for job in (running, *accepted) for kind in "QSE")


@pytest.mark.parametrize(("dialect", "the_rest"), [("torque", "all"), ("sge", "*")])
def test_jobs_can_be_deleted_while_the_disk_is_full(small_disk, dialect, the_rest):
    cluster, reserve = small_disk, small_disk.seen_from_outside / "state" / "reserve"
    held, whole_bytes = [cluster.qsub("true", "-h") for _ in range(3)], reserve.stat().st_size
    env = {"GRIDMILL_DIALECT": dialect}
    for job in (*held[:2], the_rest):
        fill(cluster.seen_from_outside)
        script = f"true # {os.urandom(200_000).hex()}"
        assert "disk is full" in cluster.refused("qsub", stdin=script)
        cluster.ok("qdel", job, env=env)
    assert cluster.ok("qselect", "-s", "C").split() == held

    (cluster.seen_from_outside / "filler").unlink()
    last = eventually(lambda: cluster.run("qsub", "-h", stdin="true").stdout).strip()
    cluster.ok("qdel", last, env=env)
    assert reserve.stat().st_size == whole_bytes


def test_a_server_and_its_broker_start_on_a_full_disk_to_list_and_delete_jobs(small_disk):
    cluster = small_disk
    held, grid = cluster.qsub("true", "-h"), jdl.submit(cluster, jdl.shell(":"), "--register-only")
    for _ in range(2):
        cluster.ok("gridmill", "down")
        fill(cluster.seen_from_outside)
        cluster.ok("gridmill", "up")
        assert cluster.ok("qselect").split() == [held]
        assert "Submitted" in cluster.ok("edg-job-status", grid)
    cluster.ok("qdel", held)

    cluster.ok("gridmill", "down")
    (cluster.seen_from_outside / "state" / "reserve").unlink()
    fill(cluster.seen_from_outside)
    assert "is full" in cluster.refused("gridmill", "up")
    (cluster.seen_from_outside / "filler").unlink()


def test_a_full_disk_under_postgresql_gives_a_clear_refusal_and_no_damage(
    cramped_postgres, new_cluster
):
    url, disk = cramped_postgres
    cluster = new_cluster()
    cluster.ok("gridmill", "up", "--slots", "2", "--database", url)
    cluster.qmgr("set server login_shell = false")
    accepted = [cluster.qsub("echo kept", "-h")]
    fill(disk)
    script = f"echo kept # {os.urandom(50_000).hex()}"
    assert "No space left" in cluster.refused("qsub", stdin=script)
    with cluster.crashed("server"):
        pass
    assert cluster.ok("qselect").split() == accepted

    (disk / "filler").unlink()
    accepted.append(eventually(lambda: cluster.run("qsub", "-h", stdin=script).stdout).strip())
    cluster.ok("qrls", *accepted)
    assert [cluster.output(job) for job in accepted] == ["kept\n"] * 2
    assert cluster.ok("qselect").split() == accepted


def test_a_node_with_no_room_for_a_tmpdir_keeps_its_jobs_until_it_has(small_disk):
    cluster, scratch = small_disk, small_disk.root / "scratch"
    scratch.mkdir()
    subprocess.run(
        [*cluster.inside, "mount", "-t", "tmpfs", "-o", "ro", "none", scratch], check=True
    )
    cluster.ok("gridmill", "down")
    cluster.ok("gridmill", "up", env={"TMPDIR": str(scratch)})
    job = cluster.qsub("echo $TMPDIR", "-r", "n")
    eventually(lambda: f"cannot create {scratch}" in cluster.ok("gridmill", "status"))
    subprocess.run([*cluster.inside, "mount", "-o", "remount,rw", scratch], check=True)
    assert cluster.output(job).startswith(f"{scratch}/")
    assert cluster.client.job(job).run_count == 1


def test_jobs_still_run_when_the_nodes_tmpdir_has_gone(new_cluster):
    cluster = new_cluster()
    cluster.ok("gridmill", "up", env={"TMPDIR": str(cluster.root / "gone")})
    cluster.qmgr("set server login_shell = false")
    assert cluster.output(cluster.qsub("dirname $TMPDIR")) == "/tmp\n"


def test_an_id_is_sent_only_after_the_job_is_synced(root, cluster):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    trace = cluster.root / "trace"
    command = [
        "strace",
        "-y",
        "-o",
        trace,
        "-e",
        "pwrite64,fsync,fdatasync,sendto",
        "-p",
        str(cluster.pid_of("server")),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as tracer:
        try:
            assert b"attached" in tracer.stderr.readline()
            job = cluster.qsub("true", "-h")
            eventually(lambda: job in trace.read_text())
        finally:
            tracer.terminate()
    before_reply = trace.read_text().partition(f"{job}\\n")[0]
    on_log = re.findall(r"^(\w+)\(\d+<[^>]*gridmill\.db-wal>", before_reply, re.MULTILINE)
    assert "pwrite64" in on_log
    assert on_log[-1] in ("fsync", "fdatasync")


def test_a_full_disk_costs_the_broker_no_job(small_disk):
    cluster, gate = small_disk, small_disk.gate()
    script = f"echo $$ > {cluster.work}/pid; {gate.wait_command}; echo kept"
    running = cluster.client.grid.submit(jdl.shell(script))
    jdl.until_state(cluster, running, "Running")
    pid = int(cluster.read_when_written("pid"))
    fill(cluster.seen_from_outside)
    assert "disk is full" in cluster.refused("edg-job-submit", jdl.written(cluster, jdl.shell(":")))
    gate.open()
    wait_until_gone(pid)
    assert "Running" in cluster.ok("edg-job-status", running)

    (cluster.seen_from_outside / "filler").unlink()
    assert jdl.outputs(cluster, running) == {"out": "kept\n"}
    assert [job.id for job in cluster.client.grid.jobs()] == [running]


def test_jobs_run_whatever_a_user_has_named_a_mount(namespaces, new_cluster):
    cluster = new_cluster()
    (point := cluster.work / "a\rb\u2028c").mkdir()
    mount = 'mount -t tmpfs none "$0" && exec "$@"'
    cluster.up(prefix=["unshare", "-m", "sh", "-c", mount, point])
    assert cluster.output(cluster.qsub("echo fine")) == "fine\n"
