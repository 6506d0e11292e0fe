"""A live site, its commands, and real OpenLDAP between it and the matcher."""

import json
import re
from base64 import b64encode

import pytest

from grid import openldap
from grid.support import QUEUE, ads, memory_job, snapshot
from gridmill.dialects.glite.ldif import organization, written
from harness.cluster import Cluster
from harness.waiting import eventually

MEMORY_QUEUES = """\
set server ce_prefix = ce.example.org:2119/jobmanager-lcgpbs-
create queue grid500 queue_type = execution, enabled = true, started = true
create queue grid1000 queue_type = execution, enabled = true, started = true
create queue grid2000 queue_type = execution, enabled = true, started = true
set queue grid500 resources_default.mem = 500mb
set queue grid1000 resources_default.mem = 1000mb
set queue grid2000 resources_default.mem = 2000mb
set server default_queue = grid500
delete queue batch
"""
EVERYTHING = """\
set server site_name = EXAMPLE-LAB, site_location = "Zürich, 瑞士", site_email = grid@example.org
set server site_description = ":< file:///etc/hostname ", site_web = https://example.org/grid
set server site_latitude = 47.37, site_longitude = -8.54
set server vo_groups.demo = demo+demoprd, vo_groups.ops = ops
set server software_tags = VO-demo-fit-2.1, MPI
set queue grid2000 software_tags = mpi+apps/big@2:1, resources_max.walltime = 2:00:00
set queue grid2000 acl_group_enable = true, acl_groups = demoprd
create queue closed acl_user_enable = true, acl_hosts = absent
create queue Closed
create queue door queue_type = route, route_destinations = grid2000, enabled = true, started = true
"""
SUFFIXES = {"1.3": "o=grid", "2.0": "o=glue"}


def configured(cluster, *scripts):
    for line in "".join(scripts).splitlines():
        cluster.qmgr(line)
    return cluster


@pytest.fixture(scope="module")
def elaborate():
    cluster = Cluster().up()
    try:
        cluster.ok("qmgr", stdin=MEMORY_QUEUES + EVERYTHING)
        yield cluster
    finally:
        cluster.close()


def glue(cluster, schema):
    return cluster.ok("gridmill", "glue", "--schema", schema)


def matched(cluster, jdl, *options):
    found = json.loads(cluster.ok("gridmill", "match", "-", "--json", *options, stdin=jdl))
    return [each["ce"] for each in found]


def test_queues_by_memory_size_are_told_apart_on_a_live_site(cluster):
    configured(cluster, MEMORY_QUEUES)
    for megabytes, sizes in ((1000, [1000, 2000]), (500, [1000, 2000, 500]), (1500, [2000])):
        (cluster.work / "memory.jdl").write_text(memory_job(megabytes))
        lines = cluster.ok("edg-job-list-match", "memory.jdl").splitlines()
        assert lines[5:-1] == [f" {QUEUE}{size}" for size in sizes]
    none = cluster.run("edg-job-list-match", "-", stdin=memory_job(2001))
    assert "No Computing Element matching your job requirements has been found!" in none.stdout
    assert f"the largest is 2000, on {QUEUE}2000" in none.stderr

    published = ads(snapshot(cluster.ok("gridmill", "glue")))
    assert len({ad["gluesubclusteruniqueid"] for ad in published}) == 3
    assert sum(ad["gluesubclusterlogicalcpus"] for ad in published) == 2


@pytest.mark.parametrize("schema", SUFFIXES)
@openldap.needs_slapd
def test_with_nothing_set_a_site_is_valid_and_open_to_any_vo(shared, schema, tmp_path):
    ldif = glue(shared, schema)
    openldap.slapadd(openldap.configure(tmp_path, SUFFIXES[schema]), ldif)
    [match] = snapshot(ldif).match("Requirements = other.GlueHostMainMemoryRAMSize > 0", "any")
    assert match.ce == f"{shared.name}:2119/jobmanager-gridmill-batch"


@pytest.mark.parametrize("schema", SUFFIXES)
@openldap.needs_slapd
def test_with_everything_set_it_passes_slapadd_and_reads_back_clean(elaborate, schema, tmp_path):
    done = elaborate.run("gridmill", "glue", "--schema", schema)
    openldap.slapadd(openldap.configure(tmp_path, SUFFIXES[schema]), done.stdout)
    grid = snapshot(done.stdout)
    assert (grid.warnings, grid.dropped, len(grid.ces)) == ((), (), 5)
    assert "queue closed is not published" in done.stderr


