from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise
from pathlib import Path

import pytest

from gridmill.node.processes import inspect

OLD_SITE = Path(__file__).parents[2] / "examples" / "old-grid-engine"
IMPORT = ["gridmill", "import", "--qconf"]
EVERYTHING = "print server; print node @default"


def test_it_shows_what_it_would_do_and_what_it_cannot_honour(shared):
    before = shared.qmgr(EVERYTHING)
    shown = shared.ok(*IMPORT, OLD_SITE)
    for text in (
        "- create queue batch",
        "+ set node n01 np = 16",
        "+ set node n03 np = 32",
        "+ set queue long.q max_slots = 8",
        "+ set environment orte slots = 48",
        "+ set server resources_available.matlab = 4",
        "queues:4: load_thresholds is kept, but has no effect",
        "complexes:7: the shortcut ml is not kept",
    ):
        assert text in shown
    assert shared.qmgr(EVERYTHING) == before


def test_one_file_from_windows_gives_the_same_as_the_folder(shared):
    text = "".join("\ufeff" + path.read_text() for path in sorted(OLD_SITE.iterdir())[::-1])
    (shared.work / "all").write_text(text, newline="\r\n")
    one, many = (shared.ok(*IMPORT, path).partition("\n\n")[0] for path in ("all", OLD_SITE))
    assert one == many


def test_an_adopted_site_keeps_its_rules_and_adopting_it_again_changes_nothing(cluster):
    assert "qdel become Grid Engine's" in cluster.ok(*IMPORT, OLD_SITE, "--apply")
    assert "Changes" not in cluster.ok(*IMPORT, OLD_SITE)
    assert cluster.qsub("true", "-h").startswith("Your job 1 ")

    def queue_of(resources):
        return cluster.attributes(cluster.qsub("true", "-l", resources))["queue"]

    assert queue_of("walltime=1:00:00") == "all.q"
    assert queue_of("walltime=100:00:00") == queue_of("pvmem=9gb") == "long.q"
    assert queue_of("nodes=1:gpus=2") == "gpu.q-2"
    assert "not open to user" in cluster.refused("qsub", "-l", "nodes=1:gpus=4", stdin="true")


@pytest.mark.parametrize(
    ("command", "is_advised"),
    [
        (["qsub", "-h"], True),
        (["qmgr", "-c", "create queue other"], True),
        (["qmgr", "-c", "set server dialect = torque"], False),
    ],
)
def test_a_site_that_is_in_use_or_has_chosen_keeps_its_dialect(cluster, command, is_advised):
    cluster.ok(*command)
    said = cluster.ok(*IMPORT, OLD_SITE, "--apply")
    assert ('qmgr -c "set server dialect = sge"' in said) == is_advised
    assert cluster.qsub("true", "-h").endswith(f".{cluster.name}")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("qname q\nhostlist n1\nh_rt soon", "bad:3: h_rt"),
        ("qname q\nhostlist n1\nslots 1,[n1=", "bad:3: "),
        ("qname q\nhostlist @none", 'bad:2: Host group "@none" does not exist'),
        ("qname q\nuser_lists absent", "bad:2: user_lists"),
        ("group_name @a\nhostlist @b\ngroup_name @b\nhostlist @a", "contains itself"),
        ("pe_name orte\nslots 1", "differs from that at"),
        ("Dear colleague,", "bad:1: 'dear' starts nothing"),
    ],
)
def test_one_error_keeps_all_from_being_applied(shared, text, complaint):
    before = shared.qmgr(EVERYTHING)
    (shared.work / "bad").write_text(text)
    result = shared.run(*IMPORT, OLD_SITE, "bad", "--apply")
    assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr
    assert shared.qmgr(EVERYTHING) == before


def test_the_server_answers_while_it_reads_a_large_site(shared):
    hosts = (f"hostname n{number}\ncomplex_values slots=8\n" for number in range(10_000))
    (shared.work / "hosts").write_text("".join(hosts))
    server = inspect(shared.pid_of("server"))
    answered_at = [server.own_cpu_seconds()]  # By its own clock, which load does not hurry.
    with shared.popen(*IMPORT, "hosts") as process, ThreadPoolExecutor() as pool:
        ended = pool.submit(process.communicate)
        while not ended.done():
            shared.client.status()
            answered_at.append(server.own_cpu_seconds())
            wait([ended], timeout=0.02)
    assert process.returncode == 0
    longest = max(later - earlier for earlier, later in pairwise(answered_at))
    assert longest < (answered_at[-1] - answered_at[0]) / 2


def test_a_queue_keeps_a_name_that_is_too_long_for_torque(cluster):
    name = "interactive-high-memory.q"
    (cluster.work / "queues").write_text(f"qname {name}\nhostlist {cluster.name}\nqname b\n")
    cluster.ok(*IMPORT, "queues", "--apply")
    job = cluster.qsub("echo $QUEUE", "-cwd", "-terse")
    assert cluster.output(job) == f"{name}\n"
    assert f"\n{name} " in cluster.ok("qstat", "-Q")


def test_a_queue_with_too_many_keys_is_an_error_at_its_line(shared):
    keys = "".join(f"key{number} 1\n" for number in range(300))
    (shared.work / "odd").write_text(f"qname odd.q\nhostlist NONE\n{keys}")
    result = shared.run(*IMPORT, "odd")
    assert result.returncode
    assert "odd:1: " in result.stdout + result.stderr
