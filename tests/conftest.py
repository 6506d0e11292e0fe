import gc
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from harness import slurm as real_slurm
from harness import users as accounts
from harness.cluster import Cluster
from harness.hosts import Lab
from harness.lending import Lender
from harness.needs import needs

EVERYDAY_FOLDERS = {"broker", "commands", "core", "grid", "sites", "terminal", "unit"}
"""`make test` runs what is quick in these and needs nothing. All else is marked `extended`."""

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# It would draw constants from whichever of our modules the earlier tests happen to have imported.
providers.is_local_module_file = lambda _: False


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail the run if any test is skipped")


def pytest_configure():
    """Keep from the tests, and their children, all that depends on how pytest was started."""
    os.umask(0o022)
    for name in list(os.environ):
        if name in ("TZ", "GRIDMILL_HOME", "GRIDMILL_DIALECT") or name.startswith(("PBS_", "SGE_")):
            del os.environ[name]
    time.tzset()
    # A shell ignores these for a job in the background, and nohup the last.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        folder = item.path.relative_to(Path(__file__).parent).parts[0]
        has_needs = "root" in item.fixturenames or item.get_closest_marker("needs")
        if has_needs or folder not in EVERYDAY_FOLDERS:
            item.add_marker("extended")
    # The longest go first, or one worker would still be at them when the others have finished.
    items.sort(key=lambda item: not item.get_closest_marker("timeout"))


def pytest_collection_finish():
    gc.freeze()  # Or a test that counts its CPU time might pay for a sweep of all the others.


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        needs(*marker.args)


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
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(Cluster(**options)))


@pytest.fixture
def cluster(new_cluster):
    """An installation of two slots, for this test alone."""
    return new_cluster().up()


@pytest.fixture(scope="session")
def _lender():
    with closing(Cluster()) as cluster:
        yield Lender(cluster.up(slots=4))


@pytest.fixture
def shared(_lender):
    """An installation of four slots that other tests have used. See `Lender`."""
    with _lender.loan() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.fixture(scope="session")
def namespaces(root):
    needs("unshare")
    if subprocess.run(["unshare", "-mu", "true"], check=False).returncode:
        pytest.skip("needs the right to make namespaces")


@pytest.fixture(scope="session")
def users(root):
    """Real accounts: ana, who is also in the group `lab`, ben and cyd. All can run `commands`."""
    needs("useradd")
    if not (interpreter := accounts.public_interpreter()):
        pytest.skip("needs a Python that other users can read")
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
    if not {"users", "root"} <= set(request.fixturenames):  # A parameter may be called users too.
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


@pytest.fixture
def lab(users, namespaces):
    """Makes machines on a network of their own."""
    needs("ip", "nsenter", "setpriv", "/usr/sbin/munged", "faketime", "/dev/net/tun")
    lab = Lab(users.commands)
    with lab.closing:
        yield lab


@pytest.fixture(scope="session")
def slurm(namespaces):
    """Real Slurm, started once. See `harness.slurm` for its partitions."""
    if not real_slurm.is_installed():
        pytest.skip("needs Slurm: benchmarks/peers/slurm install")
    with closing(real_slurm.Slurm()) as peer:
        yield peer.up()


@pytest.fixture
def slurm_site(slurm, users):
    """Like `site`, with the queue `far` as well, which runs on Slurm's default partition."""
    with ExitStack() as stack:
        stack.callback(slurm.reset)
        cluster = real_slurm.SlurmSite(slurm, commands=users.commands)
        stack.callback(cluster.close)
        yield cluster.up()
