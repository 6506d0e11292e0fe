"""From a JDL to the jobs that it stands for."""

import os
from pathlib import Path

import pytest
from msgspec import msgpack

from gridmill import RefusedError
from gridmill.broker import api
from gridmill.broker.jdl.reader import Choices, Reader
from gridmill.grid import Snapshot
from gridmill.model.limits import SANDBOX_BYTES

TRUE = 'Executable = "/bin/true";'
SITE = Path(__file__).parents[2] / "examples" / "grid" / "site.ldif"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("job.sh", "a.cfg", "b.cfg", "sub/a.cfg"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name)


def read(jdl, **choices):
    reader = Reader(Choices(**choices))
    reader.add(jdl)
    reader.plans = [msgpack.decode(each, type=api.Plan) for each in reader.descriptions[0].plans]
    return reader


@pytest.mark.parametrize(
    ("parameters", "values"),
    [
        ("Parameters = 10; ParameterStart = 1; ParameterStep = 4", ["1", "5", "9"]),
        ("Parameters = 1; ParameterStart = -1", ["-1", "0"]),
        (
            'Parameters = {Red, "dark blue", 3, 1.50, "a\\"b"}',
            ["Red", "dark blue", "3", "1.50", 'a"b'],
        ),
        ("Parameters = {a, b, c, d}; ParameterStart = 1; ParameterStep = 2", ["b", "d"]),
    ],
)
def test_parameter_is_replaced_throughout(parameters, values):
    plans = read(
        f'{TRUE} JobType = "Parametric"; Arguments = "<_PARAM_>_param_"; {parameters}'
    ).plans
    assert [plan.name for plan in plans] == [f"Node_{value}" for value in values]
    assert [plan.work.program.arguments for plan in plans] == [f"<{v}>_param_" for v in values]


def test_nodes_inherit_unless_they_have_their_own():
    Path("b.jdl").write_bytes(f"\ufeff# mine\r\n{TRUE}\r\nInputSandbox = {{}}\r\n".encode())
    plans = read(f"""Type = "Collection"; InputSandbox = {{"job.sh", "*.cfg"}}; RetryCount = 2;
        DefaultNodeShallowRetryCount = 4; Nodes = {{ [ Executable = "job.sh" ],
            [ File = "b.jdl"; NodeName = "b"; node_retry_count = 0 ],
            [ {TRUE} InputSandbox = {{root.InputSandbox[0], "sub/a.cfg"}};
              ShallowRetryCount = -1 ] }}
    """).plans
    assert [(each.name, each.retries, each.shallow_retries) for each in plans] == [
        ("Node_0", 2, 4),
        ("b", 0, 4),
        ("Node_2", 2, -1),
    ]
    files = [[(f.name, f.is_executable) for f in each.work.inputs] for each in plans]
    assert files[0] == [("job.sh", True), ("a.cfg", False), ("b.cfg", False)]
    assert files[1:] == [[], [("job.sh", False), ("a.cfg", False)]]


def test_like_nodes_share_a_demand_and_the_same_text_with_another_need_does_not():
    own = ['Arguments = "1"', 'Arguments = "2"', "Need = 1500", "Need = root.Need / 2"]
    own.append('Requirements = root.Requirements && other.GlueCEName != "grid2000"; Need = 1')
    nodes = ",".join(f"[ {TRUE} {each} ]" for each in own)
    reader = read(f"""Type = "collection"; Need = 1000; Nodes = {{ {nodes} }};
        Requirements = other.GlueHostMainMemoryRAMSize >= Need""")
    snapshot, demands = Snapshot.from_ldif(SITE), list(reader.demands)
    assert [plan.demand for plan in reader.plans] == [0, 0, 1, 2, 3]
    assert [len(snapshot.match(each.text)) for each in demands] == [2, 1, 3, 1]


def test_options_replace_the_jdls_own_and_defaults_fill_it_in():
    text = f'{TRUE} VirtualOrganisation = "a"; RetryCount = 99; StdOuput = "x"'
    reader = read(text, vo="b", defaults="RetryCount = 1; ShallowRetryCount = 3")
    assert [each.vo for each in reader.demands] == ["b"]
    assert (reader.plans[0].retries, reader.plans[0].shallow_retries) == (10, 3)
    assert list(reader.notices) == [
        "JDL: 'StdOuput' is unknown; did you mean StdOutput?",
        "RetryCount is cut to the limit of 10",
    ]


