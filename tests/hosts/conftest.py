import pytest


@pytest.fixture
def head(lab):
    """A server with no slots of its own."""
    return lab.server()
