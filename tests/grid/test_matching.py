"""Which CEs match, in what order, and why not."""

import gc
import random
import threading
import weakref
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grid.support import QUEUE, SITE, ce, matching, memory_job, snapshot, view
from gridmill.grid import (
    JdlError,
    Job,
    LdifFile,
    LiveSnapshot,
    Match,
    RankError,
    Snapshot,
    SourceError,
)
from gridmill.grid.classad.evaluator import evaluate
from gridmill.grid.job import standing_clauses
from gridmill.grid.likeness import JobReader

RULES = "GlueCEAccessControlBaseRule"
FREE = "GlueCEStateFreeCPUs"
CLIENT_JOB = """[
requirements = other.GlueCEStateStatus == "Production";
rank = -other.GlueCEStateEstimatedResponseTime;
DefaultRank = -other.GlueCEStateEstimatedResponseTime;
Type = "job"; JobType = "normal"; VirtualOrganisation = "demo";
Executable = "job.sh"; Stdoutput = "stdout.txt"; StdError = "stderr.txt";
InputSandbox = { "file:///home/ana/job.sh" };
OutputSandbox = { "stdout.txt","stderr.txt" };
RetryCount = 0; ShallowRetryCount = 10;
MyProxyServer = "px.example.org"; AllowZippedISB = true; ZippedISB = { "ISBfiles_1.tar.gz" };
SignificantAttributes = { "Requirements","Rank","FuzzyRank" }
]"""
WAYS_TO_NEED = [
    "Need",
    "Wanted",
    "self.Need",
    "Box.inner",
    'self[strcat("Ne", "ed")]',
    'eval("Need")',
    'Bare["NEED"]',
    'Bare[strcat("Ne", "ed")]',
    '[x = 1]["Need"]',
    "{Bare}[0][Word]",
    "(anyMatch({Bare}, target[Word] > 500) ? Bare[Word] : 500)",
]
DOUBLING = "a0 = 1;" + "".join(f"a{n + 1} = a{n} + a{n};" for n in range(15))


@pytest.fixture
def site():
    return Snapshot.from_ldif(SITE)


def test_a_job_as_the_client_tools_leave_it_gets_the_quickest_ce_first(site):
    matches = site.match(CLIENT_JOB)
    assert matches == [
        Match(f"{QUEUE}500", 0),
        Match(f"{QUEUE}1000", -60),
        Match(f"{QUEUE}2000", -600),
    ]
    assert (matches[-1].rank, matches[1:2]) == (-600, [matches[1]])


def test_the_standing_clauses_hold_beside_the_jobs_own():
    grid = snapshot(
        ce("no-limit", GlueCEStateTotalJobs=5),
        ce("zero-limit", GlueCEStateTotalJobs=5, GlueCEPolicyMaxTotalJobs=0),
        ce("full", GlueCEStateTotalJobs=5, GlueCEPolicyMaxTotalJobs=5),
        ce("draining", GlueCEStateStatus="Draining"),
        ce("quick-sdj"),
    )
    assert matching(grid) == ["no-limit", "zero-limit"]
    assert matching(grid, "true; ShortDeadlineJob = true") == ["quick-sdj"]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ("CpuNumber = 9", ["wide"]),
        ("NodeNumber = 8", ["deep", "wide"]),
        ("SMPGranularity = 3", ["deep"]),
        ("CpuNumber = 5; HostNumber = 2", ["deep"]),
    ],
)
def test_a_parallel_job_needs_enough_cpus_and_large_enough_hosts(attributes, expected):
    grid = snapshot(
        ce("deep", GlueCEInfoTotalCPUs=8, GlueHostArchitectureSMPSize=8),
        ce("wide", GlueCEInfoTotalCPUs=64, GlueHostArchitectureSMPSize=2),
    )
    assert [match.ce for match in grid.match(attributes)] == expected


