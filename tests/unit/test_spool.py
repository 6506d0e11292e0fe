"""The files that one shepherd gives to one run after another."""

from gridmill.link.home import Home
from gridmill.node.spool import Spool


def test_an_input_that_is_kept_open_never_shows_the_next_runs(tmp_path):
    home = Home(tmp_path)
    (home.spool / "shepherd").mkdir(parents=True)
    spool = Spool(home, "shepherd")
    with spool.open_input(b"ana's") as first, spool.open_input(b"ben's") as second:
        assert (first.read(), second.read()) == (b"ana's", b"ben's")
