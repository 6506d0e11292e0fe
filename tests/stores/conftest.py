import pytest

from harness import postgres as private
from stores.support import InFile, InPostgres


@pytest.fixture(scope="session")
def postgres():
    if private.programs() is None:
        pytest.skip("needs Debian's postgresql")
    server = private.Postgres()
    yield server
    server.close()


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def place(request, tmp_path):
    """Somewhere empty to keep the state, in each database."""
    if request.param == "sqlite":
        place = InFile(tmp_path / "db")
    else:
        place = InPostgres(request.getfixturevalue("postgres"), request.getfixturevalue("url"))
    yield place
    place.close()


@pytest.fixture
def store(place):
    return place.open()
