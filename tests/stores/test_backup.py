"""`gridmill backup` and `gridmill restore`."""

import random
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from threading import Event

import pytest
from msgspec.structs import replace

from gridmill.cli.installation import remember, remembered
from gridmill.model.errors import SetupError
from gridmill.model.trust import Host, PairedBroker, Trust
from gridmill.server.store import Lines, Mark, backups
from gridmill.server.store.sqlite import Sqlite
from harness.waiting import eventually
from stores.support import SITE, InFile, InPostgres, commit, job, numbers

KINDS = ["sqlite", "postgresql"]


@pytest.fixture
def installation(request, new_cluster):
    """Makes installations with no server running. Each has a `place`, and `options` to name it."""
    places = []

    def make(kind, *, remembers=False):
        cluster = new_cluster()
        cluster.home.prepare()
        cluster.place, cluster.options = InFile(cluster.home.database), []
        if kind == "postgresql":
            postgres = request.getfixturevalue("postgres")
            url = postgres.new_database()
            cluster.place, cluster.options = InPostgres(postgres, url), ["--database", url]
            if remembers:
                remember(cluster.home, replace(remembered(cluster.home), database=url))
        places.append(cluster.place)
        return cluster

    yield make
    for place in places:
        place.close()


@pytest.fixture
def saved(tmp_path):
    """A backup of a hundred held jobs."""
    with closing(InFile(tmp_path / "source")) as source:
        commit(source.open(), *map(job, range(1, 101)), next_number=101)
    path = tmp_path / "saved"
    path.touch()
    with closing(Sqlite(source.path)) as database:
        backups.save(database, path)
    return path


@contextmanager
def repeating(action):
    """Call `action` over and over in a thread, and yield the growing list of its results."""
    results, enough = [], Event()

    def repeat():
        while not enough.wait(0.001):
            results.append(action(len(results) + 1))

    with ThreadPoolExecutor() as pool:
        running = pool.submit(repeat)
        try:
            eventually(lambda: len(results) > 10 or running.done())
            yield results
        finally:
            enough.set()
        running.result()


@pytest.mark.parametrize("source", KINDS)
@pytest.mark.parametrize("target", KINDS)
def test_a_backup_is_of_one_moment_and_loads_into_either_database(installation, source, target):
    old, new = installation(source, remembers=True), installation(target)
    store, path = old.place.open(), old.work / "backup"

    def submit(number):
        commit(store, job(number), next_number=number + 1, blobs={b"%d" % number: b"\\\0script"})

    with repeating(submit) as submitted:
        acknowledged = len(submitted)
        old.ok("gridmill", "backup", path)
    assert [(each, stat.S_IMODE(each.stat().st_mode)) for each in old.work.iterdir()] == [
        (path, 0o600)
    ]

    report = new.ok("gridmill", "restore", path, *new.options)
    assert remembered(new.home).database == "".join(new.options[1:])
    restored = new.place.open()
    count = restored.next_number() - 1
    assert count >= acknowledged
    assert numbers(restored) == list(range(1, count + 1))
    assert sum(map(len, restored.all_digests(1000))) == count
    assert restored.blob(b"1") == b"\\\0script"
    assert restored.epoch > store.epoch
    assert f"{count:,} jobs are waiting" in report
    assert "may have run already" in report


def test_jobs_submitted_before_a_backup_run_after_a_paused_restore(cluster, new_cluster):
    path, new = cluster.work / "backup", new_cluster()
    with repeating(lambda number: cluster.client.submit(f"echo {number}", hold=True)) as jobs:
        acknowledged = jobs[:]
        cluster.ok("gridmill", "backup", path)
    new.ok("gridmill", "restore", path, "--paused")
    new.ok("gridmill", "up")
    assert new.ok("qselect").split()[: len(acknowledged)] == acknowledged
    new.ok("qrls", acknowledged[2])
    assert "set server scheduling = False" in new.qmgr("print server")
    new.qmgr("set server scheduling = true")
    assert new.wait_until_finished(acknowledged[2]).exit_status == 0


def test_a_restore_forgets_the_old_servers_and_their_accounting_files(installation):
    old, new = installation("sqlite"), installation("sqlite")
    hosts = {"head": Host("h", is_server=True, address="head:1"), "node": Host("n")}
    store = old.place.open(replace(SITE, trust=Trust("secret", hosts)))
    commit(store, job(1), accounting=Lines("20270101", b"line\n"))
    store.mark_accounting("folder", "20270101", 10, drop=False)
    old.place.close()
    old.ok("gridmill", "backup", old.work / "backup")
    before = time.time()
    new.ok("gridmill", "restore", old.work / "backup")
    store = new.place.open()
    assert store.site().trust == Trust("secret", {"node": hosts["node"]})
    assert before < store.site().restored_at < time.time()
    assert (store.accounting_lines(), store.accounting_mark("folder")) == ([], Mark())


