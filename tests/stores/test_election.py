"""Servers that contend for one PostgreSQL database."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from gridmill.model.errors import SetupError
from gridmill.server.store import StoreError
from gridmill.server.store.postgres import Election, Postgres
from harness import postgres as private
from harness.waiting import eventually
from stores.support import SITE, InPostgres, LostError, commit, job, lose, numbers

LEASE, PEN = 1, 2
PROMISED_SECONDS = 10


class Contender:
    def __init__(self, path, *arguments, prefix=()):
        self._path = path
        with path.open("wb") as output:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-m", "stores.contender", *arguments],
                cwd=Path(__file__).parents[1],
                stdout=output,
            )

    def said(self, word):
        """Wait for a line that begins with `word`, and return it."""
        return eventually(
            lambda: next((line for line in self._lines() if line.startswith(word)), None),
            PROMISED_SECONDS,
        )

    def wait_until_active(self):
        self.epoch = int(self.said("won").split()[1])
        eventually(self.acknowledged)
        return self

    def acknowledged(self):
        return [int(line) for line in self._lines() if line.isdigit()]

    def _lines(self):
        return self._path.read_text().split("\n")[:-1]


@pytest.fixture
def contend(url, tmp_path):
    started = []

    def start(*arguments, url=url, prefix=()):
        path = tmp_path / f"output-{len(started)}"
        started.append(Contender(path, url, *arguments, prefix=prefix))
        return started[-1]

    yield start
    for each in started:
        each.process.kill()
        each.process.wait()


@pytest.fixture
def place(postgres, url):
    with closing(InPostgres(postgres, url)) as place:
        yield place


@pytest.fixture
def own_network(namespaces):
    """The prefix that runs a command where there is nothing but a loopback of its own."""
    command = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo && cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        assert keeper.stdout.readline() == b"\n"
        yield ["nsenter", f"--net=/proc/{keeper.pid}/ns/net"]


def holder(place, lock):
    return place.sql(
        "SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid) "
        f"WHERE locktype = 'advisory' AND objid = {lock} AND datname = current_database()"
    )[0][0]


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def assert_clean_handover(place, old, new):
    """All that either acknowledged is stored as its own, and the old wrote nothing after."""
    new.process.kill()
    writers = {each.key.number: int(each.spec.name) for each in place.open().listed_jobs(0)}
    assert old.epoch < new.epoch
    assert list(writers) == list(range(1, len(writers) + 1))
    assert list(writers.values()) == sorted(writers.values())
    for server in (old, new):
        assert {writers[number] for number in server.acknowledged()} == {server.epoch}


def test_a_standby_takes_over_from_a_killed_server(contend, place):
    old, new = contend().wait_until_active(), contend()
    new.said("waiting")
    old.process.kill()
    assert_clean_handover(place, old, new.wait_until_active())


def test_a_paused_server_is_replaced_and_writes_nothing_when_it_wakes(contend, place):
    old, new = contend().wait_until_active(), contend()
    new.said("waiting")
    with stopped(old.process.pid):
        new.wait_until_active()
    old.said("lost")
    assert_clean_handover(place, old, new)


def test_a_server_paused_within_a_commit_does_not_hold_up_the_next(contend, place):
    old = contend("halfway").wait_until_active()
    pen = holder(place, PEN)
    eventually(lambda: place.sql(f"SELECT backend_xid FROM pg_stat_get_activity({pen})")[0][0])
    new = contend().wait_until_active()
    while old.process.poll() is None:  # The driver may read that row more than once.
        old.process.send_signal(signal.SIGCONT)
    old.said("lost")
    assert old.acknowledged() == [1]
    assert_clean_handover(place, old, new)


@pytest.mark.parametrize("crash", [False, True])
def test_a_restart_of_postgresql_ends_the_epoch_and_loses_nothing(contend, place, postgres, crash):
    old, new = contend().wait_until_active(), contend()
    new.said("waiting")
    postgres.restart(crash=crash)
    old.said("lost")
    assert_clean_handover(place, old, new.wait_until_active())


def test_a_server_that_is_cut_off_gives_up_and_is_replaced(contend, own_network):
    with closing(private.Postgres(("127.0.0.1", private.PORT), own_network)) as postgres:
        url = postgres.new_database()
        with closing(InPostgres(postgres, postgres.socket_url(url))) as place:
            old = contend(url=url, prefix=own_network).wait_until_active()
            new = contend(url=place.url)
            new.said("waiting")
            subprocess.run([*own_network, "ip", "link", "set", "lo", "down"], check=True)
            old.said("lost")
            assert_clean_handover(place, old, new.wait_until_active())


def test_a_server_whose_commit_hangs_with_the_database_gives_up(contend, place):
    server = contend().wait_until_active()
    with stopped(holder(place, PEN)), stopped(holder(place, LEASE)):
        assert "no answer" in server.said("lost")


def test_a_server_that_has_nothing_to_write_keeps_the_lock(place, store):
    age = f"SELECT now() - backend_start > '5s' FROM pg_stat_get_activity({holder(place, LEASE)})"
    while not place.sql(age)[0][0]:
        assert Election(place.url, lose).win(SITE) is None
        time.sleep(0.2)
    commit(store, job(1))


def test_a_write_in_another_epoch_is_not_committed(place, store):
    place.sql("UPDATE epoch SET epoch = epoch + 1")
    with pytest.raises(LostError, match="epoch"):
        commit(store, job(1))
    assert numbers(place.open()) == []


@pytest.mark.parametrize("use", [numbers, lambda store: commit(store, job(1))])
def test_a_broken_connection_is_never_taken_for_a_failed_write(place, store, use):
    place.sql(f"SELECT pg_terminate_backend({holder(place, PEN)}, 5000)")
    with pytest.raises(LostError, match="connection"):
        use(store)


def test_looking_at_the_site_needs_no_lock_and_creates_nothing(place):
    election = Election(place.url, lose)
    assert election.site() is None
    assert place.sql("SELECT FROM pg_namespace WHERE nspname = 'gridmill'") == []
    place.open()
    assert election.site() == SITE


@pytest.mark.parametrize(("chosen", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_commits_are_synced_whatever_the_site_has_chosen(place, chosen, used):
    place.sql(f"ALTER DATABASE {place.url.rpartition('/')[2]} SET synchronous_commit = {chosen}")
    with closing(Postgres(place.url)) as database:
        assert database.value("SHOW synchronous_commit") == used


def test_a_database_that_cannot_hold_every_name_is_refused(postgres):
    url = postgres.new_database("ENCODING LATIN1 TEMPLATE template0")
    with pytest.raises(SetupError, match="needs UTF8"):
        Election(url, lose).site()


def test_a_role_that_may_not_create_tables_is_told_so(place):
    place.sql("CREATE ROLE guest LOGIN")
    with pytest.raises(SetupError, match="the database's owner"):
        Election(place.url.replace("postgres@", "guest@"), lose).win(SITE)


@pytest.mark.parametrize(
    ("pattern", "error"),
    [
        ("postgresql://ana:sesame@{host}/db", StoreError),
        ("postgresql://{host}/db?password=sesame", StoreError),
        ("postgresql://ana:open@sesame@{host}/db", SetupError),
        ("postgresql://ana:sesame/open@{host}/db", SetupError),
        ("postgresql://ana:sesame%zz@{host}/db", SetupError),
        ("postgresql://{host}:sesame/db", SetupError),
        ("postgresql://{host}/db?password=open&sesame", SetupError),
        ("mysql://ana:sesame@{host}/db", SetupError),
    ],
)
def test_no_complaint_about_a_url_shows_its_password(tmp_path, pattern, error):
    election = Election(pattern.format(host=str(tmp_path).replace("/", "%2F")), lose)
    for call in (election.site, lambda: election.win(SITE)):
        with pytest.raises(error) as caught:
            call()
        assert "sesame" not in str(caught.value)


def test_without_the_driver_the_message_names_the_extra():
    code = "import sys; sys.modules['psycopg'] = None; import gridmill.server.store.postgres"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
    assert b".[postgresql]" in result.stderr.splitlines()[-1]
