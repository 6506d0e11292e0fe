"""Every stated limit, just below and just above, under a cap on CPU time and memory."""

import re
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from fuzz.stated_limits import LIMITS, MODULES, UNITS, Heavy
from fuzz.trials import TRUE

from gridmill import GridmillError, State
from harness.cluster import Cluster
from harness.fuzzing import cpu_limit
from harness.meter import metered
from harness.ports import free_port
from harness.waiting import eventually

ROOT = Path(__file__).parents[2]
SCALES = {
    **{unit: 1024**power for power, k in enumerate("KMG", 1) for unit in (f"{k}iB", f"{k}i")},
    "": 1,
    "s": 1,
    "hour": 3600,
    "day": 86400,
    "days": 86400,
}
AMOUNT = rf"(?<![\w,])(\d+(?:,\d{{3}})*|an?)(?: ({'|'.join(filter(None, SCALES))})\b)?"
# Of an eighth of the input, work that is quadratic takes a 64th. The rest of the room is for noise.
FRACTION, MOST_GROWTH, NOISE_CPU_S, NOISE_MEGABYTES = 8, 24, 2, 100


def is_campaign(config):
    return config.getoption("--fuzz-times") > 1


def pytest_generate_tests(metafunc):
    """CI fails on a skip, so what is left to the long campaign is not collected."""
    if "row" in metafunc.fixturenames:
        in_ci = Heavy.BELOW if "just_above" in metafunc.function.__name__ else Heavy.NOTHING
        heaviest = Heavy.BOTH if is_campaign(metafunc.config) else in_ci
        rows = [row for row in LIMITS if row.trial and row.heavy <= heaviest]
        metafunc.parametrize("row", rows, ids=lambda row: row.name)


@contextmanager
def new_site():
    """Its node is large enough for any request, and its broker has started."""
    with closing(Cluster()) as site:
        site.ok("gridmill", "up", "--slots", 4096, "--listen", f"127.0.0.1:{free_port()}")
        site.qmgr("set server login_shell = false")
        site.client.grid.cancel(site.client.grid.submit(TRUE, register_only=True))
        yield site


@pytest.fixture(scope="module")
def _common_site():
    with new_site() as site:
        yield site


@pytest.fixture
def site(request, row):
    """A heavy test has its own, since what it leaves would slow the next."""
    if row.heavy and is_campaign(request.config):
        with new_site() as site:
            yield site
    else:
        yield (site := request.getfixturevalue("_common_site"))
        site.ok("qdel", "all")


def unfinished(site):
    counts = site.client.status().jobs
    return sum(counts.values()) - counts[State.FINISHED], site.client.grid.summary().jobs


def attempt(site, row, amount):
    """Return the cost, and the refusal if there is one, after which all must be as it was."""
    given = [row.given(site, amount)] if row.given else []
    before, refusal = unfinished(site), None
    daemons = [site.pid_of(name) for name in ("server", "broker")]
    with metered(*daemons) as cost, cpu_limit(row.cpu_s):
        try:
            row.trial(site, amount, *given)
        except GridmillError as error:
            refusal = str(error)
    print(f"{amount:,}: {cost.cpu_s:.2f} s of CPU time, {cost.megabytes:.0f} MB")
    assert cost.cpu_s <= row.cpu_s
    assert cost.megabytes <= row.megabytes
    assert [site.pid_of(name) for name in ("server", "broker")] == daemons
    if refusal:
        eventually(lambda: unfinished(site) == before)
    return cost, refusal


def test_just_below_a_limit_works_at_a_cost_that_grows_no_faster_than_the_input(site, row):
    amount = row.amount - row.margin
    small, refusal = attempt(site, row, amount // FRACTION)
    assert refusal is None
    large, refusal = attempt(site, row, amount)
    assert refusal is None
    assert large.cpu_s <= MOST_GROWTH * small.cpu_s + NOISE_CPU_S
    assert large.megabytes <= MOST_GROWTH * max(small.megabytes, 0) + NOISE_MEGABYTES


def test_just_above_a_limit_is_refused_by_name_and_changes_nothing(site, row):
    earlier = site.client.submit("true", hold=True)
    _, refusal = attempt(site, row, row.amount + 1)
    assert (row.named or str(row.amount)) in (refusal or "").replace(",", "")
    assert site.state(earlier) is State.HELD


def test_every_limit_in_the_code_has_a_row():
    in_code = {
        f"{prefix}.{name}"
        for prefix, module in MODULES.items()
        for name in vars(module).keys() - UNITS
        if name.isupper()
    }
    assert in_code == {row.name.split()[0] for row in LIMITS if not row.own}


def test_the_manual_states_the_amounts_that_the_code_has():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    manual = " ".join(word for page in pages for word in page.read_text().split())
    stated, in_code = {}, {}
    for row in LIMITS:
        for words in (row.stated or "").splitlines():
            found = re.findall(re.escape(words).replace(r"\{\}", AMOUNT), manual)
            stated[words], in_code[words] = {amount_of(*each) for each in found}, {row.amount}
    assert stated == in_code


def amount_of(number, unit):
    return (1 if number.isalpha() else int(number.replace(",", ""))) * SCALES[unit]
