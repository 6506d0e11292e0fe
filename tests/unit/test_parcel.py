"""What a run has for other hosts, while it is still on its node."""

import errno
import os
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from gridmill.link.home import Home
from gridmill.link.node import RunId, SandboxPlan
from gridmill.model.outcome import Cause, Outcome
from gridmill.node.transfer import sandbox
from gridmill.node.transfer.parcel import Parcel

RECORD = SimpleNamespace(
    run=RunId(1, 1, 1), token="t", owner=SimpleNamespace(uid=0), sandbox=SandboxPlan()
)


@pytest.fixture
def parcel(tmp_path):
    home = Home(tmp_path)
    home.undelivered.mkdir(parents=True)
    parcel = Parcel(home, RECORD)
    with parcel.adding_tree(0) as file:
        file.write(b"results")
    return parcel


def test_parcel_that_cannot_be_synced_is_still_to_be_delivered(parcel):
    with patch.object(os, "fsync", side_effect=OSError(errno.ENOSPC, "no space")):
        assert parcel.seal()


@pytest.mark.parametrize("cause", [Cause.REBOOT, Cause.UNKNOWN, Cause.WALLTIME])
def test_sandbox_that_an_earlier_shepherd_packed_up_is_not_replaced(parcel, tmp_path, cause):
    with patch.object(sandbox, "_in_folder", lambda _: nullcontext(bytes(tmp_path / "gone"))):
        assert not sandbox.pack_up(parcel, RECORD, Outcome(cause, 0), lambda: False)
    assert (parcel.folder / "stageout-0").read_bytes() == b"results"