def test_an_empty_url_moves_an_installation_back_to_sqlite(installation, saved):
    cluster = installation("postgresql", remembers=True)
    assert "PostgreSQL" in cluster.ok("gridmill", "restore", saved)
    assert "gridmill.db" in cluster.ok("gridmill", "restore", saved, "--database", "")
    assert remembered(cluster.home).database == ""


def test_a_restore_needs_the_server_down_and_replaces_a_site_that_was_never_used(
    new_cluster, saved
):
    cluster = new_cluster()
    cluster.ok("gridmill", "up")
    assert "gridmill down" in cluster.refused("gridmill", "restore", saved)
    cluster.ok("gridmill", "down")
    assert "100 jobs are waiting" in cluster.ok("gridmill", "restore", saved)


def test_a_restore_refuses_a_database_that_a_server_elsewhere_is_using(installation, saved):
    cluster = installation("postgresql")
    store = cluster.place.open()
    assert "a server is using" in cluster.refused("gridmill", "restore", saved, *cluster.options)
    assert remembered(cluster.home).database == ""
    commit(store, job(1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "use",
    [
        {"next_number": 2},
        {"site": replace(SITE, queues={})},
        {"site": replace(SITE, trust=Trust(brokers={"hub": PairedBroker()}))},
    ],
)
def test_a_restore_refuses_to_replace_jobs_or_configuration(installation, saved, kind, use):
    cluster = installation(kind)
    commit(cluster.place.open(), job(1), **use)
    cluster.place.close()
    complaint = cluster.refused("gridmill", "restore", saved, *cluster.options)
    assert "already has jobs or configuration" in complaint
    assert numbers(cluster.place.open()) == [1]


def test_a_restore_that_fails_halfway_changes_nothing(installation, saved):
    cluster = installation("postgresql")
    cluster.place.open()
    cluster.place.close()
    cluster.place.sql("CREATE TYPE unnumbered_lines AS ()")  # In the way of a migration.
    before = cluster.place.contents()
    assert "cannot restore" in cluster.refused("gridmill", "restore", saved, *cluster.options)
    assert cluster.place.contents() == before
    assert remembered(cluster.home).database == ""


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda data: b"", "not a file that gridmill backup wrote"),
        (lambda data: b"#!/bin/sh\n" * 100, "not a database"),
        (lambda data: data[:68] + bytes(4) + data[72:], "not a file that gridmill backup wrote"),
        (lambda data: data[:-4096], "cut short"),
        (lambda data: data.replace(b"ana", b"ben"), "checksum"),
        (lambda data: data[:63] + b"\x63" + data[64:], "install the newer gridmill"),
    ],
    ids=["empty", "text", "foreign", "truncated", "altered", "newer"],
)
def test_a_bad_file_is_refused_before_anything_is_made(new_cluster, saved, spoil, complaint):
    cluster = new_cluster()
    saved.write_bytes(spoil(saved.read_bytes()))
    assert complaint in cluster.refused("gridmill", "restore", saved)
    assert not cluster.home.path.exists()


def test_no_damage_to_a_backup_changes_what_is_restored(saved):
    def rows():
        with backups.verified(saved) as backup, closing(Sqlite(saved.with_name("db"))) as target:
            target.run("PRAGMA synchronous = OFF")
            backups.load(backup, target, paused=False)
            return list(target.dump("jobs"))

    whole, expected, chance = saved.read_bytes(), rows(), random.Random(1)
    used = [position for position, byte in enumerate(whole) if byte]
    for position in [*range(100), *chance.sample(used[:2000], 200), *chance.sample(used, 100)]:
        damaged = bytearray(whole)
        damaged[position] ^= 1 << chance.randrange(8)
        saved.write_bytes(damaged)
        with suppress(SetupError):
            assert rows() == expected


def test_a_backup_that_fails_leaves_the_last_one(installation):
    cluster = installation("sqlite")
    path = cluster.work / "backup"
    path.write_text("the last one")
    cluster.home.database.write_text("this is not a database, although it has the name of one")
    assert "no backup was written" in cluster.refused("gridmill", "backup", path)
    assert [each.read_text() for each in cluster.work.iterdir()] == ["the last one"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_backup_that_runs_out_of_room_says_so_and_leaves_nothing(installation, kind):
    cluster = installation(kind, remembers=True)
    blobs = {bytes([number]): bytes(2**20) for number in range(8)}
    commit(cluster.place.open(), job(1), blobs=blobs)
    limit = ["prlimit", f"--fsize={2**20}"]
    assert "no backup was written" in cluster.refused("gridmill", "backup", "file", prefix=limit)
    assert list(cluster.work.iterdir()) == []


def test_a_backup_replaces_only_a_plain_file_outside_the_state(installation):
    cluster = installation("sqlite")
    assert "own files" in cluster.refused("gridmill", "backup", cluster.home.database)
    assert "not a plain file" in cluster.refused("gridmill", "backup", cluster.work)


def test_only_the_owner_can_back_up_or_restore(site, users):
    for command in ("backup", "restore"):
        assert "only its owner" in site.refused("gridmill", command, "file", user=users.ana)
