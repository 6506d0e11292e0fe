"""Tools that need Java, R or Ruby: the commands that they send, read by their parsers' rules."""

import getpass
import json
import re
from xml.etree import ElementTree

import pytest

from harness.clients import REPLAYED
from harness.waiting import eventually

USER = getpass.getuser()


class Shell:
    """Runs commands as a tool does: with its setting, and with no patience for a complaint."""

    def __init__(self, cluster, setting):
        self.cluster = cluster
        self.work = cluster.work
        self._environment = {"GRIDMILL_DIALECT": setting or None}

    def attempt(self, line, stdin=""):
        return self.cluster.run(*line.split(), stdin=stdin, env=self._environment)

    def __call__(self, line, stdin=""):
        result = self.attempt(line, stdin)
        assert (result.returncode, result.stderr) == (0, ""), result
        return result.stdout

    def qsub_file(self, options, text):
        (self.work / ".command.run").write_text(text)
        return self(f"qsub {options} .command.run")

    def finish(self, job):
        return self.cluster.wait_until_finished(re.match("[0-9]+", job)[0])


def script(prefix, directives, body):
    return "".join(["#!/bin/bash\n", *(f"{prefix} {each}\n" for each in directives), body, "\n"])


def blocks(text):
    """Return `qstat -f` by job, as Open OnDemand reads it."""
    jobs = {}
    for line in text.replace("\n\t", "").splitlines():
        if line.startswith("Job Id:"):
            job = jobs[line.partition(":")[2].strip()] = {}
        elif " = " in line:
            job.update([line.strip().split(" = ", 1)])
    return jobs


def nextflow(sh, variant):
    gate, log = sh.cluster.gate(), sh.work / ".command.log"
    prefix, asked, array, index = {
        "pbs": ("#PBS", ["-j oe", "-l nodes=1:ppn=2", "-l mem=1gb"], "-t 0-1", "PBS_ARRAYID"),
        "pbspro": ("#PBS", ["-j oe", "-l select=1:ncpus=2:mem=99mb"], "-J 0-1", "PBS_ARRAY_INDEX"),
        "sge": ("#$", ["-j y", "-terse", "-notify", "-pe smp 2"], "-t 1-2", "SGE_TASK_ID"),
    }[variant]
    is_sge = variant == "sge"
    limits = ["-l h_rt=00:10:00", "-l h_rss=99M,mem_free=99M"] if is_sge else ["-l walltime=10:00"]

    def submit(body, *more):
        text = script(prefix, ["-N nf-task", f"-o {log}", "-q batch", *asked, *limits, *more], body)

        (sh.work / ".command.run").write_text(text)
        # It merges the two streams, and wants one line; of Grid Engine, the last.
        said = sh.attempt(f"qsub {'-terse' if is_sge else '-N nf-task'} .command.run")
        assert said.returncode == 0, said
        (line,) = (said.stdout + said.stderr * (not is_sge)).splitlines()
        return line

    def states():
        if is_sge:
            rows = map(str.split, sh("qstat -q batch").splitlines()[2:])
            return {row[0]: row[4] for row in rows}
        if variant == "pbs":
            listing = sh("qstat -f -1 batch")
        else:
            listing = sh("qstat -f @" + re.search(r"Server: (\S+)", sh("qstat -B -f"))[1])
        found = {job: fields["job_state"] for job, fields in blocks(listing).items()}
        assert set(found.values()) <= set("CRQHS" if variant == "pbs" else "FRQHSEBX")
        return found

    job = submit(f"echo started; {gate.wait_command}")
    eventually(lambda: states()[job].upper() == "R")
    gate.open()
    eventually(lambda: states().get(job, "C") == "C")
    assert log.read_text() == "started\n"

    gate = sh.cluster.gate()
    parent = submit(f"touch {sh.work}/member-${index}; {gate.wait_command}", array)
    eventually(lambda: len(list(sh.work.glob("member-[0-2]"))) == 2)
    number = parent.partition(".")[0]
    members = [f"{number}.{i + 1}" if is_sge else parent.replace("[]", f"[{i}]") for i in (0, 1)]
    sh(f"qdel {' '.join(members)}")
    sh.finish(parent)


def ondemand(sh, variant):
    {"pbspro": _ondemand_pbspro, "sge": _ondemand_sge}[variant](sh)


