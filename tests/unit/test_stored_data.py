from unittest.mock import patch

import pytest

from gridmill.dialects.torque.config.edits import revived
from gridmill.link.node import RunId
from gridmill.model.errors import SetupError
from gridmill.model.job import Owner
from gridmill.model.settings import Settings
from gridmill.node.journal import Journal
from gridmill.node.records import RunRecord


def record(number):
    return RunRecord(
        RunId(number, -1, 1), Owner(1, "ana", 1, "lab"), "t", b"/s", "a", "a", "b", 0, 2
    )


def test_a_journal_cut_at_any_byte_keeps_every_whole_record_and_takes_more(tmp_path):
    path = tmp_path / "journal"
    journal, ends = Journal(path), []
    for number in (1, 2):
        journal.put(record(number))
        journal.commit()
        ends.append(path.stat().st_size - len(b"\n"))
    whole = path.read_bytes()
    for size in range(0, len(whole) + 1, 7):
        for tail in (b"", b"\0" * 512):
            path.write_bytes(whole[:size] + tail)
            reopened = Journal(path)
            reopened.put(record(3))
            reopened.commit()
            kept = [number for number, end in enumerate(ends, 1) if end <= size]
            assert list(Journal(path).runs.values()) == [record(number) for number in [*kept, 3]]


def test_a_journal_stays_small_however_many_runs_pass_through(tmp_path):
    journal = Journal(tmp_path / "journal")
    journal.put(record(0))
    for number in range(1, 50_001):
        journal.put(record(number))
        journal.forget(record(number).run)
        if number % 1000 == 0:
            journal.commit()
    assert (tmp_path / "journal").stat().st_size < 4_000_000
    assert list(Journal(tmp_path / "journal").runs.values()) == [record(0)]


def test_a_run_that_is_forgotten_while_the_disk_is_full_does_not_come_back(tmp_path):
    journal = Journal(tmp_path / "journal")
    journal.put(record(1))
    journal.commit()
    journal.forget(record(1).run)
    journal.put(record(2))
    with patch("os.write", side_effect=OSError("full")), pytest.raises(OSError, match="full"):
        journal.commit()
    journal.commit()
    assert list(Journal(tmp_path / "journal").runs.values()) == [record(2)]


def test_attributes_that_were_stored_without_effect_get_theirs():
    stored = {
        "submit_hosts": ("login1", "login2"),
        "node_check_rate": ("150",),
        "allow_node_submit": ("perhaps",),
        "log_events": ("511",),
    }
    settings = revived(Settings(inert=stored))
    assert (settings.submit_hosts, settings.node_check_rate) == (("login1", "login2"), 150)
    assert (settings.allow_node_submit, settings.inert) == (None, {"log_events": ("511",)})
    assert revived(settings) is settings


def test_a_journal_from_a_later_version_is_refused(tmp_path):
    (tmp_path / "journal").write_text('{"type":"Journal","version":99}\n')
    with pytest.raises(SetupError, match="version 99"):
        Journal(tmp_path / "journal")
