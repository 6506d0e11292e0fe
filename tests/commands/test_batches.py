"""What a request of many jobs costs the server."""

from contextlib import closing

from gridmill.link import api
from gridmill.server.store import Store
from harness.embedded import Embedded


def test_jobs_that_come_together_look_up_what_they_all_depend_on_only_once(monkeypatch):
    looked_up, look_up = [], Store.job
    monkeypatch.setattr(Store, "job", lambda *given: looked_up.append(given) or look_up(*given))
    with closing(Embedded()) as server:
        server.run("qsub", "-h", "-t", "1-3", stdin="true")
        options = [b"-W", b"depend=afterok:1[2]"]
        assert server.call(api.Submit([b"true"] * 100, "job", options, {}, {}, b"/", 0, None))
    assert len(looked_up) < 5
