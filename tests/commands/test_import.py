import shutil
from pathlib import Path

import pytest

OLD_SITE = Path(__file__).parents[2] / "examples" / "old-site"
IMPORT = ["gridmill", "import", "--qmgr", "qmgr.txt", "--nodes", "nodes", "--maui", "maui.cfg"]
EVERYTHING = "print server; print node @default"


@pytest.fixture
def old(shared):
    """An installation with the old site's files in its work folder."""
    return with_old_files(shared)


def with_old_files(cluster):
    for path in OLD_SITE.iterdir():
        shutil.copy(path, cluster.work)
    return cluster


def test_it_shows_what_it_would_do_and_what_it_cannot_honour(old):
    before = old.qmgr(EVERYTHING)
    lines = [line.strip() for line in old.ok(*IMPORT).splitlines()]
    assert {
        "- create queue batch",
        "+ create node gpu01",
        '+ set server user_max_jobs.DEFAULT = "16,32"',
    } <= set(lines)
    unhonoured = [line.split(": ")[0] for line in lines if ": " in line]
    assert unhonoured == [
        "qmgr.txt:31",
        "maui.cfg:1",
        "maui.cfg:3",
        "maui.cfg:17",
        "maui.cfg:19",
        "qmgr.txt:29",
    ]
    assert old.qmgr(EVERYTHING) == before


def test_an_adopted_site_runs_by_its_old_rules_and_adopting_it_again_changes_nothing(cluster):
    assert with_old_files(cluster).ok(*IMPORT, "--apply").endswith("Applied.\n")
    assert "Changes" not in cluster.ok(*IMPORT)
    settings = cluster.qmgr("print server")
    for line in (
        "fairshare_interval = 24:00:00",
        "priority_weight.class = 10",
        "priority_weight.user = 0",
        "group_fairshare_target.vision = 40+",
    ):
        assert f"set server {line}\n" in settings
    cluster.ok("gridmill", "up", "--nodes", "nodes")
    short = cluster.wait_until_finished(cluster.qsub("true", "-l", "nodes=1:gpus=1,gres=matlab:4"))
    long = cluster.wait_until_finished(cluster.qsub("true", "-l", "walltime=2:00:00,nodes=2"))
    assert (short.id, short.queue, short.hosts) == (f"81234.{cluster.name}", "short", ("gpu01",))
    assert (long.queue, long.hosts) == ("long", ("n01", "n02"))
    cluster.ok("gridmill", "up", "--slots", "1")
    assert [node.name for node in cluster.client.status().nodes] == [
        "n01",
        "n02",
        "gpu01",
        cluster.name,
    ]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("qmgr.txt", "set queue long acl_hosts = old-head, acl_host_enable = true"),
        ("qmgr.txt", "set queue long acl_users = ana@login1.example.org"),
        ("qmgr.txt", "set queue route route_destinations += long@other.example.org"),
        ("qmgr.txt", "set queue route resources_default.walltime = 60"),
        ("qmgr.txt", "set queue long resources_default.nodect = 2"),
        ("qmgr.txt", "set node localhost gpu_status = gpu[0]=id=1;name=Tesla 'K80';mode=Default"),
        ("maui.cfg", "ADMIN2 ALL"),
    ],
)
def test_a_line_that_would_mean_something_else_here_is_listed(old, name, line):
    text = (old.work / name).read_text()
    (old.work / name).write_text(text + line.replace("localhost", old.name))
    assert f"{name}:{text.count(chr(10)) + 1}: " in old.ok(*IMPORT)


def test_an_empty_file_is_refused(old):
    (old.work / "maui.cfg").write_text("\n")
    assert "maui.cfg: the file is empty" in old.run(*IMPORT, "--apply").stderr


def test_files_as_windows_saves_them_give_the_same_result(old):
    clean = old.ok(*IMPORT)
    for path in OLD_SITE.iterdir():
        saved = (
            path.read_bytes()
            .replace(b" = ", b"=")
            .replace(b"\n", b" \r\n")
            .replace(b"FSDEPTH", b"fsdepth")
        )
        (old.work / path.name).write_bytes(b"\xef\xbb\xbf" + saved)
    assert old.ok(*IMPORT) == clean


@pytest.mark.parametrize(
    ("name", "line", "where"),
    [
        ("qmgr.txt", "set queue long max_running = lots", "qmgr.txt:34"),
        ("nodes", "n01 np=4", "nodes:4: n01 is listed twice"),
        ("maui.cfg", "USERCFG[a b] PRIORITY=3", "maui.cfg:20"),
        ("maui.cfg", "FSDECAY 80", "maui.cfg:20"),
    ],
)
def test_one_bad_line_keeps_all_from_being_applied(old, name, line, where):
    before = old.qmgr(EVERYTHING)
    with (old.work / name).open("a") as file:
        file.write(line)
    result = old.run(*IMPORT, "--apply")
    assert (result.returncode, where in result.stderr) == (1, True)
    assert old.qmgr(EVERYTHING) == before
