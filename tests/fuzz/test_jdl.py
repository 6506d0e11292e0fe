"""Damaged and oversized JDL, through all that reads one."""

import os
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec import msgpack

from grid.expressions import JOB, Generator
from grid.support import GLUE2_SITE, SITE, STORAGE_SITE, snapshot
from gridmill import RefusedError
from gridmill.broker import api
from gridmill.broker.jdl.files import Files
from gridmill.broker.jdl.reader import Choices, Reader
from gridmill.grid import JdlError, Job, RankError, remarks
from gridmill.model.text import printable
from harness.fuzzing import inflated, mutated

TRUE = 'Executable = "/bin/true";'
PLAIN = [
    """# A comment
    [ Type = "job"; JobType = "mpich"; VirtualOrganisation = "demo"; Executable = "job.sh";
      Arguments = "a \\"b\\" \\101"; StdInput = "a.cfg"; StdOutput = "out"; StdError = "d/err";
      InputSandbox = {"job.sh", "*.cfg", "file://s*/%62.dat"}; OutputSandbox = {"out", "d/*"};
      Environment = {"A=1", "B=$A"}; Prologue = "job.sh"; RetryCount = 3; ShallowRetryCount = -1;
      ExpiryTime = 1900000000; UserTags = [ run = 7; by = "ana" ] /* more */ ]""",
    f"{TRUE} CpuNumber = 8; HostNumber = 2; SMPGranularity = 4; WholeNodes = true; // whole",
    f"{TRUE} HostNumber = 2; SMPGranularity = 4; WholeNodes = true",
    f"""{TRUE} Need = 1.5K; FuzzyRank = true; fuzzy_factor = 0.5; 'odd name' = 0x1F;
    Requirements = RegExp("^ce\\\\.(a|e)x.*", other.GlueCEUniqueID, "ix") && Fits;
    Fits = other.GlueHostMainMemoryRAMSize >= Need && Member("fit", other.GlueCECapability);
    Rank = other.GlueCEStateFreeCPUs ?: -other.GlueCEInfoTotalCPUs * (Need > 1 ? 2 : random(3))""",
    f"""{TRUE} Rank = size(regexps("(.*)-(g.*)", other.CEid, "\\\\2")) + eval("pow(2, 3)");
    Requirements = anyMatch(other.storage.CloseSEs, target.GlueSAStateAvailableSpace > 5)
        || other.GLUE2.Computing.Share.MaxWallTime == 60 || other["GlueCEName"] is "grid500"
        || fqanMember("VOMS:/demo/Role=*", other.GlueCEAccessControlBaseRule)""",
]
COMPOUND = [
    f"""{TRUE} JobType = "parametric"; Parameters = 4; ParameterStart = 1; ParameterStep = 2;
    Arguments = "_PARAM_"; Requirements = other.GlueCEInfoTotalCPUs > _PARAM_""",
    f'{TRUE} JobType = "parametric"; Parameters = {{a, "b c", 1.5, 2 + 2}}; StdOutput = "_PARAM_"',
    f"""Type = "collection"; Need = 500; InputSandbox = {{"job.sh"}}; DefaultNodeRetryCount = 1;
    Requirements = other.GlueHostMainMemoryRAMSize >= Need; Nodes = {{ [ {TRUE} NodeName = "a" ],
        [ File = "node.jdl"; Need = root.Need * 2; InputSandbox = root.InputSandbox[0] ],
        [ {TRUE} Requirements = parent.Requirements && true; node_retry_count = 2 ] }}""",
    f"""Type = "dag"; max_running_nodes = 2; Nodes = [ a = [ Description = [ {TRUE} ] ];
        b = [ File = "node.jdl" ]; c = [ {TRUE} ]; Dependencies = {{ {{a, b}} }} ];
    Dependencies = {{ {{ {{a, b}}, "c" }}, {{a, c}} }}""",
]
# The generator's expressions are about a CE with attributes of its own.
AS_GLUE = {
    "other.int": "other.GlueHostMainMemoryRAMSize",
    "other.text": "other.GlueCEUniqueID",
    "other.name": "other.GlueCEName",
    "other.tags": "other.GlueCEAccessControlBaseRule",
    "other.ses": "other.storage.CloseSEs",
}
MOST_NODES = 300


@pytest.fixture(scope="module")
def grid():
    return snapshot(SITE.read_text(), "\n", STORAGE_SITE, GLUE2_SITE)


@pytest.fixture
def match(grid):
    def check(text):
        job = Job(text)
        said = remarks(job, grid.table.columns)
        with suppress(RankError):
            if matches := grid.match(text):
                assert matches.choose().ce in grid.ces
        assert all(printable(str(each)) == str(each) for each in [*said, *grid.explain(job)])

    return check


@pytest.fixture
def expand(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sub").mkdir()
    for name in ("job.sh", "a.cfg", "node.jdl", "sub/b.dat"):
        Path(name).write_text(TRUE)
    locate = Files.locate

    def locate_here(files, name, beside):
        """A damaged path must not lead to this machine's own files."""
        is_outside = name.startswith((os.sep, "~")) or os.pardir in name
        return [] if is_outside else locate(files, name, beside)

    monkeypatch.setattr(Files, "locate", locate_here)
    # A changed number often asks for a sweep that is sound, and long.
    monkeypatch.setattr("gridmill.broker.jdl.compounds.JOBS_PER_REQUEST", MOST_NODES)

    def check(text):
        reader = Reader(Choices())
        reader.add(text)
        sent = msgpack.encode(api.Submit(reader.descriptions, list(reader.demands)))
        request = msgpack.decode(sent, type=api.Submit)
        for plan in request.descriptions[0].plans:
            Job(request.demands[msgpack.decode(plan, type=api.Plan).demand].text)

    return check


def expression(random):
    generator = Generator(random, beyond_the_library=True)
    text = f"{JOB}; Requirements = {generator.expression('b')}; Rank = {generator.expression('n')}"
    for own, glue in AS_GLUE.items():
        text = text.replace(own, glue)
    return mutated(random, [text]) if random.randrange(2) else text


def test_the_samples_are_sound(match, expand):
    for text in PLAIN:
        match(text)
    for text in PLAIN + COMPOUND:
        expand(text)


def test_a_damaged_jdl_is_matched_or_refused(fuzz, match):
    fuzz(lambda random: mutated(random, PLAIN), match, 400, refusals=JdlError)


def test_any_expression_is_matched_and_explained(fuzz, match):
    fuzz(expression, match, 200, refusals=JdlError)


def test_a_damaged_jdl_is_expanded_to_what_the_broker_can_read_or_refused(fuzz, expand):
    fuzz(lambda random: mutated(random, PLAIN + COMPOUND), expand, 800, refusals=RefusedError)


def test_an_inflated_jdl_is_matched_in_linear_time(fuzz, match):
    fuzz(lambda random: inflated(random, PLAIN, 100_000), match, 20, refusals=JdlError)


def test_an_inflated_jdl_is_expanded_in_linear_time(fuzz, expand):
    samples = PLAIN + COMPOUND
    fuzz(lambda random: inflated(random, samples, 100_000), expand, 20, refusals=RefusedError)
