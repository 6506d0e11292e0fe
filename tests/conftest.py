import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from harness import slurm as real_slurm
from harness import users as accounts
from harness.cluster import Cluster

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail the run if any test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session", autouse=True)
def _no_output_in_the_real_home():
    """A job starts in its account's home, whatever $HOME its `qsub` had."""
    home = Path(pwd.getpwuid(os.geteuid()).pw_dir)
    before = set(home.glob("*.[oe][0-9]*"))
    yield
    assert set(home.glob("*.[oe][0-9]*")) <= before, "some Grid Engine job lacks -cwd"


@pytest.fixture
def new_cluster():
    """Makes installations that have not been started, and clears them away afterwards."""
    made = []
    yield lambda **options: made.append(Cluster(**options)) or made[-1]
    for each in made:
        each.close()


@pytest.fixture
def cluster(new_cluster):
    """An installation of two slots, for this test alone."""
    return new_cluster().up()


@pytest.fixture(scope="session")
def _shared_cluster():
    cluster = Cluster().up(slots=4)
    yield cluster
    cluster.close()


@pytest.fixture
def shared(_shared_cluster):
    """An installation of four slots, for tests that neither configure nor crash it."""
    yield _shared_cluster
    _shared_cluster.ok("qdel", "-W", "0", "all")
    _shared_cluster.client.wait_all([job.id for job in _shared_cluster.client.jobs()], timeout=60)
    for path in _shared_cluster.work.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture(scope="session")
def root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.fixture(scope="session")
def namespaces(root):
    if (
        not shutil.which("unshare")
        or subprocess.run(["unshare", "-mu", "true"], check=False).returncode
    ):
        pytest.skip("needs unshare, and the right to make namespaces")


@pytest.fixture(scope="session")
def users(root):
    """Real accounts: ana, who is also in the group `lab`, ben and cyd. All can run `commands`."""
    interpreter = accounts.public_interpreter()
    if not interpreter or not shutil.which("useradd"):
        pytest.skip("needs useradd, and a Python that other users can read")
    folder = Path(tempfile.mkdtemp(prefix="gm-users-", dir="/tmp"))
    folder.chmod(0o755)
    lab, ana, ben, cyd = (f"{name}{os.getpid()}" for name in ("lab", "ana", "ben", "cyd"))
    accounts.administer("groupadd", lab)
    yield SimpleNamespace(
        lab=lab,
        ana=accounts.add_user(ana, folder / "ana", "--groups", lab),
        ben=accounts.add_user(ben, folder / "ben"),
        cyd=accounts.add_user(cyd, folder / "cyd"),
        commands=accounts.install_publicly(folder / "venv", interpreter),
    )
    for name in (ana, ben, cyd):
        accounts.administer("userdel", "--force", name)
    accounts.administer("groupdel", lab)
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def _homes_as_they_were(request):
    """The accounts outlast a test, so what it adds to their homes must not."""
    if "users" not in request.fixturenames:
        yield
        return
    users = request.getfixturevalue("users")
    homes = (users.ana.home, users.ben.home, users.cyd.home)
    before = {path for home in homes for path in home.iterdir()}
    yield
    added = {path for home in homes for path in home.iterdir()} - before
    subprocess.run(["rm", "-rf", "--", *added], check=True)


@pytest.fixture
def site(users, new_cluster):
    """An installation that root started, for those users."""
    return new_cluster(commands=users.commands).up()


@pytest.fixture(scope="session")
def slurm(namespaces):
    """Real Slurm, started once. See `harness.slurm` for its partitions."""
    if not real_slurm.is_installed():
        pytest.skip("needs Slurm: benchmarks/peers/slurm install")
    peer = real_slurm.Slurm()
    try:
        yield peer.up()
    finally:
        peer.close()


@pytest.fixture
def slurm_site(slurm, users):
    """Like `site`, with the queue `far` as well, which runs on Slurm's default partition."""
    cluster = real_slurm.SlurmSite(slurm, commands=users.commands)
    try:
        yield cluster.up()
    finally:
        cluster.close()
        slurm.reset()
