"""The jobs that are matched."""

import re
from typing import NamedTuple

_ID = "other.GlueCEUniqueID"
_RAM = "other.GlueHostMainMemoryRAMSize"
_TAGS = "other.GlueHostApplicationSoftwareRunTimeEnvironment"
_FREE = "other.GlueCEStateFreeCPUs"
_WAITING = "other.GlueCEStateWaitingJobs"
_SLOTS = "other.GlueCEPolicyMaxSlotsPerJob"
_PRODUCTION = 'other.GlueCEStateStatus == "Production"'
_SPACE = "GlueSAStateAvailableSpace > 9000000"


class Case(NamedTuple):
    name: str
    requirements: str
    rank: str = "-other.GlueCEStateEstimatedResponseTime"
    for_classad2: str = ""
    """The requirements, where classad2 has to spell them otherwise."""

    @property
    def jdl(self) -> str:
        return f'Executable = "job.sh"; Requirements = {self.requirements}; Rank = {self.rank};'

    @property
    def loop(self) -> str:
        """One expression that gives each ad's rank, or undefined, looping in C++."""
        requirements = self.for_classad2 or self.requirements
        if _PRODUCTION not in requirements:
            requirements = f"({requirements}) && {_PRODUCTION}"
        body = re.sub(r"\bother\.", "", f"({requirements}) ? ({self.rank}) : undefined")
        return f"evalInEachContext({body}, ads)"


HEADLINE = [
    Case("simple", _PRODUCTION),
    Case("RegExp", rf'RegExp("ce\\.site1[0-4]\\.example.*", {_ID}) && {_RAM} >= 1000'),
    Case(
        "six clauses",
        f'{_PRODUCTION} && Member("VO-demo-app7-1.0", {_TAGS}) && {_RAM} >= 1024'
        ' && Member("VO:demo", other.GlueCEAccessControlBaseRule)'
        " && other.GlueCEPolicyMaxCPUTime > 600 && other.GlueHostNetworkAdapterOutboundIP",
    ),
]
OTHERS = [
    Case("RegExp, half of the ids", f'RegExp("-(short|long|atlas|ops|cms)$", {_ID})'),
    Case("negated RegExp, no case", rf'!RegExp("EXAMPLE\\.NET", {_ID}, "i")'),
    Case("regexpMember", f'regexpMember("app1[0-2]-", {_TAGS})'),
    Case("regexps on every id", rf'regexps("-([a-z]+)$", {_ID}, "\\1") == "long"'),
    Case("20 ids ruled out", " && ".join(f'{_ID} != "ce.site{n}.example.org"' for n in range(20))),
    Case("Member of a fixed list", 'Member(other.GlueCEName, {"short", "LONG", "ops"})'),
    Case("Member of two attributes", f"Member({_ID}, other.GlueCEInfoContactString)"),
    Case("anyCompare, size", f'anyCompare("==", {_TAGS}, "VO-demo-app9-1.0") && size({_TAGS}) > 9'),
    Case("subscript", 'other.GlueCEAccessControlBaseRule[0] == "VO:demo"'),
    Case(
        "anyMatch",
        f"anyMatch(other.storage.CloseSEs, target.{_SPACE})",
        for_classad2=f"countMatches({_SPACE}, other.storage.CloseSEs) > 0",
    ),
    Case("substr, toUpper", f'toUpper(substr({_ID}, -4)) == "LONG"'),
    Case("strcat", f'strcat(other.GlueCEInfoHostName, "/", other.GlueCEName) != {_ID}'),
    Case("real of a string", "real(other.GlueHostOperatingSystemRelease) >= 5"),
    Case("missing attributes", f"isUndefined({_SLOTS}) || {_SLOTS} * 100 > {_FREE}"),
    Case("arithmetic Rank", "true", f"{_FREE} * 1.0 / other.GlueCEInfoTotalCPUs - {_WAITING} % 7"),
    Case("conditional Rank", "true", f"{_WAITING} < 500 ? {_FREE} : -{_WAITING} * 0.5"),
    Case("max, floor, pow", f"max({{{_FREE}, {_WAITING}}}) > 900", f"floor(pow({_FREE}, 0.5))"),
]
UNTUNED = [
    Case("strcmp, string", f"strcmp(string({_FREE}), substr({_ID}, 7, 3)) > 0"),
    Case("bits, identity", f"({_FREE} & 3) == ({_WAITING} >> 9) && {_SLOTS} =!= 1"),
    Case("list of attributes", f"Member(8, {{{_SLOTS}, other.GlueHostArchitectureSMPSize}})"),
    Case(
        "substr at a varying place", f'substr({_ID}, size(other.GlueCEInfoHostName), 5) == ":2119"'
    ),
    Case("pattern from the ad", f"RegExp(other.GlueCEName, {_ID})"),
    Case("stringListMember", 'stringListMember(other.QueueName, "ops, cms, long")'),
    Case("two ids compared", f"{_ID} > other.GlobusResourceContactString"),
    Case("avg, round", "true", f"round(avg({{{_FREE}, {_WAITING}, {_SLOTS}}}))"),
    Case("eval", f'{_FREE} - {_WAITING} > eval("2 * 50")'),
]

CLIENT_JOB = """[
requirements = other.GlueCEStateStatus == "Production" && other.GlueHostMainMemoryRAMSize >= %d;
rank = -other.GlueCEStateEstimatedResponseTime;
DefaultRank = -other.GlueCEStateEstimatedResponseTime;
Type = "job"; JobType = "normal"; VirtualOrganisation = "%s";
Executable = "job.sh"; Arguments = "%d"; Stdoutput = "stdout.txt"; StdError = "stderr.txt";
InputSandbox = { "file:///home/ana/job.sh" };
OutputSandbox = { "stdout.txt","stderr.txt" };
RetryCount = 0; ShallowRetryCount = 10;
MyProxyServer = "px.example.org"; AllowZippedISB = true; ZippedISB = { "ISBfiles_1.tar.gz" };
SignificantAttributes = { "Requirements","Rank","FuzzyRank" }
]"""
"""A job as gLite's client tools leave it. It takes the memory, the VO and the argument."""