@pytest.mark.parametrize(
    ("requirements", "vo", "queues"),
    [
        ("true", "demo", ["door", "grid1000", "grid2000", "grid500"]),
        ("true", "ops", ["grid1000", "grid500"]),
        ("true", "stranger", []),
        ("other.GlueCEPolicyMaxWallClockTime == 120", "demo", ["door", "grid2000"]),
        (
            'Member("apps/big@2:1", other.GlueHostApplicationSoftwareRunTimeEnvironment)',
            None,
            ["door", "grid2000"],
        ),
    ],
)
def test_both_schemas_give_the_same_ces(elaborate, requirements, vo, queues):
    for schema in SUFFIXES:
        found = snapshot(glue(elaborate, schema)).match(f"Requirements = {requirements}", vo)
        assert [match.ce for match in found] == [QUEUE.removesuffix("grid") + q for q in queues]


def test_an_administrators_text_stays_text(elaborate):
    old, new = (glue(elaborate, schema).splitlines() for schema in SUFFIXES)
    assert f"GlueSiteDescription:: {b64encode(b':< file:///etc/hostname ').decode()}" in old
    assert r"GlueSiteLocation: Zurich, \u745e\u58eb" in old
    assert f"GLUE2LocationPlace:: {b64encode('Zürich, 瑞士'.encode()).decode()}" in new


def test_no_name_or_value_can_start_a_line_or_a_part_of_a_dn():
    entry = organization("grid").child("cn", "a,o=b", "top", description="x\ndn: o=y")
    dn, _, _, description, _ = written([entry]).splitlines()
    assert dn == r"dn: cn=a\2co\3db,o=grid"
    assert description == "description:: " + b64encode(b"x\ndn: o=y").decode()


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("ce_prefix = ce.example.org", "HOST:PORT/SERVICE-LRMS-"),
        ("site_latitude = 91", "from -90 to 90"),
        ("site_name = 'two words'", "a name of letters"),
        ("site_description = 'our fqdn: x'", "a BDII starts a new entry"),
        ("site_description = 'a dń: b'", "a BDII starts a new entry"),
        ("site_location = '\u745dn: b'", "a BDII starts a new entry"),
        ("software_tags = é", "a tag of letters"),
        ("vo_groups.demo = 'a,,b'", "the name of a group"),
    ],
)
def test_what_could_not_be_published_is_refused(shared, setting, words):
    assert words in shared.refused("qmgr", "-c", f"set server {setting}")


def test_any_user_can_publish_a_vos_jobs_but_nothing_that_their_owner_wrote(site, users):
    site.qmgr(f"set server vo_groups.demo = {users.ana.name}, query_other_jobs = false")
    site.qsub("true", "-h", "-N", "private", user=users.ana)
    site.qsub("true", "-h", user=users.ben)
    ldif = site.ok("gridmill-bdii-provider", user=users.cyd)
    assert re.findall("GlueCEStateWaitingJobs: (.*)", ldif) == ["2", "1"]
    assert "private" not in ldif
    assert users.ana.name not in ldif


def test_with_no_server_nothing_is_published(new_cluster):
    assert "gridmill up" in new_cluster().refused("gridmill-bdii-provider")


@openldap.needs_bdii
def test_a_bdii_follows_qmgr_and_matches_as_the_site_does(cluster, tmp_path):
    pytest.importorskip("ldap3", reason="ldap3 (the extra 'ldap') is not installed")
    cluster.ok("qmgr", stdin=MEMORY_QUEUES + EVERYTHING)
    provider = cluster.commands / "gridmill-bdii-provider"
    with openldap.bdii(tmp_path, provider, {"GRIDMILL_HOME": cluster.home.path}) as url:

        def serves(megabytes):
            ldif = "".join(openldap.ldapsearch(url, base) for base in SUFFIXES.values())
            names = ("GlueHostMainMemoryRAMSize", "GLUE2ExecutionEnvironmentMainMemorySize")
            return [f"{name}: {megabytes}\n" in ldif for name in names]

        def updates():
            return openldap.ldapsearch(
                url, "o=infosys", "(objectClass=UpdateStats)", "modifyTimestamp"
            )

        eventually(lambda: serves(1000) == [True, True], seconds=60)
        cluster.qmgr("set queue grid1000 resources_default.mem = 1500mb")
        eventually(lambda: serves(1500) + serves(1000) == [True, True, False, False], seconds=60)
        during = updates()
        eventually(lambda: updates() != during)  # That update may not have been over.
        for vo in ("demo", "ops"):
            expected = matched(cluster, memory_job(1500), "--vo", vo)
            assert f"{QUEUE}1000" in expected
            for base in SUFFIXES.values():
                options = "--vo", vo, "--ldap", f"{url}/{base}"
                assert matched(cluster, memory_job(1500), *options) == expected
