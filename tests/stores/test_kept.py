"""What each version has stored opens whole. See `stores.keeping` for where that comes from."""

import os
from contextlib import closing

import pytest

from gridmill import __version__
from gridmill.broker import backups as broker_backups
from gridmill.link.home import Home
from gridmill.model.errors import SetupError
from gridmill.model.ids import WHOLE
from gridmill.server.store import backups
from gridmill.server.store.postgres import take_over
from gridmill.server.store.sqlite import Sqlite
from stores import contents
from stores.keeping import VERSIONS, expectations, unpack
from stores.support import InFile, InPostgres

RETIRED = {
    ("0.2.0", "journal", "warning_seconds"): "the old shepherd, which runs on, sends that warning"
}
"""Fields that are no longer read, and why nothing is lost by that."""


def as_far_as(expected, found):
    """Leave out the fields that have been added since."""
    if isinstance(expected, dict) and isinstance(found, dict) and expected:
        return {key: as_far_as(expected[key], found[key]) for key in expected if key in found}
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(as_far_as, expected, found))
    return found


def assert_whole(found, expected):
    assert sorted(found) == sorted(expected)
    for name, value in expected.items():
        assert as_far_as(value, found[name]) == value, name


def test_this_version_has_kept_a_store():
    assert __version__ in VERSIONS, "run: make kept-store"


@pytest.mark.parametrize("version", VERSIONS)
def test_a_crashed_installation_opens_whole_and_again_once_it_is_migrated(version, tmp_path):
    home, expected = unpack(version, tmp_path), expectations(version)
    for writer, kind, field in RETIRED:
        for name in (name for name in expected if writer == version and name.startswith(kind)):
            del expected[name][field]
    for _ in range(2):
        assert_whole(contents.of_installation(home), expected)


@pytest.mark.parametrize("version", VERSIONS)
def test_accounting_that_a_crash_cut_short_is_made_whole(version, tmp_path):
    home = unpack(version, tmp_path)
    day = max(home.accounting.iterdir())
    *final, last = day.read_bytes().splitlines(keepends=True)
    os.truncate(day, sum(map(len, final)))
    contents.of_installation(home)
    assert day.read_bytes().splitlines(keepends=True)[-1] == last


@pytest.mark.parametrize("version", VERSIONS)
def test_a_backup_loads_whole_into_either_database(version, place, tmp_path):
    old, new = unpack(version, tmp_path / "old"), Home(tmp_path / "new")
    new.state.mkdir(parents=True)
    if not (path := old.path / "backup").exists():  # That version could make none.
        path.touch()
        with closing(Sqlite(old.database)) as source:
            backups.save(source, path)
            assert source.version() == 1
    target = take_over(place.url) if isinstance(place, InPostgres) else Sqlite(place.path)
    with closing(target), backups.verified(path) as backup:
        backups.load(backup, target, paused=False)
        broker_backups.load(backup, new)

    found = contents.of_server(place.open())
    found |= contents.of_broker(new.broker_database) if new.broker_database.exists() else {}
    expected = {
        name: value
        for name, value in expectations(version).items()
        if not name.startswith(("journal", "accounting"))
    }
    expected["site"].pop("restored_at", None)
    expected["site"].get("trust", {}).pop("hosts", None)
    assert_whole(found, expected)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_server_takes_it_up_and_shows_every_job_in_every_dialect(version, new_cluster):
    cluster = new_cluster()
    cluster.home.prepare()
    unpack(version, cluster.home.path)
    cluster.ok("gridmill", "up", "--slots", "0")
    stored = [value for name, value in expectations(version).items() if name.startswith("job ")]
    jobs = [job for job in stored if job["key"]["task"] == WHOLE]
    ids = [f"{job['key']['number']}{'[]' * bool(job['array'])}" for job in jobs]
    assert [job.name for job in cluster.client.jobs(ids)] == [job["spec"]["name"] for job in jobs]
    assert cluster.ok("qstat", "-f", *ids).count("Job Id:") == len(ids)
    assert "dependent" in cluster.ok("qstat", "-f", "-F", "json")
    assert "dependent" in cluster.ok("qstat", "-xml", "-u", "*")
    assert "resources_default.neednodes = vision" in cluster.qmgr("print server")
    assert int(cluster.qsub("true", "-h").partition(".")[0]) >= expectations(version)["next number"]


def test_a_migration_that_fails_changes_nothing(tmp_path):
    old = InFile(unpack(VERSIONS[0], tmp_path).database)
    old.sql("CREATE TABLE accounting_marks (in_the_way)")
    before = old.contents()
    with pytest.raises(SetupError, match="already exists"):
        old.open()
    assert old.contents() == before
