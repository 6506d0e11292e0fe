"""What a run has for other hosts, while it is still on its node."""

import errno
import os
from types import SimpleNamespace
from unittest.mock import patch

from gridmill.link.home import Home
from gridmill.link.node import RunId
from gridmill.node.transfer.parcel import Parcel


def test_parcel_that_cannot_be_synced_is_still_to_be_delivered(tmp_path):
    home = Home(tmp_path)
    home.undelivered.mkdir(parents=True)
    parcel = Parcel(
        home, SimpleNamespace(run=RunId(1, 1, 1), token="t", owner=SimpleNamespace(uid=0))
    )
    with parcel.adding_tree(0) as file:
        file.write(b"results")
    with patch.object(os, "fsync", side_effect=OSError(errno.ENOSPC, "no space")):
        assert parcel.seal()
