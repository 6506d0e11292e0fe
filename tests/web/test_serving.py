"""`gridmill web` as a server: whom it answers, and what it makes of bad questions."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridmill import State
from gridmill.link.overview import Capacity
from gridmill.web.history import History, Sample


def test_link_is_on_loopback_and_opens_a_page_that_may_load_nothing_foreign(web):
    page = web.request(f"/?token={web.token}")

    assert web.link == f"http://127.0.0.1:{web.address.split(':')[1]}/?token={web.token}"
    assert (page.status, page.headers["Set-Cookie"]) == (200, None)
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


def test_everything_is_401_without_the_token(web):
    paths = ["/", "/?token=", "/?token=%FF", f"/?token={web.token[:-1]}", "/api/overview"]
    paths += ["/wrong/api/overview", "/scripts/main.js", f"//{web.token}/api/overview"]
    assert {web.request(path).status for path in paths} == {401}
    assert web.request("/api/control", "{}").status == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "[broken"},
    ],
)
def test_another_sites_page_cannot_act_even_with_the_token(web, shared, headers):
    job = shared.client.submit("true", hold=True)
    assert web.ask("control", {"id": job, "action": "delete"}, **headers).status == 403
    assert shared.state(job) is State.HELD


def test_page_works_through_a_tunnel_to_another_port(web):
    assert web.ask("overview", Host="localhost:9", Origin="http://localhost:9").status == 200


def test_bad_questions_get_their_reasons(web):
    cases = [
        (web.ask("job?id=999999"), 404, "there is no job 999999"),
        (web.ask("jobs?state=asleep"), 400, "asleep"),
        (web.ask("jobs?limit=1001"), 400, "over the limit of 1,000"),
        (web.ask("jobs?offset=" + "9" * 30), 400, "offset"),
        (web.ask("control", {"id": "1", "action": "close"}), 400, "close"),
        (web.ask("match", {"jdl": "Executable = ;"}), 400, "line 1, column 14"),
        (web.ask("match", {"jdl": "x" * 2**21}), 400, "over the limit"),
        (web.request(f"/{web.token}/api/match", b'{"jdl": "\xff"}'), 400, "UTF-8"),
        (web.request(f"/{web.token}/api/match", "{"), 400, "truncated"),
    ]
    for answer, status, reason in cases:
        assert (answer.status, reason in answer.json["error"]) == (status, True), answer
    assert web.ask("control?id=1&action=delete").status in (404, 405)
    assert web.request(f"/{web.token}/%2E%2E/app.py").status == 404


def test_page_has_only_the_rights_of_whoever_started_it(site, users, new_web):
    job = site.qsub("echo secret", user=users.ana)
    site.wait_until_finished(job)
    held = site.qsub("true", "-h", user=users.ana)
    of_ana, of_ben = (new_web(site, user=user) for user in (users.ana, users.ben))

    assert of_ana.ask(f"job?id={job}").json["output"]["text"] == "secret\n"
    seen = of_ben.ask(f"job?id={job}").json
    assert (seen["output"]["path"], seen["story"]["may_control"]) == ("", False)
    assert "secret" not in json.dumps(seen)
    assert of_ben.ask("control", {"id": held, "action": "delete"}).status == 403


def test_what_keeps_it_from_starting_is_said(web, shared, new_cluster):
    assert "cannot listen on" in shared.refused("gridmill", "web", "--listen", web.address)
    assert "is not HOST:PORT" in shared.refused("gridmill", "web", "--listen", "a b")
    assert "gridmill up" in new_cluster().refused("gridmill", "web")
    program = "import sys; sys.modules['uvicorn'] = None; import gridmill.__main__"
    assert "the extra 'web'" in shared.refused(sys.executable, "-c", program, "web")


@given(st.integers(0, 2000), st.integers(0, 20_000))
def test_charts_get_few_samples_that_span_their_period(count, seconds):
    history = History()
    for step in range(count):
        history.add(Sample(5 * step, Capacity(0, 0, 0, 0, 0, 0), 0))

    times = [sample.at for sample in history.latest(seconds)]

    assert times == sorted(set(times))
    assert min(count, 1) <= len(times) <= 180
    if count:
        assert times[-1] == 5 * (count - 1)
        assert 0.98 * min(seconds, times[-1]) - 5 <= times[-1] - times[0] <= seconds