@pytest.mark.parametrize(
    ("identity", "expected"),
    [
        ({}, "deny group role vo wild"),
        ({"vo": "DEMO"}, "deny vo"),
        ({"vo": "other"}, ""),
        ({"fqan": "/demo/a/Role=NULL/Capability=x"}, "deny group vo wild"),
        ({"fqan": "/demo/a/b"}, "deny vo wild"),
        ({"vo": "demo", "fqan": "/demo/Role=admin"}, "role vo"),
    ],
)
def test_access_follows_the_vo_and_fqan_rules(identity, expected):
    rules = {
        "vo": "VO:demo",
        "group": "VOMS:/demo/a",
        "wild": "VOMS:/demo/*",
        "role": "VOMS:/demo/Role=admin",
        "deny": ["VO:demo", "DENY:/demo/Role=admin"],
    }
    grid = snapshot(*(ce(name, **{RULES: rule}) for name, rule in rules.items()))
    assert matching(grid, **identity) == expected.split()


def test_a_vo_that_is_given_takes_the_place_of_the_jobs(site):
    job = 'VirtualOrganisation = "other"'
    assert (len(site.match(job)), len(site.match(job, vo="demo"))) == (0, 3)


@pytest.mark.parametrize("identity", [{"vo": ""}, {"fqan": "demo"}, {"vo": "a", "fqan": "/b"}])
def test_an_identity_that_makes_no_sense_is_refused(site, identity):
    with pytest.raises(JdlError, match=r"VO|FQAN"):
        site.match(CLIENT_JOB, **identity)


def test_a_ce_whose_rank_is_no_number_is_left_out_and_if_all_are_that_is_an_error():
    grid = snapshot(ce("a", **{FREE: 2}), ce("b"))
    assert grid.match(f"Rank = other.{FREE} / 4.0") == [Match("a", 0.5)]
    assert grid.match(f"Rank = other.{FREE}").unranked == ("b",)
    with pytest.raises(RankError, match=r"is a number on none; on a it is true"):
        grid.match(f"Rank = other.{FREE} > 1")


@given(
    st.lists(
        st.lists(st.none() | st.integers(0, 3), min_size=1, max_size=3), min_size=1, max_size=6
    ),
    st.sampled_from(["true", "X > 0", "X != 2 && !(X > 2)", "isUndefined(X) || X == 1"]),
    st.sampled_from(["X ?: 0", "X > 1 ? 0.5 : -X", "6 / X"]),
)
def test_the_result_is_that_of_matching_ad_by_ad_and_keeping_the_best_of_each_ce(
    views, requirements, rank
):
    grid = snapshot(
        *(ce(f"ce{n}") for n in reversed(range(len(views)))),
        *(
            view(f"v{m}", f"ce{n}", **{RULES: f"VO:v{m}", FREE: free})
            for n, frees in enumerate(views)
            for m, free in enumerate(frees)
        ),
    )
    job = Job(f"X = other.{FREE}; Requirements = {requirements}; Rank = {rank}")
    clauses = (*job.clauses, *standing_clauses(False))
    ranked = [
        (evaluate(job.rank.expression, job.scope, ad), ad.values["ceid"])
        for ad in map(grid.table.ad, range(grid.table.rows))
        if all(evaluate(clause.expression, job.scope, ad) is True for clause in clauses)
    ]
    best = {name: rank for rank, name in sorted(x for x in ranked if type(x[0]) in (int, float))}

    if ranked and not best:
        with pytest.raises(RankError):
            grid.match(job)
    else:
        order = sorted(best, key=lambda name: (-best[name], name))
        assert grid.match(job) == [Match(name, best[name]) for name in order]


def test_the_choice_is_among_the_best_unless_the_rank_is_fuzzy():
    grid = snapshot(ce("a", **{FREE: 3}), ce("b", **{FREE: 3}), ce("c", **{FREE: 0}))
    generator = random.Random(0)

    def shares(settings):
        matches = grid.match(f"Rank = other.{FREE}; {settings}")
        counts = Counter(matches.choose(generator).ce for _ in range(2000))
        return [counts[name] / 2000 for name in "abc"]

    assert shares("") == pytest.approx([0.5, 0.5, 0], abs=0.03)
    assert shares("FuzzyRank = true") == pytest.approx([0.455, 0.455, 0.09], abs=0.03)
    assert shares("FuzzyRank = true; fuzzy_factor = 0") == pytest.approx([1 / 3] * 3, abs=0.03)


def test_like_jobs_share_one_result(site):
    jobs = (CLIENT_JOB.replace("job.sh", f"job{n}.sh") for n in range(50))
    results = [site.match(job) for job in jobs]
    assert all(result is results[0] for result in results)


