"""`gridmill metrics`, and the daemons' logs."""

import json
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gridmill.cli.views import metrics
from gridmill.link.logs import FILE_BYTES, PATH_VARIABLE, last_words
from harness.ports import free_port
from harness.waiting import eventually


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}


def entries(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def run_logging_to(path, program):
    with path.open("ab") as file:
        command = [sys.executable, "-c", program]
        subprocess.run(command, stderr=file, env={PATH_VARIABLE: str(path)}, check=False)


def test_metrics_count_jobs_slots_and_usage_and_keep_labels_whole(cluster):
    account = 'a"}\\n{b'
    cluster.wait_until_finished(cluster.qsub())
    cluster.qsub("true", "-h", "-t", "1-5")
    cluster.wait_until_running(cluster.qsub(cluster.gate().wait_command, "-A", account))
    found = samples(cluster.ok("gridmill", "metrics", "--shares"))
    assert found["gridmill_up",] == 1
    assert found["gridmill_jobs", "batch", "held"] == 5
    assert found["gridmill_node_used_slots", cluster.name] == 1
    assert found["gridmill_runs_total", "batch"] == 1
    assert ("gridmill_share_ratio", "account", account) in found
    listed = json.loads(cluster.ok("gridmill", "metrics", "--json"))
    assert {"name": "gridmill_node_slots", "labels": {"node": cluster.name}, "value": 2} in listed
    assert "gridmill_share_ratio" not in {each["name"] for each in listed}


def test_metrics_are_served_on_loopback_and_outlast_the_server(cluster):
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        assert "in use" in cluster.refused("gridmill", "metrics", "--serve", port)

    def scrape():
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", "/metrics")
        return samples(connection.getresponse().read().decode())

    with cluster.popen("gridmill", "metrics", "--serve", port) as exporter:
        try:
            assert exporter.stdout.readline() == b"serving http://127.0.0.1:%d/metrics\n" % port
            socket.create_server(("127.0.0.2", port)).close()  # It has not taken every address.
            assert scrape()["gridmill_queue_slots", "batch"] == 2
            with cluster.crashed("server"):
                assert scrape() == {("gridmill_up",): 0}
                assert cluster.run("gridmill", "metrics").returncode == 3
            assert scrape()["gridmill_up",] == 1
        finally:
            exporter.terminate()


def test_each_scrape_asks_only_for_new_usage_and_counts_every_run_once(cluster, monkeypatch):
    client, spans, ask = cluster.client, [], cluster.client.usage
    collector = metrics.ClusterCollector(client, with_shares=False)
    monkeypatch.setattr(client, "usage", lambda by, **span: spans.append(span) or ask(by, **span))

    def runs():
        (family,) = (each for each in collector.collect() if each.name == "gridmill_runs")
        return [each.value for each in family.samples]

    cluster.wait_until_finished(cluster.qsub())
    assert runs() == [1]
    cluster.wait_until_finished(cluster.qsub())
    spans.clear()
    assert runs() == [2]
    assert min(each["since"] for each in spans) > time.time() - 2 * 3600
    monkeypatch.setattr(metrics, "_SETTLING_SECONDS", 0)  # Those runs are now of the past.
    assert runs() == runs() == [2]


def test_every_daemon_logs_json_and_sets_a_full_log_aside(cluster):
    state = cluster.home.state
    launcher_log = cluster.home.nodes / cluster.name / "launcher.log"
    paths = [state / "server.log", state / "node.log", state / "broker.log", launcher_log]
    cluster.ok("gridmill", "down")
    for path in paths:
        path.write_bytes(b"old\n" * (FILE_BYTES // 4))
    cluster.ok("gridmill", "up")
    cluster.client.grid.summary()
    (cluster.root / "epilogue").touch(0o600)  # A shepherd logs that it cannot be run.
    cluster.qmgr(f"set server prologue_folder = {cluster.root}")
    cluster.wait_until_finished(cluster.qsub())
    for path, daemon in zip(paths, ["server", "node", "broker", "shepherd"], strict=True):
        assert Path(f"{path}.1").stat().st_size >= FILE_BYTES
        eventually(path.read_text)
        assert entries(path)[-1]["daemon"] == daemon
        assert entries(path)[-1].keys() == {"time", "level", "daemon", "pid", "module", "message"}


_FLOOD = r"""
import logging, os
from gridmill.link import logs
logs.start("test")
child = os.fork()
for _ in range(3000):
    logging.warning("%s", "\udcff\n\x1b" + "x" * 50_000)
if child:
    os.wait()
    raise ValueError("the end")
"""


_LATECOMER = """
import fcntl, logging, os, shutil
from gridmill.link import logs

def copy_and_let_the_other_write(*files, copy=shutil.copyfileobj):
    copy(*files)
    os.write(has_copied, b".")
    os.read(wait_for_try, 1)

def lock_and_say_so(*how, lock=fcntl.lockf):
    try:
        lock(*how)
    finally:
        os.write(has_tried, b".")

(wait_for_copy, has_copied), (wait_for_try, has_tried) = os.pipe(), os.pipe()
logs.start("test")
logs._LOCK_SECONDS = 60
if os.fork():
    os.close(has_tried)
    shutil.copyfileobj = copy_and_let_the_other_write
    logging.warning("first")
    os.wait()
else:
    os.read(wait_for_copy, 1)
    fcntl.lockf = lock_and_say_so
    logging.warning("second")
"""


def test_a_line_that_comes_while_a_full_log_is_set_aside_is_kept(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(b"\n" * FILE_BYTES)
    run_logging_to(path, _LATECOMER)
    assert sorted(each["message"] for each in entries(path)) == ["first", "second"]


@pytest.mark.extended
def test_processes_that_share_a_log_keep_it_bounded_and_every_line_json(tmp_path):
    path = tmp_path / "log"
    run_logging_to(path, _FLOOD)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["log", "log.1"]
    assert all(each.stat().st_size < 2.1 * FILE_BYTES for each in tmp_path.iterdir())
    assert entries(path)[-1]["traceback"][-1] == "ValueError: the end"
    assert last_words(path) == "ValueError('the end')"
    with Path(f"{path}.1").open() as older:
        assert json.loads(next(older))["message"].startswith(r"\udcff\n\x1bxx")
