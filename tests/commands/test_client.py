import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from gridmill import Cause, Client, Fault, RefusedError, State, UnreachableError
from harness.cluster import task


@pytest.fixture(autouse=True)
def _work_elsewhere(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_a_job_is_submitted_and_waited_for(shared, tmp_path):
    job = shared.client.submit(
        "#PBS -N ignored\n#PBS -l mem=10mb\necho $X $PWD; exit 2",
        name="api",
        env={"X": "a,b='c'"},
        resources={"walltime": 60},
        cwd=shared.work,
        stdout="out",
    )
    record = shared.client.wait(job)
    assert (record.id, record.name, record.exit_status, record.cause) == (
        job,
        "api",
        2,
        Cause.EXITED,
    )
    assert record.resources == {"mem": "10mb", "walltime": "00:01:00"}
    assert (tmp_path / "out").read_text() == f"a,b='c' {shared.work}\n"
    assert shared.attributes(job)["exit_status"] == "2"


def test_many_jobs_are_submitted_in_order_or_not_at_all(shared):
    ids = shared.client.submit_many([f"exit {n}" for n in range(20)])
    assert [job.exit_status for job in shared.client.wait_all(ids)] == list(range(20))
    before = shared.listed_ids()
    for bad in ("#PBS -l mem=4", "#PBS -l ncpus=99"):
        with pytest.raises(RefusedError):
            shared.client.submit_many(["true", bad])
    assert shared.listed_ids() <= before


def test_jobs_are_held_released_cancelled_and_made_to_wait(shared):
    client = shared.client
    first, second = client.submit_many(["true"] * 2, hold=True)
    array = client.submit("true", array=range(0, 6, 2), depend=f"afterok:{first}")
    client.hold(task(array, 2))
    with pytest.raises(TimeoutError):
        client.wait(first, timeout=0.05)
    client.release(first)
    client.wait_all([task(array, 0), task(array, 4)])
    assert [job.state for job in client.jobs([array], tasks=True)] == [
        State.FINISHED,
        State.HELD,
        State.FINISHED,
    ]
    client.cancel([first, second])
    assert [job.cause for job in client.jobs([first, second])] == [Cause.EXITED, Cause.CANCELLED]
    for verb in (client.cancel, client.job, client.wait):
        with pytest.raises(RefusedError) as caught:
            verb("999999")
        assert caught.value.fault is Fault.UNKNOWN_JOB


def test_a_key_makes_a_submission_happen_once_even_across_a_restart(cluster):
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: cluster.client.submit("true", key="k", hold=True), range(8)))
    with cluster.crashed("server"):
        pass
    assert (
        ids
        == {cluster.client.submit("true", key="k", hold=True)}
        == {job.id for job in cluster.client.jobs()}
    )
    with pytest.raises(RefusedError, match="used for other scripts"):
        cluster.client.submit("false", key="k", hold=True)
    with pytest.raises(RefusedError, match="other scripts or options"):
        cluster.client.submit("true", key="k", hold=True, env={"N": "2"})
    with pytest.raises(RefusedError, match="key is empty"):
        cluster.client.submit("true", key="")


def test_a_wait_rides_out_a_restart(cluster):
    gate = cluster.gate()
    job = cluster.client.submit(f"{gate.wait_command}; exit 6")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cluster.client.wait, job)
        with cluster.crashed("server"):
            gate.open()
        assert waiting.result().exit_status == 6


def test_a_programs_default_timeout_for_sockets_cuts_no_call_short(shared):
    job = shared.client.submit("sleep 0.2")
    socket.setdefaulttimeout(0.001)
    try:
        with Client(shared.home.path) as client:
            assert client.wait(job).exit_status == 0
    finally:
        socket.setdefaulttimeout(None)


def test_a_notice_becomes_a_warning(shared):
    with pytest.warns(UserWarning, match="line ends"), Client(shared.home.path) as client:
        client.submit("true\r\n")


@pytest.mark.parametrize("env", [{"A=B": "x"}, {"A": "\0"}, {"": "x"}])
def test_a_variable_that_no_process_could_hold_is_refused(shared, env):
    with pytest.raises(RefusedError, match="no process can hold"):
        shared.client.submit("true", env=env)


def test_a_misspelt_keyword_is_an_error(shared):
    with pytest.raises(TypeError, match="walltime"):
        shared.client.submit("true", walltime=5)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_connections_of_its_own(shared):
    jobs = shared.client.submit_many(["true"] * 2, hold=True)
    child = os.fork()
    agree = False
    try:
        mine = jobs[bool(child)]
        agree = all(shared.client.job(mine).id == mine for _ in range(200))
    finally:
        if not child:
            os._exit(0 if agree else 1)
    assert (agree, os.waitpid(child, 0)[1]) == (True, 0)


def test_with_no_installation_the_error_says_how_to_start_one(tmp_path):
    with pytest.raises(UnreachableError, match="gridmill up"):
        Client(tmp_path).status()


def test_a_script_like_the_last_is_still_a_job_of_its_own(shared, monkeypatch):
    def ran(script, **options):
        job = shared.client.submit(script, stdout=f"{shared.work}/", **options)
        return shared.client.job(job).name, shared.output(job)

    head = "#!/bin/sh\n#PBS -v X -N first\n"
    monkeypatch.setenv("X", "x")
    assert ran(head + "echo 1$X$Y", name="own", env={"Y": "y"}) == ("own", "1xy\n")
    assert ran(head + "echo 2$X$Y") == ("first", "2x\n")
    assert ran(head + "#PBS \\\n -N second\necho 3") == ("second", "3\n")
    assert ran(head + "#PBS \\\n -N third\necho 4") == ("third", "4\n")
    monkeypatch.setenv("X", "z")
    assert ran(head + "echo 6$X") == ("first", "6z\n")
    for name in ("one", "two"):
        assert ran(f"#MY -N {name}\necho 7", options=["-C", "#MY"]) == (name, "7\n")


def test_a_script_like_the_last_gets_its_own_notices(shared):
    notices = []
    with Client(shared.home.path, on_notice=notices.append) as client:
        for script in ("true\n", "true\r\n", "true\n", "true\n#PBS -N late\n", "true\n"):
            client.submit(script)
    assert [notice.split()[:4] for notice in notices] == [
        ["the", "script", "has", "DOS/Windows"],
        ["line", "2:", "ignoring", "#PBS"],
    ]


def test_a_key_gives_its_job_even_if_the_site_would_now_refuse_the_script(cluster):
    job = cluster.client.submit("true", key="k", hold=True)
    cluster.qmgr(f"set server submit_filter = {cluster.program('filter', 'exit 1')}")
    assert cluster.client.submit("true", key="k", hold=True) == job
    with pytest.raises(RefusedError, match="submit filter"):
        cluster.client.submit("true", key="other", hold=True)


def test_each_job_of_a_large_submission_has_its_own_script(cluster):
    scripts = [f"#PBS -N job{number}\necho {number}\n" for number in range(1200)]
    ids = cluster.client.submit_many([*scripts, scripts[1]], hold=True, cwd=cluster.work)
    assert [job.name for job in cluster.client.jobs(ids)] == [f"job{n}" for n in [*range(1200), 1]]
    chosen = [ids[0], ids[700], ids[1199], ids[1200]]
    cluster.client.release(chosen)
    assert [cluster.output(job) for job in chosen] == ["0\n", "700\n", "1199\n", "1\n"]