@pytest.mark.parametrize(
    "need",
    WAYS_TO_NEED,
)
def test_jobs_whose_requirements_read_alike_but_mean_otherwise_are_told_apart(site, need):
    def job(megabytes):
        return f"""Need = {megabytes}; Wanted = Need; Box = [inner = parent.Need];
            Bare = [x = 1]; Word = "Need";
            Requirements = other.GlueHostMainMemoryRAMSize >= {need};
            SignificantAttributes = {{"Requirements"}}"""

    counts = [len(site.match(job(megabytes))) for megabytes in [500] * 20 + [1000, 2000]]
    assert counts == [3] * 20 + [2, 1]


@given(
    st.recursive(
        st.sampled_from(["Bare", "self", "root", "Box", "[y = 2]"]),
        lambda ads: st.builds(
            str.format, st.sampled_from(["{{{}}}[0]", "[a = {}].a", "(x ?: {})"]), ads
        ),
        max_leaves=3,
    ),
    st.sampled_from([".Need", '["need"]', "[Word]", '[strcat("Wan", "ted")]', ".inner", '["x"]']),
)
def test_jobs_with_equal_keys_have_equal_ranks(ad, selector):
    first, second = (
        Job(
            f"""Need = {need}; Wanted = Need; Word = "Need"; Bare = [x = 1];
            Box = [inner = Need]; Rank = ({ad}){selector}"""
        )
        for need in (1, 2)
    )
    ranks = {evaluate(job.rank.expression, job.scope) for job in (first, second)}
    assert first.key != second.key or len(ranks) == 1


def test_a_job_that_draws_lots_is_matched_anew_each_time(site):
    random.seed(0)
    job = "Lot = random(1.0); Requirements = Lot < 0.5"
    assert {len(site.match(job)) for _ in range(60)} == {0, 1, 2, 3}


@given(
    st.text('a1 ";\\#\n', max_size=6), st.sampled_from(["", '"; Rank = 2; B = "']), st.booleans()
)
def test_a_job_that_is_recognised_without_parsing_has_the_key_that_parsing_gives(
    filling, ending, in_string
):
    def outcome(read, text):
        try:
            return read(text).key
        except JdlError as error:
            return str(error)

    reader, form = JobReader(), 'Rank = 1; A = "{}"; /* "c" */ N = {}; Requirements = true'
    seen = [reader.like(form.format(n, n)) for n in range(10)]
    text = form.format(filling + ending, 1) if in_string else form.format("a", filling)

    assert seen[-1] is seen[-2]
    assert outcome(reader.like, text) == outcome(Job, text)


def test_matching_goes_on_during_a_refresh_and_sees_its_result_afterwards():
    class Slow:
        name, has_lines, ldif = "slow", True, ce("old")
        started, may_finish = threading.Event(), threading.Event()

        def read(self):
            yield self.ldif
            if "new" in self.ldif:
                self.started.set()
                self.may_finish.wait(30)

    live = LiveSnapshot([source := Slow()])
    source.ldif = ce("new")
    (refresh := threading.Thread(target=live.refresh)).start()
    assert source.started.wait(30)
    during = matching(live.current)
    source.may_finish.set()
    refresh.join()

    assert (during, matching(live.current)) == (["old"], ["new"])


def test_a_refresh_that_fails_keeps_the_old_snapshot_and_one_that_works_frees_it(tmp_path):
    (path := tmp_path / "site.ldif").write_text(ce("a"))
    live = LiveSnapshot([LdifFile(path)])
    old = weakref.ref(live.current)
    path.unlink()
    with pytest.raises(SourceError):
        live.refresh()
    assert matching(live.current) == ["a"]

    path.write_text(ce("b"))
    live.refresh()
    gc.collect()
    assert (old(), matching(live.current)) == (None, ["b"])


