"""The gLite and EDG commands, as scripts use them."""

import json
import re
import shutil
import signal
from pathlib import Path

from harness.jdl import ended, shell, submit, until_state, written
from harness.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples" / "grid"
ID = r"https://\S+:9000/[\w-]{22}"
NOWHERE = "Requirements = other.GlueHostMainMemoryRAMSize > 1000000000;"


def test_job_as_the_client_tools_leave_it_runs_with_no_set_up(cluster):
    assert json.loads(cluster.ok("gridmill", "status", "--json"))["broker"] is None
    script = written(cluster, "#!/bin/sh\necho $GLITE_WMS_JOBID; echo oops >&2\n", "job.sh")
    text = (EXAMPLES / "job.jdl").read_text().replace('{ "job.sh" }', f'{{ "file://{script}" }}')
    said = cluster.run("glite-wms-job-submit", "-a", "-o", "ids", written(cluster, text))
    (job,) = re.findall(ID, said.stdout)
    assert said.stdout.endswith(f"""
====================== glite-wms-job-submit Success ======================

The job has been successfully submitted to the WMProxy
Your job identifier is:

{job}

The job identifier has been saved in the following file:
{cluster.work}/ids

{"=" * 74}

""")
    for name in ("delegation", "MyProxyServer", "ZippedISB"):
        assert f"note: {name} has no effect" in said.stderr
    assert (cluster.work / "ids").read_text() == f"###Submitted Job Ids###\n{job}\n"

    ended(cluster, job)
    assert f"""
======================= glite-wms-job-status Success =====================
BOOKKEEPING INFORMATION:

Status info for the Job : {job}
Current Status:     Done (Success)
Exit code:          0
Status Reason:      Job terminated successfully
Destination:        {cluster.name}:2119/jobmanager-gridmill-batch
Submitted:          """ in cluster.ok("glite-wms-job-status", "-i", "ids")

    folder = Path(cluster.ok("glite-wms-job-output", "--dir", "got", job).splitlines()[-4])
    assert folder == cluster.work / "got" / f"{ended(cluster, job).owner}_{job[-22:]}"
    assert folder.stat().st_mode & 0o777 == 0o700
    found = {file.name: file.read_text() for file in folder.iterdir()}
    assert found == {"stdout.txt": f"{job}\n", "stderr.txt": "oops\n"}
    assert "already retrieved" in cluster.refused("glite-wms-job-output", job)
    assert "Current Status:     Cleared\n" in cluster.ok("edg-job-status", job)
    log = cluster.ok("glite-wms-job-logging-info", job)
    kinds = [kind for kind in re.findall("Event: (.*)", log) if kind != "Running"]
    assert kinds == ["RegJob", "EnQueued", "Match", "Transfer", "Done", "Clear"]
    assert "- Result                     =    OK\n" in log
    assert "Event: Clear\n" in cluster.ok("edg-job-get-logging-info", job)

    assert f"broker: running (pid {cluster.pid_of('broker')})" in cluster.ok("gridmill", "status")
    cluster.ok("gridmill", "down")
    assert cluster.pid_of("broker") is None


def test_id_file_offers_a_menu_however_it_was_saved(hub):
    ids = hub.client.grid.submit_many([shell("true", NOWHERE)] * 3)
    file = hub.work / "saved-ids"
    file.write_bytes("\r\n".join(["\ufeff###Submitted Job Ids###", ids[0], "", ids[1]]).encode())
    ids[2] = submit(hub, shell("true", NOWHERE), "-o", file)

    def shown(*options, answer=""):
        return re.findall(ID, hub.ok("edg-job-status", "-i", file, *options, stdin=answer))

    assert shown("--noint") == shown(answer="a\n") == ids
    assert shown(answer="3,1\n") == [ids[2], ids[0]]
    assert shown(answer="q\n") == []
    assert "within [1-3]" in hub.refused("edg-job-status", "-i", file, stdin="2-4\n")


def test_cancel_asks_first_and_stops_the_program(hub):
    gate = hub.gate()
    job = submit(hub, shell(gate.wait_command))
    until_state(hub, job, "Running")
    assert "Output not yet Ready" in hub.refused("edg-job-get-output", job)
    assert hub.ok("glite-wms-job-cancel", job, stdin="n\n") == ""
    assert hub.client.grid.job(job).state == "Running"
    assert f"following job(s):\n\n- {job}\n" in hub.ok("glite-wms-job-cancel", "--noint", job)
    assert ended(hub, job).state == "Cancelled"
    assert not [each for each in hub.client.jobs() if each.ended_at is None]
    assert "Cancelled already" in hub.refused("edg-job-cancel", "--noint", job)


def test_status_selects_and_goes_on_past_an_unknown_id(hub):
    waiting = submit(hub, shell("true", NOWHERE + 'UserTags = [ run = "seven" ];'))
    failed = submit(hub, shell("exit 3", 'UserTags = [ run = "seven" ];'))
    ended(hub, failed)

    def shown(*options):
        return [each["id"] for each in json.loads(hub.ok("edg-job-status", "--json", *options))]

    assert shown("--user-tag", "run=seven") == [waiting, failed]
    assert shown("--user-tag", "run=seven", "-s", "waiting") == [waiting]
    assert shown("-e", "Waiting", waiting, failed) == [failed]
    assert shown("--all", "--to", "01:01:00:00:2001") == []
    unknown = failed[:-22] + "A" * 22
    result = hub.run("glite-wms-job-status", unknown, "12.head", failed, waiting)
    assert result.returncode == 1
    assert "Done (Exit Code !=0)\nExit code:          3\n" in result.stdout
    assert "Status Reason:      no compatible resources\n" in result.stdout
    assert "there is no job" in result.stderr
    assert "'12.head' is not a job id" in result.stderr


