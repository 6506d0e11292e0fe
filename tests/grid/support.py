"""Small grids, written as LDIF, and expressions evaluated against them."""

from pathlib import Path

from gridmill.grid import LdifText, Snapshot
from gridmill.grid.classad import evaluator
from gridmill.grid.classad.parser import parse_ad, parse_expression
from gridmill.grid.classad.values import Record

EXAMPLES = Path(__file__).parents[2] / "examples/grid"
SITE = EXAMPLES / "site.ldif"
QUEUE = "ce.example.org:2119/jobmanager-lcgpbs-grid"
BASE = "mds-vo-name=resource,o=grid"


def entry(dn, /, **attributes):
    lines = [
        f"{name}: {value}\n"
        for name, values in attributes.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]
    return f"dn: {dn}\n{''.join(lines)}\n"


def ce(name, /, **attributes):
    """A CE in production with a cluster of its own, which takes the GlueHost attributes."""
    host = {key: attributes.pop(key) for key in list(attributes) if key.startswith("GlueHost")}
    usual = {
        "GlueCEStateStatus": "Production",
        "GlueCEStateEstimatedResponseTime": 0,
        "GlueForeignKey": f"GlueClusterUniqueID={name}",
    }
    return entry(f"GlueCEUniqueID={name},{BASE}", **usual | attributes) + subcluster(name, **host)


def subcluster(name, /, cluster=None, **attributes):
    dn = f"GlueSubClusterUniqueID={name},GlueClusterUniqueID={cluster or name},{BASE}"
    return entry(dn, **attributes)


def view(name, of, /, **attributes):
    return entry(f"GlueVOViewLocalID={name},GlueCEUniqueID={of},{BASE}", **attributes)


def snapshot(*entries, **options):
    return Snapshot([LdifText("".join(entries))], **options)


def matching(grid, requirements="true", **options):
    return [match.ce for match in grid.match(f"Requirements = {requirements}", **options)]


def memory_job(megabytes):
    return (EXAMPLES / "memory.jdl").read_text().replace("1000", str(megabytes))


def ads(grid):
    return [dict(grid.table.ad(row).values) for row in range(grid.table.rows)]


def scope(job="Executable = 0"):
    return evaluator.Scope(parse_ad(job))


def value(expression, job="Executable = 0", **other):
    return evaluator.evaluate(parse_expression(expression), scope(job), Record(other))


def exactly(found):
    """A value in a form that tells 1 from 1.0 and true, and in which NaN equals itself."""
    if isinstance(found, tuple):
        return tuple(map(exactly, found))
    return "an ad" if isinstance(found, evaluator.Ad) else repr(found)


def hand_edited_site():
    """The example site with the faults that come of copying blocks by hand."""
    text = SITE.read_text()
    for right, wrong in [
        ("ChunkKey: GlueClusterUniqueID=grid1000", "ChunkKey: GlueClusterUniqueID=grid500"),
        ("GlueSubClusterUniqueID: grid2000", "lueSubClusterUniqueID: grid2000"),
        ("org,GlueClusterUniqueID=grid2000", "org, GlueClusterUniqueID=grid2000"),
        ("\n\ndn: GlueSubClusterUniqueID=grid1000", "\ndn: GlueSubClusterUniqueID=grid1000"),
    ]:
        assert text.count(right) == 1
        text = text.replace(right, wrong)
    return text


STORAGE_SITE = "".join(
    [
        ce("far", GlueCEAccessControlBaseRule="ALL"),
        ce("near", GlueCEAccessControlBaseRule="ALL"),
        entry(
            f"GlueCESEBindSEUniqueID=se,GlueCESEBindGroupCEUniqueID=near,{BASE}",
            GlueCESEBindCEAccesspoint="/data",
        ),
        entry(f"GlueSEUniqueID=se,{BASE}"),
        entry(f"GlueSALocalID=one,GlueSEUniqueID=se,{BASE}", GlueSAStateAvailableSpace=1),
        entry(f"GlueSALocalID=two,GlueSEUniqueID=se,{BASE}", GlueSAStateAvailableSpace=6 * 10**9),
    ]
)


def glue2(kind, name, /, **attributes):
    dn = f"GLUE2{kind}ID={name},GLUE2GroupID=resource,o=glue"
    return entry(dn, **{f"GLUE2{key}": value for key, value in attributes.items()})


def share(name, /, **attributes):
    usual = {
        "ShareServiceForeignKey": "s",
        "ShareEndpointForeignKey": "e",
        "ComputingShareExecutionEnvironmentForeignKey": "small",
        "ComputingShareMappingQueue": name,
        "ComputingShareServingState": "production",
        "ComputingShareEstimatedAverageWaitingTime": 30,
    }
    return glue2("Share", name, **usual | attributes)


GLUE2_SITE = "".join(
    [
        glue2("Service", "s", ServiceAdminDomainForeignKey="example"),
        glue2(
            "Endpoint",
            "e",
            EndpointURL="https://ce.example.org:8443/services",
            EndpointInterfaceName="org.glite.ce.CREAM",
        ),
        glue2("Manager", "m", ManagerServiceForeignKey="s", ManagerProductName="pbs"),
        glue2(
            "Resource",
            "small",
            ResourceManagerForeignKey="m",
            ExecutionEnvironmentMainMemorySize=500,
        ),
        glue2(
            "Resource",
            "big",
            ResourceManagerForeignKey="m",
            ExecutionEnvironmentMainMemorySize=2000,
        ),
        glue2("Policy", "any", AccessPolicyEndpointForeignKey="e", PolicyRule="VO:one"),
        glue2("Policy", "own", MappingPolicyShareForeignKey="long", PolicyRule="VO:two"),
        glue2(
            "ApplicationEnvironment",
            "fit",
            ApplicationEnvironmentAppName="fit-2.1",
            ApplicationEnvironmentComputingManagerForeignKey="m",
            ApplicationEnvironmentExecutionEnvironmentForeignKey="big",
        ),
        share("short", ComputingShareMaxWallTime=3630),
        share("long", ComputingShareExecutionEnvironmentForeignKey=["small", "big"]),
        share("lost", ComputingShareExecutionEnvironmentForeignKey="SMALL"),
    ]
)
