"""A seeded grid of any size: ten CEs to a site, about 60 attributes and 45 software tags an ad."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

CES_PER_SITE = 10
_TAGS = [f"VO-demo-app{number}-1.0" for number in range(200)]
_VOS = ["demo", *(f"vo{number}" for number in range(11))]
_QUEUES = "short medium long verylong express atlas cms alice lhcb ops".split()  # noqa: SIM905


class Site(NamedTuple):
    name: str
    subcluster: dict[str, Any]
    ces: list[dict[str, Any]]
    free_kilobytes: dict[str, int]
    """By storage element."""


def sites(ces: int) -> Iterator[Site]:
    chance = random.Random(ces)
    for number in range(ces // CES_PER_SITE):
        name = f"site{number}.example.{chance.choice(['org', 'net', 'com'])}"
        storage = {f"se{n}.{name}": chance.randrange(10**7) for n in range(chance.choice([1, 2]))}
        queues = [_ce(name, queue, chance) for queue in _QUEUES]
        yield Site(name, _subcluster(name, chance), queues, storage)


def _subcluster(site: str, chance: random.Random) -> dict[str, Any]:
    memory = chance.choice([512, 1024, 2048, 4096, 8192, 16384])
    return {
        "GlueSubClusterUniqueID": site,
        "GlueSubClusterName": site,
        "GlueSubClusterPhysicalCPUs": chance.randrange(8, 1000),
        "GlueSubClusterLogicalCPUs": chance.randrange(8, 4000),
        "GlueSubClusterTmpDir": "/tmp",
        "GlueSubClusterWNTmpDir": "/scratch",
        "GlueHostApplicationSoftwareRunTimeEnvironment": chance.sample(_TAGS, 45),
        "GlueHostArchitecturePlatformType": chance.choice(["x86_64", "i686"]),
        "GlueHostArchitectureSMPSize": chance.choice([2, 4, 8, 16]),
        "GlueHostBenchmarkSI00": chance.randrange(400, 3000),
        "GlueHostBenchmarkSF00": chance.randrange(400, 3000),
        "GlueHostMainMemoryRAMSize": memory,
        "GlueHostMainMemoryVirtualSize": 2 * memory,
        "GlueHostNetworkAdapterInboundIP": chance.random() < 0.2,
        "GlueHostNetworkAdapterOutboundIP": chance.random() < 0.9,
        "GlueHostOperatingSystemName": chance.choice(["ScientificSL", "CentOS", "Debian"]),
        "GlueHostOperatingSystemRelease": chance.choice(["4.6", "5.3", "6.1"]),
        "GlueHostOperatingSystemVersion": "Boron",
        "GlueHostProcessorVendor": chance.choice(["Intel", "AMD"]),
        "GlueHostProcessorModel": chance.choice(["Xeon", "Opteron"]),
        "GlueHostProcessorClockSpeed": chance.randrange(1600, 3400, 100),
    }


def _ce(site: str, queue: str, chance: random.Random) -> dict[str, Any]:
    ce = f"ce.{site}:2119/jobmanager-lcgpbs-{queue}"
    running, waiting, free = (chance.randrange(2000) for _ in range(3))
    minutes = chance.choice([60, 720, 1440, 2880, 4320])
    wait_seconds = chance.choice([0, chance.randrange(100_000)])
    attributes = {
        "GlueCEUniqueID": ce,
        "GlueCEName": queue,
        "GlueCEHostingCluster": site,
        "GlueCEImplementationName": "LCG-CE",
        "GlueCEImplementationVersion": "3.1",
        "GlueCEAccessControlBaseRule": [f"VO:{vo}" for vo in sorted(chance.sample(_VOS, 3))],
        "GlueCEInfoHostName": f"ce.{site}",
        "GlueCEInfoGatekeeperPort": "2119",
        "GlueCEInfoContactString": [ce],
        "GlueCEInfoJobManager": "lcgpbs",
        "GlueCEInfoLRMSType": "pbs",
        "GlueCEInfoLRMSVersion": "2.3.6",
        "GlueCEInfoTotalCPUs": running + free,
        "GlueCEInfoDefaultSE": f"se0.{site}",
        "GlueCEInfoApplicationDir": "/opt/apps",
        "GlueCEInfoDataDir": "/data",
        "GlueCEStateStatus": "Production" if chance.random() < 0.92 else "Draining",
        "GlueCEStateRunningJobs": running,
        "GlueCEStateWaitingJobs": waiting,
        "GlueCEStateTotalJobs": running + waiting,
        "GlueCEStateFreeCPUs": free,
        "GlueCEStateFreeJobSlots": free,
        "GlueCEStateEstimatedResponseTime": wait_seconds,
        "GlueCEStateWorstResponseTime": 2 * wait_seconds,
        "GlueCEPolicyMaxWallClockTime": minutes,
        "GlueCEPolicyMaxCPUTime": minutes,
        "GlueCEPolicyMaxRunningJobs": 2000,
        "GlueCEPolicyMaxTotalJobs": 0,
        "GlueCEPolicyPriority": chance.randrange(5),
        "GlueForeignKey": [f"GlueClusterUniqueID={site}"],
    }
    if chance.random() < 0.7:
        attributes["GlueCEPolicyMaxSlotsPerJob"] = chance.choice([1, 8, 64])
    return attributes


def write_ldif(path: Path, ces: int) -> Path:
    with path.open("w") as file:
        for site in sites(ces):
            base = f"mds-vo-name={site.name},mds-vo-name=local,o=grid"
            cluster = f"GlueClusterUniqueID={site.name},{base}"
            file.write(_entry(f"GlueSubClusterUniqueID={site.name},{cluster}", site.subcluster))
            for name, free in site.free_kilobytes.items():
                area = f"GlueSALocalID=demo,GlueSEUniqueID={name},{base}"
                file.write(_entry(f"GlueSEUniqueID={name},{base}", {}))
                file.write(_entry(area, {"GlueSAStateAvailableSpace": free}))
            for ce in site.ces:
                file.write(_entry(f"GlueCEUniqueID={ce['GlueCEUniqueID']},{base}", ce))
                group = f"GlueCESEBindGroupCEUniqueID={ce['GlueCEUniqueID']},{base}"
                file.write(_entry(group, {"GlueCESEBindGroupSEUniqueID": [*site.free_kilobytes]}))
    return path


def _entry(dn: str, attributes: dict[str, Any]) -> str:
    lines = (
        f"{name}: {value}\n"
        for name, values in attributes.items()
        for value in (values if isinstance(values, list) else [values])
    )
    return f"dn: {dn}\n{''.join(lines)}\n"


def write_classads(path: Path, ces: int) -> Path:
    """Write the same ads, joined already, one to a line."""
    with path.open("w") as file:
        for site in sites(ces):
            for ce in site.ces:
                print(_literal(ce | site.subcluster | _added(ce, site)), file=file)
    return path


def _added(ce: dict[str, Any], site: Site) -> dict[str, Any]:
    """Return the attributes that gLite's join adds, as gridmill's does."""
    contact, _, queue = ce["GlueCEUniqueID"].rpartition("-")
    close = [
        {"GlueSEUniqueID": name, "GlueSAStateAvailableSpace": free}
        for name, free in site.free_kilobytes.items()
    ]
    return {
        "CEid": ce["GlueCEUniqueID"],
        "GlobusResourceContactString": contact,
        "LRMSType": "lcgpbs",
        "QueueName": queue,
        "GlueCESEBindGroupSEUniqueID": [*site.free_kilobytes],
        "CloseStorageElements": [],
        "storage": {"CloseSEs": close},
    }


def _literal(value: Any) -> str:
    match value:
        case dict():
            return "[" + ";".join(f"{name}={_literal(each)}" for name, each in value.items()) + "]"
        case list():
            return "{" + ",".join(map(_literal, value)) + "}"
        case str():
            return f'"{value}"'
    return str(value)
