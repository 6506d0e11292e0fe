import pytest

from harness.cluster import Cluster


@pytest.fixture(scope="session")
def _hub():
    cluster = Cluster().up(slots=4)
    yield cluster
    cluster.close()


@pytest.fixture
def hub(_hub, monkeypatch):
    """An installation for tests that neither configure nor crash it, in its work folder."""
    monkeypatch.chdir(_hub.work)
    yield _hub
    ids = [job.id for job in _hub.client.grid.jobs() if not job.has_ended]
    _hub.client.grid.cancel(ids)
    _hub.client.grid.wait_all(ids, timeout=60)
