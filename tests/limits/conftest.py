"""Each test here that takes an installation runs with this machine's cgroups, and with none."""

import pytest

from harness.contained import Contained


@pytest.fixture(scope="session", params=["cgroups", "polling"])
def method(request):
    return request.param


@pytest.fixture(scope="session")
def _node(method):
    node = Contained(polling=method == "polling")
    try:
        yield node.up(slots=4)
    finally:
        node.close()


@pytest.fixture
def node(_node):
    """An installation that the tests share."""
    yield _node
    if left := [job.id for job in _node.client.jobs() if not job.cause]:
        _node.run("qdel", "-W", "0", *left)
        _node.client.wait_all(left, timeout=60)
    _node.qmgr(
        "unset server configuration.execd_params; unset queue batch resources_default.mem, "
        f"resources_max.mem; unset server configuration.execd_params@{_node.name}"
    )


@pytest.fixture
def new_node(method):
    """One for this test alone, which has not been started."""
    node = Contained(polling=method == "polling")
    yield node
    node.close()