DAG = f'Type = "dag"; Nodes = [ a = [ {TRUE} ]; b = [ {TRUE} ] '
SWEEP = f'{TRUE} JobType = "parametric";'


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('Arguments = "x"', "needs an Executable"),
        ('Executable = "job.sh"', "line 1, column 1: Executable has .* in InputSandbox"),
        (f"{TRUE} Arguments = 3", "must be a string"),
        (f'{TRUE} Arguments = "\\377"', "UTF-8"),
        (f'{TRUE} StdInput = "a.cfg"', "in InputSandbox"),
        (f'{TRUE} InputSandbox = {{"a.cfg", "sub/a.cfg"}}', "two files are called 'a.cfg'"),
        (f'{TRUE} InputSandbox = "*.none"', "no such file"),
        (f'{TRUE} InputSandbox = "sub"', "not a plain file"),
        (f'{TRUE} InputSandbox = "fifo"', "not a plain file"),
        (f'{TRUE} InputSandbox = "huge"', "over the limit of 104,857,600 bytes"),
        (f'{TRUE} InputSandbox = "x"; InputSandboxBaseURI = "gsiftp://se/d"', "cannot fetch"),
        (f'{TRUE} OutputSandbox = "../x"', "not within the job's folder"),
        (f'{TRUE} OutputSandbox = {{"x", "d/x"}}', "two files called 'x'"),
        (f'{TRUE} OutputSandboxBaseDestURI = "srm://se/d"', "cannot deliver"),
        (f'{TRUE} OutputSandbox = {{"x", "gsiftp://se/y"}}', "gsiftp://se/y.*cannot reach"),
        (f'{TRUE} StdOutput = "srm://se/out"', "StdOutput .*cannot reach"),
        (f'{TRUE} Prologue = "/bin/true"; StdInput = "srm://se/in"', "StdInput .*cannot reach"),
        (f'Type = "collection"; InputData = "lfn:x"; Nodes = {{[{TRUE}]}}', "file catalogue"),
        (f'{DAG}]; OutputSandboxDestURI = "srm://se/d"', "cannot deliver"),
        (f'{TRUE} InputData = "lfn:x"', "file catalogue"),
        (f'{TRUE} Environment = "nothing"', "not NAME=value"),
        (f'{TRUE} JobType = "interactive"', "JobType"),
        (f"{TRUE} CpuNumber = 0", "at least 1"),
        (f"{TRUE} HostNumber = 9000000000000000000", "at most 2,147,483,647"),
        (f'{TRUE} InputSandbox = "file://s%00/*"', "no such file"),
        pytest.param(f'{TRUE} InputSandbox = "{"?/" * 2000}"', "no such file", id="deep"),
        (f'{TRUE} VirtualOrganisation = "a b"', "not the name of a VO"),
        (f"{SWEEP} Parameters = 99; FuzzyRank = _PARAM_ < 98 ? true : 1", "Node_98: FuzzyRank"),
        (f"{SWEEP} Parameters = 0", "gives no job"),
        (f"{SWEEP} Parameters = 3; ParameterStep = 0", "at least 1"),
        (f'{SWEEP} Parameters = {{a, "a"}}', "names must differ"),
        (f"{SWEEP} Parameters = 9000000000000000000", "over the limit of 200,000 jobs"),
        (f"{DAG}; Dependencies = {{ {{a, b}}, {{b, a}} }} ]", "go in a circle"),
        (f"{DAG}]; Dependencies = {{ {{a, c}} }}", "'c', which is not a node"),
        (f"{DAG}]; Dependencies = {{ {{a}} }}", "must be pairs"),
        (f"{DAG}; c = [ {TRUE} InputSandbox = root.nodes.a.OutputSandbox ] ]", "another node's"),
        (f'{DAG}; c = [ File = "none.jdl" ] ]', "no one such file"),
        (f"{DAG}; c = [ {SWEEP} Parameters = 2 ] ]", "in a node"),
        (
            f'Type = "dag"; Nodes = {{[{TRUE} NodeName = "node_1"], [{TRUE}]}}; Dependencies = 0',
            "two nodes differ only",
        ),
        ('Type = "collection"; Nodes = {}', "must be a list of jobs"),
    ],
)
def test_mistake_is_refused_with_its_place(text, complaint):
    os.mkfifo("fifo")
    with open("huge", "wb") as file:
        file.truncate(SANDBOX_BYTES + 1)
    with pytest.raises(RefusedError, match=complaint):
        read(text)
