"""The TMPDIRs that one shepherd gives to one run after another."""

import os
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from gridmill.node import scratch
from gridmill.node.userfiles import remove_scratch


@pytest.fixture
def coarse_clock(monkeypatch):
    """As on a file system whose times have two seconds to a tick."""

    def lstat(path, real=os.lstat, **options):
        found = real(path, **options)
        ticks = {f"st_{each}time_ns": found[at] // 2 for each, at in (("m", 8), ("c", 9))}
        return os.stat_result(found, ticks)

    monkeypatch.setattr(os, "lstat", lstat)
    monkeypatch.setattr(scratch, "acting_as", nullcontext)


@pytest.mark.usefixtures("coarse_clock")
@pytest.mark.parametrize("is_touched", [False, True])
def test_only_a_folder_in_which_nothing_has_been_put_is_passed_on(tmp_path, is_touched):
    folders, first = scratch.Scratch(), tmp_path / "first"
    folders.make(bytes(first), None)
    if is_touched:
        (first / "left").touch()
    folders.clear(SimpleNamespace(owner="ana", scratch=bytes(first)))
    assert not first.exists()
    assert (folders.spare is None) == is_touched
    folders.make(bytes(tmp_path / "second"), None)
    assert [each.name for each in tmp_path.rglob("*")] == ["second"]


@pytest.mark.usefixtures("coarse_clock")
@pytest.mark.parametrize("is_wanted", [False, True])
def test_what_is_put_in_a_spare_folder_is_neither_passed_on_nor_left(tmp_path, is_wanted):
    folders, first = scratch.Scratch(), bytes(tmp_path / "first")
    folders.make(first, None)
    folders.clear(SimpleNamespace(owner="ana", scratch=first))
    (spare,) = tmp_path.iterdir()
    (spare / "late").touch()
    if is_wanted:
        folders.make(bytes(tmp_path / "second"), None)
    folders.drop_spare()
    assert [each.name for each in tmp_path.rglob("*")] == ["second"] * is_wanted


def test_anothers_link_in_place_of_a_folder_is_not_followed(tmp_path, monkeypatch):
    target, link = tmp_path / "target", tmp_path / "link"
    target.mkdir()
    target.chmod(0o750)
    link.symlink_to(target)
    monkeypatch.setattr(os, "rmdir", Mock(side_effect=PermissionError))  # As in a sticky folder.
    with pytest.raises(NotADirectoryError):
        remove_scratch(bytes(link))
    assert target.stat().st_mode & 0o777 == 0o750