def test_registered_collection_waits_to_be_started_and_has_a_folder_for_each_node(hub):
    for name in ("a", "b"):
        written(hub, shell(f"echo {name}"), f"many/{name}.jdl")
    job = hub.ok(
        "glite-wms-job-submit", "--nomsg", "--register-only", "--collection", "many"
    ).strip()
    assert "has not been started" in hub.ok("gridmill", "why", job)
    status = hub.ok("glite-wms-job-status", "-v", "0", job)
    assert "- Nodes information for: \n    Status info for the Job : " in status
    assert re.findall("Current Status: +(.*)", status) == ["Submitted"] * 3
    hub.ok("glite-wms-job-submit", "--start", job)
    ended(hub, job)
    assert " - b/out (2 bytes)" in hub.ok("glite-wms-job-output", "--list-only", job)
    for options in (["--nopurge"], []):
        hub.ok("glite-wms-job-output", "--dir", "both", "--nosubdir", *options, job)
        assert [(hub.work / "both" / name / "out").read_text() for name in "ab"] == ["a\n", "b\n"]
        listed = re.findall(ID, (hub.work / "both" / "ids_nodes.map").read_text())
        assert listed == [node.id for node in hub.client.grid.nodes(job)]
        shutil.rmtree(hub.work / "both")
    assert {node.state for node in hub.client.grid.nodes(job)} == {"Cleared"}


def test_output_is_not_written_through_a_link_and_is_then_kept(hub):
    job = ended(hub, submit(hub, shell("echo secret")))
    (hub.work / "trap").mkdir()
    (hub.work / f"{job.owner}_{job.id[-22:]}").symlink_to("trap")
    assert "is a link" in hub.refused("glite-wms-job-output", "--dir", ".", job.id)
    assert "too many folders" in hub.refused("glite-wms-job-output", "--dir", "a/" * 1500, job.id)
    assert not list((hub.work / "trap").iterdir())
    assert hub.client.grid.job(job.id).outputs == (("out", 7),)


def test_what_cannot_be_done_is_refused_before_any_job_exists(hub):
    before = len(hub.client.grid.jobs())
    path = written(hub, shell("true"))
    assert "No such file" in hub.refused("glite-wms-job-submit", "-o", "no/where", path)
    assert "not a CE of this site" in hub.refused("edg-job-submit", "-r", "x:1/a-b-c", path)
    assert "no service to choose" in hub.refused("glite-wms-job-submit", "-e", "https://x", path)
    assert "has passed" in hub.refused("glite-wms-job-submit", "--to", "1:1:00:00:2001", path)
    assert len(hub.client.grid.jobs()) == before
    said = hub.run("glite-wms-job-delegate-proxy", "-d", "mine")
    assert "with the delegation identifier: mine\n" in said.stdout
    assert "has no effect" in said.stderr


def test_start_that_would_not_do_as_it_is_told_is_refused(hub):
    job = submit(hub, shell("true"), "--register-only")
    assert "as it was registered" in hub.refused("edg-job-submit", "--start", job, "--vo", "demo")
    hub.client.grid.cancel(job)
    assert "was cancelled" in hub.refused("edg-job-submit", "--start", job)


def test_id_file_is_not_replaced_by_a_result(hub):
    job = submit(hub, shell("true"), "-o", "precious")
    assert "-i reads them" in hub.refused("glite-wms-job-status", "-o", "precious", job)
    assert (hub.work / "precious").read_text() == f"###Submitted Job Ids###\n{job}\n"


def test_run_shows_the_streams_and_exits_as_the_job_does(hub):
    text = 'Executable = "/bin/sh"; Arguments = "-c \'echo out; echo err >&2; exit 7\'"'
    result = hub.run("gridmill", "run", written(hub, text))
    assert (result.returncode, result.stdout) == (7, "out\n")
    assert "err\n" in result.stderr

    gate = hub.gate()
    path = written(hub, shell(f"echo early; {gate.wait_command}; echo late"))
    with hub.popen("gridmill", "run", path) as process:
        assert process.stdout.readline() == b"early\n"
        gate.open()
        assert (process.stdout.read(), process.wait(60)) == (b"late\n", 0)

    result = hub.run("gridmill", "run", EXAMPLES / "sweep.jdl")
    assert sorted(result.stdout.splitlines()) == [f"{n} squared is {n * n}" for n in (1, 2, 3)]
    folder = Path(re.search("sandbox is in (.*)", result.stderr)[1])
    assert (folder / "Node_3" / "square.txt").read_text() == "9\n"

    with hub.popen("gridmill", "run", written(hub, shell("true", NOWHERE))) as process:
        said = process.stderr.readline().decode()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert "GlueHostMainMemoryRAMSize > 1000000000" in said
    eventually(lambda: hub.client.grid.job(re.search(ID, said)[0]).state == "Cancelled")