@pytest.mark.parametrize(
    ("requirements", "hint"),
    [
        ("other.GlueHostMainMemoryRAMSize >= 2001", f"the largest is 2000, on {QUEUE}2000"),
        ("100 > other.GlueHostMainMemoryRAMSize", f"the smallest is 500, on {QUEUE}500"),
        ("other.GlueHostMainMemoryRAMSize == 1024", f"the nearest is 1000, on {QUEUE}1000"),
        ('other.GlueCEName == "gird500"', 'the nearest is "grid500"'),
        ('other.GlueHostOperatingSystemRelease == "12"', 'published instead: "4.4"'),
        (
            'Member("VO-demo-fit-2.2", other.GlueHostApplicationSoftwareRunTimeEnvironment)',
            'the nearest is "VO-demo-fit-2.1"',
        ),
        ("other.GlueCEStateFreeCPUs > 0", "other.GlueCEStateFreeCPUs is not published"),
        ("other.GlueCEName > 1", "it is an error, as when a string is compared with a number"),
        ("2001 <= Mem", f"the largest is 2000, on {QUEUE}2000"),
        ("Free > 0", "other.GlueCEStateFreeCPUs is not published"),
        ('RegExp("x", other.GlueCEName)', 'published instead: "grid1000", "grid2000", "grid500"'),
        (
            '!RegExp("*.org", other.CEid)',
            "the pattern is not a regular expression: no argument for repetition operator: *",
        ),
        ("other.GlueCEName", "it is not true or false"),
    ],
)
def test_a_clause_that_rules_out_every_ce_comes_with_what_would_match(site, requirements, hint):
    names = f"Mem = other.GlueHostMainMemoryRAMSize; Free = other.{FREE}"
    [obstacle] = site.explain(f"{names}; Requirements = {requirements}")
    assert (obstacle.ruled_out, str(obstacle)) == (3, f"{requirements}: {hint}")


def test_the_nearest_value_is_that_of_a_ce_that_meets_the_rest(site):
    job = memory_job(1500).replace(");", ' && other.GlueCEName != "grid2000");')
    memory, name = site.explain(job)
    assert (memory.ruled_out, name.ruled_out) == (2, 1)
    assert memory.hint.startswith(f"the largest is 1000, on {QUEUE}1000")


def test_access_rules_and_default_clauses_are_explained_too():
    grid = snapshot(ce("a", GlueCEStateStatus="Closed", **{RULES: "VO:demo"}))
    assert list(map(str, grid.explain("Rank = 1", vo="dmeo"))) == [
        'other.GlueCEStateStatus == "Production" (by default): published instead: "Closed"',
        'access for /dmeo: the nearest is "VO:demo"',
    ]


def test_no_value_is_suggested_where_changing_one_clause_would_not_help(site):
    job = "M = other.GlueHostMainMemoryRAMSize; Requirements = M > 600 && M > 700 && M > 3000"
    assert [each.hint for each in site.explain(job)][1:] == ["", ""]


def test_requirements_that_are_given_a_name_are_explained_clause_by_clause(site):
    job = 'S = other.GlueCEName == "x"; R = 1 > 2 && S && true; Requirements = R'
    assert [each.clause for each in site.explain(job)] == ["1 > 2", 'other.GlueCEName == "x"']
    assert [each.clause for each in site.explain("R = R; Requirements = R")] == ["R"]


@pytest.mark.parametrize("ask", [Snapshot.match, Snapshot.explain])
@pytest.mark.parametrize("clause", ["a13 > {}", "size(other) + a13 > {}"])
def test_all_the_clauses_of_a_job_share_one_limit(site, ask, clause):
    ask(site, f"{DOUBLING} Requirements = {clause.format(0)}")
    with pytest.raises(JdlError, match="over the limit of"):
        ask(site, f"{DOUBLING} Requirements = {clause.format(0)} && {clause.format(1)}")


@pytest.mark.parametrize("form", ["M > 0 || a15 > 0", "!(M < 0 && a15 > 0)", "M > 0 ? true : a15"])
def test_what_no_ce_comes_to_is_not_evaluated(site, form):
    job = f"{DOUBLING} M = other.GlueHostMainMemoryRAMSize; Requirements = {form}"
    assert len(site.match(job)) == 3


@pytest.mark.parametrize("stated", ["", 'VirtualOrganisation = "other";'])
@pytest.mark.parametrize("identity", [{"vo": "demo"}, {"fqan": "/demo/a"}])
def test_expressions_see_the_vo_that_is_given(site, stated, identity):
    job = f'{stated} Requirements = Member(strcat("VO:", VirtualOrganisation), other.{RULES})'
    assert (len(site.match(job)), len(site.match(job, **identity))) == (0, 3)
    assert site.explain(job, **identity) == []