def _ondemand_pbspro(sh):
    first = sh(f"qsub -h -N ood -j oe -o {sh.work} -v A=b -J 1-2", "true").strip()
    second = sh(f"qsub -j oe -o {sh.work} -W depend=afterany:{first}", "sleep 600").strip()
    listed = blocks(sh(f"qstat -f -t {first}"))
    assert list(listed) == [first, first.replace("[]", "[1]"), first.replace("[]", "[2]")]
    assert (listed[first]["Job_Name"], listed[first]["job_state"]) == ("ood", "H")
    assert {first, second} <= set(sh(f"qselect -u {USER}").split())
    sh(f"qhold {second}")
    sh(f"qrls {first} {second}")
    eventually(lambda: blocks(sh("qstat -f -t"))[second]["job_state"] == "R")
    (node,) = json.loads(sh("pbsnodes -aSj -F json"))["nodes"].values()
    assert node["ncpus f/t"] == "3/4"
    sh(f"qdel {second}")
    sh.finish(second)
    for command in ("qstat -f -t", "qdel"):
        assert "Job has finished" in sh.attempt(f"{command} {second}").stderr
        assert "Unknown Job Id" in sh.attempt(f"{command} 999999").stderr


def _ondemand_sge(sh):
    def submit(options, body):
        said = sh(f"qsub -wd {sh.work} -N ood -P lab -t 1-2 {options}", body)
        return re.match(r"Your job(?:-array)? ([0-9]+)", said)[1]

    def states(job):
        rows = ElementTree.fromstring(sh(f"qstat -r -xml -u {USER}")).iter("job_list")
        return [row.findtext("state") for row in rows if row.findtext("JB_job_number") == job]

    first = submit("-h", "true")
    second = submit(f"-hold_jid_ad {first}", "sleep 600")
    assert states(first) == ["hqw"]
    details = ElementTree.fromstring(sh(f"qstat -r -xml -j {first}"))
    assert [details.findtext(f".//JB_{name}") for name in ("job_name", "project")] == ["ood", "lab"]
    sh(f"qrls {first}")
    eventually(lambda: states(second) == ["r", "r"])
    sh(f"qdel {second}")
    sh.finish(second)
    assert "unknown_jobs" in sh.attempt(f"qstat -r -xml -j {second}").stdout


def batchtools(sh, variant):
    def submit(*more):
        if variant == "sge":
            text = script("#$", ["-N bt", "-j y", "-cwd", "-o log", "-V", *more], "sleep 600")
            return re.search("[0-9]+", sh.qsub_file("", text))[0]
        text = script("#PBS", ["-N bt", "-j oe", "-o log", "-V", *more], "sleep 600")
        return sh.qsub_file("", text).strip()

    def listed():
        if variant == "torque":
            return [sh(f"qselect -u {USER} -s {states}").split() for states in ("QW", "EHRT")]
        tables = (sh(f"qstat -u {USER} -s {states}").splitlines()[2:] for states in ("p", "rs"))
        return [[re.search("[0-9]+", row)[0] for row in rows] for rows in tables]

    whole_node = "-pe smp 4" if variant == "sge" else "-l nodes=1:ppn=4"
    running, queued = submit(whole_node), submit()
    eventually(lambda: listed() == [[queued], [running]])
    sh(f"qdel {queued} {running}")
    eventually(lambda: listed() == [[], []])
    if variant == "torque":
        sh.finish(sh.qsub_file("", script("#PBS", ["-j oe", "-o log", "-t 1-2"], "echo done")))
        assert (sh.work / "log-2").read_text() == "done\n"


def clustermq(sh, variant):
    prefix, asked, workers = {
        "torque": ("#PBS", ["-l nodes=1:ppn=1,walltime=12:00:00", "-j oe"], 1),
        "pbs": ("#PBS", ["-J 1-2", "-l nodes=1:ppn=1:mem=99MB", "-l walltime=12:00", "-j oe"], 2),
        "sge": ("#$", ["-j y", "-cwd", "-V", "-t 1-2", "-pe smp 1", "-l m_mem_free=99M"], 2),
    }[variant]
    body = f"touch {sh.work}/worker-$$; sleep 600"
    said = sh("qsub", script(prefix, ["-N cmq7321", "-o /dev/null", *asked], body)).splitlines()[0]
    eventually(lambda: len(list(sh.work.glob("worker-*"))) == workers)
    sh(f"qdel {'cmq7321' if variant == 'sge' else said}")
    sh.finish(re.search("[0-9]+", said)[0])


def snakemake_profile(sh, _variant):
    def verdict(job):
        record = ElementTree.fromstring(sh(f"qstat -f -x {job}"))
        return record.findtext(".//job_state") == "C" and record.findtext(".//exit_status")

    asked = "-l nodes=1:ppn=1,mem=99mb,walltime=600"
    gate = sh.cluster.gate()
    good = sh.qsub_file(asked, gate.wait_command).strip()
    bad = sh.qsub_file(f"{asked} -W depend=afterok:{good}", "exit 3").strip()
    assert not verdict(good)
    gate.open()
    assert [eventually(lambda job=job: verdict(job)) for job in (good, bad)] == ["0", "3"]


@pytest.mark.parametrize("tool", REPLAYED, ids=lambda tool: f"{tool.driver}-{tool.variant}")
def test_tool_gets_answers_that_its_parser_understands(shared, tool):
    globals()[tool.driver](Shell(shared, tool.setting), tool.variant)
