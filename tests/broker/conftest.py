from contextlib import closing

import pytest

from harness.cluster import Cluster
from harness.lending import Lender


@pytest.fixture(scope="session")
def _hub():
    with closing(Cluster()) as cluster:
        yield Lender(cluster.up(slots=4))


@pytest.fixture
def hub(_hub, monkeypatch):
    """Like `shared`, but with a broker, and with the test in its work folder."""
    with _hub.loan() as hub:
        monkeypatch.chdir(hub.work)
        yield hub
        ids = [job.id for job in hub.client.grid.jobs() if not job.has_ended]
        hub.client.grid.cancel(ids)
        hub.client.grid.wait_all(ids, timeout=60)
