"""The accounting files of two servers that take turns with one store."""

import random
import shutil

import pytest

from gridmill.server.accounting import AccountingLog
from gridmill.server.store import Lines
from stores.support import commit, job

DAY = "20270101"


@pytest.fixture
def folders(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    return tmp_path / "a", tmp_path / "b"


def record(store, log, word, day=DAY):
    """Commit a line, and append it unless there is no log: the server died in between."""
    lines = Lines(day, f"{word}\n".encode())
    commit(store, job(1), accounting=lines)
    if log:
        log.append(lines)


def words(folder):
    return [word for path in sorted(folder.iterdir()) for word in path.read_text().split()]


def test_the_last_lines_of_a_failed_server_are_in_both_folders_until_it_is_back(store, folders):
    here, there = folders
    log = AccountingLog(here, store)
    record(store, log, "final")
    log.checkpoint()
    record(store, log, "appended")
    record(store, None, "committed")

    record(store, AccountingLog(there, store), "later")
    assert words(here) == ["final", "appended"]
    assert words(there) == ["appended", "committed", "later"]

    AccountingLog(here, store)
    AccountingLog(there, store)
    assert (words(here), words(there)) == (["final", "later"], ["appended", "committed"])


def test_a_renamed_folder_gets_no_line_twice(store, folders):
    log = AccountingLog(folders[0], store)
    for word in ("one", "two"):
        record(store, log, word)
    renamed = folders[0].rename(folders[0].with_name("renamed"))
    AccountingLog(renamed, store)
    assert words(renamed) == ["one", "two"]


def test_a_copied_folder_is_not_cut_to_the_length_of_the_original(store, folders):
    here, there = folders
    record(store, AccountingLog(here, store), "shared")
    shutil.copytree(here, there, dirs_exist_ok=True)
    log = AccountingLog(here, store)
    record(store, log, "longer-than-the-other")
    log.checkpoint()
    record(store, None, "b")
    AccountingLog(there, store)
    record(store, None, "a")
    AccountingLog(here, store)
    assert (words(here), words(there)) == (
        ["shared", "longer-than-the-other", "a"],
        ["shared", "b"],
    )


@pytest.mark.parametrize("seed", range(3))
def test_however_servers_fail_no_line_is_lost_and_each_ends_up_once(store, folders, seed):
    chance, written = random.Random(seed), []
    for _ in range(40):
        log = AccountingLog(chance.choice(folders), store)
        assert {*words(folders[0]), *words(folders[1])} == set(written)
        assert all(len(words(folder)) == len(set(words(folder))) for folder in folders)
        for _ in range(chance.randrange(4)):
            written.append(str(len(written)))
            # The servers' clocks need not agree about the day.
            day = str(int(DAY) + len(written) // 20 + chance.randrange(2))
            log = log if chance.random() < 0.8 else None
            record(store, log, written[-1], day)
            if log and chance.random() < 0.3:
                log.checkpoint()
    for folder in folders:
        AccountingLog(folder, store)
    assert sorted(words(folders[0]) + words(folders[1]), key=int) == written
