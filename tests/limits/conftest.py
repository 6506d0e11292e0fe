"""Each test here that takes an installation runs with this machine's cgroups, and with none."""

from contextlib import closing

import pytest

from harness.contained import Contained
from harness.lending import Lender


@pytest.fixture(scope="session", params=["cgroups", "polling"])
def method(request):
    return request.param


@pytest.fixture(scope="session")
def _node(method):
    with closing(Contained(polling=method == "polling")) as node:
        yield Lender(node.up(slots=4))


@pytest.fixture
def node(_node):
    """An installation that the tests share."""
    with _node.loan() as node:
        yield node


@pytest.fixture
def new_node(method):
    """One for this test alone, which has not been started."""
    with closing(Contained(polling=method == "polling")) as node:
        yield node
