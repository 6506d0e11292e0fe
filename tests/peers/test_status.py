"""The same jobs on real Grid Engine and on gridmill, seen and controlled by the same commands."""

import re
from xml.etree import ElementTree

import pytest

from harness import gridengine
from harness.waiting import eventually

_JOBS = {
    "running": "-pe smp 2 -l h_rt=600,h_vmem=1G -N longerthanten -j y -o out -r y",
    "held": "-h -N held",
    "array": "-h -t 1-9 -N sweep",
    "later": "-a 203701010000 -N later",
    "after": "-hold_jid {running} -N after",
}
_VARYING = {
    r"\d\d/\d\d/\d{4} [\d:]{8}|\d{4}-\d\d-\d\dT[\d:]{8}|\w{3} \w{3} [ \d]\d [\d:]{8} \d{4}": "DATE",
    r"\b0\.\d{5}\b": "PRIORITY",
    r' +xmlns:xsd="[^"]*"': "",
}


class Side:
    """One system. In what it prints, whatever must differ is replaced, and keeps its width."""

    def __init__(self, system, user, host, **how):
        self._system, self._user, self._host, self._how = system, user, host, how
        self.jobs = {}

    def raw(self, line, **options):
        return self._system.run(*line.format(**self.jobs).split(), **self._how, **options)

    def submit(self, name, options, script="sleep 600"):
        reply = self.raw(f"qsub -terse -cwd -S /bin/sh -q batch {options}", stdin=script)
        self.jobs[name] = re.match(r"\d+", reply.stdout)[0]

    def __call__(self, line):
        result = self.raw(line)
        return result.returncode, self._masked(result.stdout), self._masked(result.stderr)

    def _masked(self, text):
        for pattern, mask in _VARYING.items():
            text = re.sub(pattern, mask, text)
        for name, number in self.jobs.items():
            text = re.sub(
                rf"^ +{number}(?= PRIORITY)",
                lambda m, n=name: n[:3].rjust(len(m[0])),
                text,
                flags=re.M,
            )
            text = re.sub(
                rf"(job \"?|task |number>|jobs\w*>|Jobs.*: ){number}\b", rf"\1{name}", text
            )
        for word, mask in ((f"batch@{self._host}", "batch@"), (self._user, "USER")):
            text = re.sub(
                rf"{re.escape(word)}(  +)?",
                lambda m, k=mask: k.ljust(len(m[0])) if m[1] else k,
                text,
            )
        return text


@pytest.fixture
def sides(real_grid_engine, shared, tmp_path):
    folder = real_grid_engine.folder(tmp_path.name)
    both = (
        Side(real_grid_engine, gridengine.USER, gridengine.HOST, cwd=folder),
        Side(shared, "root", shared.name, env={"GRIDMILL_DIALECT": "sge"}),
    )

    def clear():
        real_grid_engine.run("qdel", "-u", gridengine.USER)
        eventually(lambda: not real_grid_engine.ok("qstat"))

    clear()
    yield both
    clear()


@pytest.fixture
def busy(sides):
    for side in sides:
        for name, options in _JOBS.items():
            side.submit(name, options)
    for side in sides:
        eventually(lambda side=side: " r " in side.raw("qstat -s r").stdout)
    return sides


def test_listings_agree(busy):
    real, own = busy
    for options in (
        "",
        "-r",
        "-g d",
        "-g t",
        "-s p",
        "-s rs",
        "-s h",
        "-u nobody",
        "-xml",
        "-xml -r",
    ):
        assert own(f"qstat {options}") == real(f"qstat {options}"), options
    for line in ("qstat -ext", "qstat -urg", "qstat -f", "qstat -g c", "qhost"):
        assert own(line)[1].split("\n")[0] == real(line)[1].split("\n")[0], line
    real_tags, own_tags = (
        [
            each.tag
            for each in ElementTree.fromstring(side.raw("qstat -xml -ext -urg -s p").stdout).iter()
        ]
        for side in busy
    )
    assert own_tags == real_tags


def test_details_of_a_job_agree(busy):
    labels = (
        "hard res",
        "job_name",
        "merge",
        "stdout_",
        "restart",
        "shell_",
        "parallel",
        "job-array",
    )
    for job in ("running", "array"):
        real, own = (
            [line for line in side(f"qstat -j {{{job}}}")[1].split("\n") if line.startswith(labels)]
            for side in busy
        )
        assert own == real
    for line in ("qstat -j 99998,99999", "qstat -xml -j 99999"):
        assert busy[1](line) == busy[0](line), line


def test_job_control_says_and_does_the_same(busy):
    real, own = busy
    for line in (
        "qhold {later}",
        "qhold {later}",
        "qrls {later}",
        "qhold 99999",
        "qmod -cj 99999",
        "qmod -usj {running}",
        "qmod -sj {running}",
        "qmod -sj {running}",
        "qstat -s s",
        "qstat -xml -s s",
        "qmod -usj {running}",
        "qmod -sj {held}",
        "qmod -usj {array}",
        "qdel 99999",
        "qdel nameless",
        "qdel -u nobody",
        "qdel {array}.3",
        "qdel {array}.3",
        "qdel {array} -t 5-7",
        "qstat",
        "qdel {after},{later}",
        "qdel sw* held",
        "qdel {running}",
    ):
        assert own(line) == real(line), line


def test_accounting_records_agree(sides):
    labels = (
        "qname",
        "project",
        "jobname",
        "taskid",
        "account",
        "granted",
        "slots",
        "failed",
        "exit",
    )
    for side in sides:
        side.submit("failing", "-N failing -pe smp 2", "exit 3")
        side.submit("killed", "-N killed -t 4", "kill -9 $$")
    for job in ("failing", "killed"):
        line = f"qacct -j {{{job}}}"
        for side in sides:
            eventually(lambda side=side, line=line: side.raw(line).returncode == 0)
        real, own = (
            [r for r in side(line)[1].split("\n") if r.startswith(labels)] for side in sides
        )
        assert own == real
    assert len({side("qacct -slots")[1].split("\n")[0] for side in sides}) == 1
    assert sides[1]("qacct -j 99999") == sides[0]("qacct -j 99999")
