"""Lending an installation to one test after another, each of which finds it as it was."""

import re
import shutil
from contextlib import contextmanager

from gridmill.link.api import SiteFile
from harness.waiting import eventually

_KEEPING_NONE = SiteFile("qmgr", "harness", b"set server keep_completed = 0")
"""Empties the listing, at less cost than another `qmgr` after every test."""
_PRINT = "print server; print node @default"
_SETTING = re.compile(r"set (.+?) \+?= .*")


class Lender:
    """It takes back jobs, files and all that `qmgr` prints.

    Job numbers go on rising, and the history and the usage remain. A test that counts on those,
    makes a reservation, changes a starter environment or stops a daemon needs its own.
    """

    def __init__(self, cluster):
        self.cluster = cluster
        self._configuration = _statements(cluster.qmgr(_PRINT))
        self._files = set(cluster.root.iterdir())

    @contextmanager
    def loan(self):
        yield self.cluster
        cluster, jobs = self.cluster, self.cluster.client.jobs()
        if unfinished := [job.id for job in jobs if job.ended_at is None]:
            cluster.ok("qdel", "-W", "0", "all")
            cluster.client.wait_all(unfinished, timeout=60)
        for path in {*cluster.root.iterdir(), *cluster.work.iterdir()} - self._files:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        if jobs:
            cluster.client.adopt([_KEEPING_NONE], apply=True)
            eventually(lambda: not cluster.client.jobs())
        self._undo(_statements(cluster.qmgr(f"unset server keep_completed; {_PRINT}")))

    def _undo(self, found):
        if found != self._configuration:
            added = [each for each in found if each not in self._configuration]
            lost = [each for each in self._configuration if each not in found]
            script = [*map(_undoing, reversed(added)), *lost, _PRINT]
            found = _statements(self.cluster.ok("qmgr", stdin="\n".join(script)))
        assert found == self._configuration, found


def _statements(printed):
    return [line for line in printed.splitlines() if not line.startswith("#")]


def _undoing(statement):
    if setting := _SETTING.fullmatch(statement):
        return f"unset {setting[1]}"
    return statement.replace("create", "delete", 1)
