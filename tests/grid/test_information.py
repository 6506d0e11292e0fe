"""From LDIF to ads."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grid.support import (
    BASE,
    GLUE2_SITE,
    QUEUE,
    SITE,
    STORAGE_SITE,
    ads,
    ce,
    entry,
    hand_edited_site,
    matching,
    share,
    snapshot,
    subcluster,
    view,
)
from gridmill.broker.directory import Listing
from gridmill.grid import Snapshot, SourceError
from gridmill.grid.glue.schema import ATTRIBUTES
from harness.fuzzing import cpu_limit

RULES = "GlueCEAccessControlBaseRule"


def facts(grid, leaving_out=()):
    return [
        {key: value for key, value in ad.items() if key not in ("storage", *leaving_out)}
        for ad in ads(grid)
    ]


def test_a_hand_edited_file_gives_the_right_ads_and_a_warning_on_each_faulty_line():
    text = hand_edited_site()
    grid, clean = snapshot(text), Snapshot.from_ldif(SITE)

    slips = ("gluechunkkey", "luesubclusteruniqueid")
    assert facts(grid, slips) == facts(clean, slips)
    assert clean.warnings == ()
    found = [(text.splitlines()[each.place.line - 1], each.detail) for each in grid.warnings]
    expected = [
        ("dn: GlueSubClusterUniqueID=grid1000", "no blank line before"),
        ("GlueChunkKey: GlueClusterUniqueID=grid500", "the DN says 'grid1000.example.org'"),
        ("dn: GlueSubClusterUniqueID=grid2000", "has a space"),
        ("lueSubClusterUniqueID", "did you mean GlueSubClusterUniqueID?"),
    ]
    for (line, detail), (start, words) in zip(found, expected, strict=True):
        assert line.startswith(start)
        assert words in detail


@given(st.integers(1, 200))
def test_a_source_may_deliver_its_text_in_pieces_of_any_size(size):
    class Trickle:
        name, has_lines = "trickle", True

        def read(self):
            text = ce("a", GlueCEName="long").replace("\n", "\r\n")
            return (text[at : at + size] for at in range(0, len(text), size))

    assert facts(Snapshot([Trickle()])) == facts(snapshot(ce("a", GlueCEName="long")))


def test_types_come_from_the_schema_and_the_id_gives_further_attributes():
    [ad] = ads(
        snapshot(
            ce(
                "h.example.org:8443/cream-pbs-very-long",
                GlueCEInfoGatekeeperPort=2119,
                GlueCEInfoTotalCPUs=8,
                GlueCECapability="one",
                GlueCEInfoLRMSVersion="Undefined",
                GlueHostNetworkAdapterOutboundIP="true",
            )
        )
    )
    assert (ad["glueceinfogatekeeperport"], ad["glueceinfototalcpus"]) == ("2119", 8)
    assert (ad["gluececapability"], ad["gluehostnetworkadapteroutboundip"]) == (("one",), True)
    assert "glueceinfolrmsversion" not in ad
    assert ad["globusresourcecontactstring"] == "h.example.org:8443/cream-pbs"
    assert (ad["lrmstype"], ad["queuename"]) == ("pbs", "very-long")


@pytest.mark.parametrize(
    ("lines", "cpus", "words"),
    [
        ("GlueCEInfoTotalCPUs: 8 cores", None, "must be a whole number, not '8 cores'"),
        ("GlueCEInfoTotalCPUs:", None, "has no value"),
        ("GlueCEInfoTotalCPUs:: 8!", None, "not base64"),
        ("GlueCEInfoTotalCPUs:< file:///etc/hostname", None, "never followed"),
        ("GlueCEInfoTotalCPUs = 8", None, "not of the form 'name: value'"),
        ("GlueCEInfoTotalCPUs: 8\nGlueCEInfoTotalCPUs: 9", 8, "the first value is used"),
        ("  GlueCEInfoTotalCPUs: 8", 8, "is indented"),
        ("\nGlueCEInfoTotalCPUs: 8", None, "is in no entry"),
        ("GlueCEUniqueID: b", None, "the DN says 'a'"),
        (f"\ndn: GlueCEUniqueID=A,{BASE}\nGlueCEInfoTotalCPUs: 8", None, "is repeated"),
        (f"\ndn: lueCEUniqueID=b,{BASE}", None, "did you mean GlueCEUniqueID?"),
        ("\nsearch: 2\nresult: 4 Size limit exceeded", None, "did not finish"),
    ],
)
def test_a_faulty_line_costs_only_itself(lines, cpus, words):
    grid = snapshot(ce("a").replace("\n\n", f"\n{lines}\n\n", 1))
    [ad], [warning] = ads(grid), grid.warnings
    assert (ad["glueceuniqueid"], ad.get("glueceinfototalcpus")) == ("a", cpus)
    assert words in warning.detail


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b'Executable = "a";', "this is not LDIF"),
    ],
    ids=["missing", "jdl"],
)
def test_a_file_that_cannot_be_read_is_refused_by_name(content, words, tmp_path):
    path = tmp_path / "site.ldif"
    if content:
        path.write_bytes(content)
    with pytest.raises(SourceError, match=f"site.ldif: .*{words}"):
        Snapshot.from_ldif(path)


@pytest.mark.parametrize(
    "repeated",
    [
        lambda bases: entry(
            f"GlueVOViewLocalID=v,GlueCEUniqueID=a,{BASE}",
            GlueChunkKey=[f"GlueCEUniqueID={each}" for each in bases],
        ),
        lambda bases: "".join(
            entry(f"GlueCEUniqueID=a,{each}")
            + entry(f"GlueVOViewLocalID=v,GlueCEUniqueID=a,{each}")
            for each in bases
        ),
        lambda bases: "".join(
            entry(f"GlueSEUniqueID=s,{each}") + entry(f"GlueSALocalID=v,GlueSEUniqueID=s,{each}")
            for each in bases
        ),
    ],
    ids=["chunk keys", "views", "storage areas"],
)
def test_what_is_repeated_thousands_of_times_is_read_in_linear_time(repeated):
    text = repeated([f"mds-vo-name=site{number},o=grid" for number in range(8000)])
    with cpu_limit(3):
        assert snapshot(ce("a"), text).ces == ("a",)


def test_the_broker_gives_up_on_a_source_that_has_no_end():
    with cpu_limit(1):
        assert "not UTF-8 text" in Listing(("/dev/zero",)).troubles[0]


def test_an_empty_source_is_an_empty_grid_with_a_warning():
    grid = snapshot("")
    assert (matching(grid), list(map(str, grid.warnings))) == ([], ["LDIF: it has no entries"])


def test_only_the_first_subcluster_counts_and_a_ce_without_one_is_reported():
    grid = snapshot(
        ce("a", GlueHostMainMemoryRAMSize=1),
        subcluster("second", cluster="a", GlueHostMainMemoryRAMSize=2),
        entry(f"GlueCEUniqueID=b,{BASE}", GlueForeignKey="GlueClusterUniqueID=other"),
        subcluster("a", cluster="other"),
        entry(f"GlueCEUniqueID=c,{BASE}", GlueCEInfoHostName="A"),
        entry("GlueCEUniqueID=d,o=grid", GlueCEInfoHostName="a"),
    )
    assert [(ad["ceid"], ad["gluehostmainmemoryramsize"]) for ad in ads(grid)] == [
        ("a", 1),
        ("c", 1),
    ]
    assert [(each.ce, each.reason) for each in grid.dropped] == [
        ("b", "its cluster 'other' has no usable SubCluster"),
        ("d", "its DN is not directly under an mds-vo-name"),
    ]
    assert [each.detail.partition(": ")[2] for each in grid.warnings] == [
        "only the first of the cluster 'a' is",
        "the cluster 'a' already has one of that id",
    ]


def test_each_view_makes_an_ad_and_the_ce_keeps_the_rules_that_none_claims():
    grid = snapshot(
        ce("a", **{RULES: ["VO:one", "VO:two"]}, GlueCEStateFreeJobSlots=9),
        view("one", "a", **{RULES: "vo:ONE"}, GlueCEStateFreeJobSlots=1),
        view("ruleless", "a", GlueCEStateFreeJobSlots=2),
        ce("b", **{RULES: "VO:one"}),
        view("one", "b", **{RULES: "VO:one"}, GlueCEStateFreeJobSlots=3),
    )
    assert [
        (ad["ceid"], *ad[RULES.lower()], ad["gluecestatefreejobslots"]) for ad in ads(grid)
    ] == [
        ("a", "vo:ONE", 1),
        ("a", "VO:two", 9),
        ("b", "VO:one", 3),
    ]


def test_a_vo_filter_loads_only_what_those_vos_may_use():
    rules = {"a": "VO:one", "b": "VOMS:/one/sub/Role=x", "c": "VO:two", "d": "DENY:/one"}
    entries = [ce(name, **{RULES: rule}) for name, rule in rules.items()]
    assert snapshot(*entries, only_vos=["One"]).ces == ("a", "b")
    assert snapshot(*entries, only_vos=["three"]).match("Rank = 1") == []


def test_close_storage_is_combined_with_the_area_of_the_jobs_vo():
    grid = snapshot(STORAGE_SITE)
    roomy = "anyMatch(other.storage.CloseSEs, target.GlueSAStateAvailableSpace > 5000000)"
    assert [matching(grid, roomy, vo=vo) for vo in ("one", "two", None)] == [[], ["near"], ["near"]]
    by_id = 'anyMatch(other.storage.CloseSEs, target.GlueSEUniqueID == "se")'
    assert matching(grid, by_id, vo="three") == ["near"]
    assert matching(grid, 'other.CloseStorageElements[0].mount == "/data"') == ["near"]


@pytest.mark.parametrize(
    ("requirements", "vo", "queues"),
    [
        ('other.GlueSiteUniqueID == "example"', None, ["long", "short"]),
        ("other.GlueCEPolicyMaxWallClockTime == 60", None, ["short"]),
        ("other.GLUE2.Computing.Share.MaxWallTime == 3630", None, ["short"]),
        ("other.GlueHostMainMemoryRAMSize > 500", None, ["long"]),
        ("other.GLUE2.ExecutionEnvironment.MainMemorySize == 500", None, ["long", "short"]),
        ('Member("fit-2.1", other.GlueHostApplicationSoftwareRunTimeEnvironment)', None, ["long"]),
        ("true", "one", ["short"]),
        ("true", "two", ["long"]),
    ],
)
def test_glue2_is_matched_under_its_own_names_and_those_of_glue1(requirements, vo, queues):
    expected = [f"ce.example.org:8443/cream-pbs-{queue}" for queue in queues]
    assert matching(snapshot(GLUE2_SITE), requirements, vo=vo) == expected


def test_a_share_without_an_execution_environment_is_reported():
    grid = snapshot(GLUE2_SITE)
    assert [each.ce for each in grid.dropped] == ["ce.example.org:8443/cream-pbs-lost"]
    assert grid.warnings == ()


def test_a_ce_in_both_schemas_is_described_by_glue1():
    twin = share("twin", EntityOtherInfo=f"CREAMCEId={QUEUE}1000")
    grid = snapshot(SITE.read_text(), "\n", GLUE2_SITE, twin)
    sizes = [ad["gluehostmainmemoryramsize"] for ad in ads(grid) if ad["ceid"] == f"{QUEUE}1000"]
    assert sizes == [1000]


@pytest.mark.needs("/etc/ldap/schema/GLUE20.schema")
def test_every_name_and_type_is_that_of_the_official_schema():
    files = list(Path("/etc/ldap/schema").glob("G[Ll][Uu][Ee]*.schema"))
    official = {}
    for definition in re.split(r"(?im)^attributetype", "\n".join(map(Path.read_text, files))):
        definition = re.split(r"(?im)^objectclass", definition)[0]  # noqa: PLW2901
        if name := re.search(r"NAME\s+'(\w+)'", definition):
            official[name[1]] = ("121.1.27" in definition, "SINGLE-VALUE" not in definition)

    ours = {each.name: (each.is_integer, each.is_list) for each in ATTRIBUTES.values()}
    assert ours == {name: official.get(name) for name in ours}


def test_what_is_under_a_repeated_entry_goes_with_it():
    def site(name, vo):
        group = f"GlueCESEBindGroupCEUniqueID=a,{BASE}"
        entries = (
            ce("a"),
            view(vo, "a", **{RULES: f"VO:{vo}"}),
            entry(group, GlueCESEBindGroupSEUniqueID="se"),
            entry(f"GlueCESEBindSEUniqueID=se,{group}", GlueCESEBindCEAccesspoint=f"/{vo}"),
            entry(f"GlueSEUniqueID=se,{BASE}", GlueSEName="se"),
            entry(f"GlueSALocalID={vo},GlueSEUniqueID=se,{BASE}", GlueSAPath=f"/{vo}"),
        )
        return "".join(entries).replace("=resource", f"={name}")

    grid = snapshot(site("first", "demo"), site("second", "ops"))
    assert [matching(grid, vo=vo) for vo in ("demo", "ops")] == [["a"], []]
    assert matching(grid, "size(other.CloseStorageElements) + size(other.storage.CloseSEs) == 2")


def test_a_ce_with_an_empty_id_is_dropped_and_reported():
    grid = snapshot(ce("", GlueForeignKey="GlueClusterUniqueID=a"), ce("a"))
    assert (grid.ces, [each.reason for each in grid.dropped]) == (("a",), ["its id is empty"])
