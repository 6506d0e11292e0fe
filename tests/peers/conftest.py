import pytest

from harness import gridengine


@pytest.fixture(scope="session")
def real_grid_engine(namespaces):
    """Started once for all the tests that compare with it, so none may count on a job's number."""
    if not gridengine.is_installed():
        pytest.skip("needs Grid Engine: benchmarks/peers/gridengine install")
    peer = gridengine.GridEngine()
    try:
        yield peer.up()
    finally:
        peer.close()
