"""The files that one shepherd gives to one run after another."""

import os

import pytest

from gridmill.link.home import Home
from gridmill.link.node import Layout
from gridmill.node.spool import Spool


def test_an_input_that_is_kept_open_never_shows_the_next_runs(tmp_path):
    home = Home(tmp_path)
    (home.spool / "shepherd").mkdir(parents=True)
    spool = Spool(home, "shepherd")
    with spool.open_input(b"ana's") as first, spool.open_input(b"ben's") as second:
        assert (first.read(), second.read()) == (b"ana's", b"ben's")


@pytest.mark.parametrize(("is_another", "has_hooks"), [(False, False), (True, True), (True, False)])
def test_each_run_finds_its_own_node_file(tmp_path, monkeypatch, is_another, has_hooks):
    monkeypatch.setattr(os, "fchown", lambda *_: None)  # It would take root.
    home = Home(tmp_path)
    (home.spool / "shepherd").mkdir(parents=True)
    spool, path = Spool(home, "shepherd"), home.spool / "shepherd" / "hosts"
    for hosts in (b"n1\n", b"n1\n", b"n2\n", b"n1\n"):
        layout = Layout({}, (), b"PBS_NODEFILE", hosts, "")
        spool.fill(b"true", os.geteuid() + is_another, layout, has_hooks=has_hooks)
        assert path.read_bytes() == hosts
        if has_hooks or not is_another:
            path.write_text("edited by the run or its prologue")
