"""JDL as people type it, and what its expressions mean."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grid.support import exactly, value
from gridmill.grid import JdlError, Job, limits, remarks
from gridmill.grid.classad.values import ERROR, UNDEFINED, Record
from harness.fuzzing import cpu_limit

T, F, U, E = True, False, UNDEFINED, ERROR
EMPTY_STRINGS = "{" + ",".join(['""'] * 12_000) + "}"


@pytest.mark.parametrize(
    "text",
    [
        '[ A = "x//#y"; B = 2; ]',
        'a = "x//#y"; b = 2',
        '\ufeff# first\r\n[\r\n\tA = "x//#y";; // second\r\n B = /* third; */ 2\r\n];\r\n',
        'A = "x//" "#y"; B = 1; b = 2 # the last wins',
        "'A'\u00a0=\u00a0\"x//#y\";\nB\n=\n2;",
    ],
)
def test_the_usual_ways_of_typing_a_jdl_mean_the_same(text):
    assert value("{a, B}", text) == ("x//#y", 2)


@pytest.mark.parametrize(
    ("text", "position", "words"),
    [
        ('A = "x"\nB = 2', (2, 1), "is the ';' missing at the end of line 1?"),
        ('A = "x;\nB = "y";', (2, 6), "does the string at line 1, column 5 lack its closing quote"),
        ('A = 1;\nB = "y', (2, 5), "no closing quote"),
        ("A = 1 /* B = 2;", (1, 7), "no closing */"),
        ("A = {1,2,}", (1, 10), "expected a value, found '}'"),
        ("A = (1 + 2;", (1, 11), "expected ')'"),
        ("[ A = 1;\n\n", (1, 9), "expected ']', found the end"),
        ("[ A = 1 ] B = 2", (1, 11), "nothing after the final ']'"),
        ('Requirements = other.X = "a"', (1, 24), "to compare, write =="),
        ("Requirements = (a AND b)", (1, 19), "write && for and"),
        ("A = \u201cx\u201d", (1, 5), "straight double quotes"),
        ("A = 010", (1, 5), "leading zero"),
        ("A = 2GB", (1, 5), "'2GB' is not a number"),
        ("A = " + "9" * 5000, (1, 5), "does not fit in 64 bits"),
        ('A = "\ud800"', (1, 6), "not Unicode text"),
        ("A: 1", (1, 2), "expected '=' after 'A'"),
        ("# nothing\n", (1, 1), "the JDL is empty"),
        ("\udcff\udcfeA\0", (1, 1), "save the file as UTF-8"),
        ("\nCpuNumber = 0", (2, 13), "CpuNumber is '0', but must be a whole number, at least 1"),
        ("VirtualOrganisation = demo", (1, 23), "a string in double quotes"),
        ('FuzzyRank = "yes"', (1, 13), "true or false"),
        ('Type = "DAG"', (1, 8), "match each node"),
        ('JobType = "Checkpointable"', (1, 11), 'must be "normal"'),
        ('JobType = {"mpich", "partitionable"}', (1, 11), 'must be "normal"'),
        ("SMPGranularity = 2; HostNumber = 2", (1, 34), "unless WholeNodes"),
    ],
    ids=lambda each: ascii(each)[:30],
)
def test_a_mistake_is_reported_with_its_line_and_column(text, position, words):
    with pytest.raises(JdlError) as caught:
        Job(text)
    assert caught.value.position == position
    assert words in str(caught.value)


@pytest.mark.parametrize("piece", ["(", "{", "[a=", "-", "f(", "a?b:", "a.", " " * 3])
def test_input_over_a_limit_is_refused_at_once(piece):
    started = time.process_time()
    with pytest.raises(JdlError, match="over the limit of"):
        Job("A = " + piece * (limits.JDL_CHARACTERS // 3 if piece.isspace() else 200_000) + "a")
    assert time.process_time() - started < 0.5


@pytest.mark.parametrize("step", ["a{0} = a{1} + a{1}", "a{0} = " + "-" * 90 + "a{1}"])
def test_attributes_that_multiply_or_deepen_an_expression_are_refused(step):
    job = ";".join(step.format(n, n + 1) for n in range(60))
    with pytest.raises(JdlError, match="over the limit of"):
        value("a0", job)


def test_a_list_that_multiplies_by_sharing_its_items_is_refused():
    levels = "anyMatch({{target, target, target, target}}, " * 20
    with pytest.raises(JdlError, match="over the limit of"):
        value(f"anyMatch({{{{1}}}}, {levels}size(string(target)) > 0{')' * 21}")


def test_a_list_that_deepens_at_each_use_does_not_exhaust_the_stack():
    job = "".join(f"a{n} = anyMatch({'{' * 90}target{'}' * 90}, a{n + 1});" for n in range(25))
    with pytest.raises(JdlError, match="over the limit of"):
        value("a0", job + "a25 = string(target)")


def test_a_list_too_long_to_be_a_string_is_an_error():
    assert value("string({s, {s}})", f's = "{"x" * 600_000}"') is ERROR


@pytest.mark.parametrize(
    "use",
    [
        f'"{"x" * 100_000}"',
        f'size("{"x" * 100_000}")',
        f'regexps(".*", "{"x" * 500}", "' + r"\\0" * 500 + '")',
    ],
    ids=["whole", "in passing", "computed"],
)
def test_a_long_string_cannot_be_used_without_end(use):
    with pytest.raises(JdlError, match="over the limit of"):
        value("{" + "s, " * 1000 + "s}", f"s = {use}")


@pytest.mark.parametrize(
    "expression",
    [
        "||".join(f'RegExp("(.{{30}}){{30}}{number}", "a")' for number in range(3000)),
        "||".join(f'RegExp("\\\\pL{{999}}{number}", "a") is true' for number in range(3000)),
        f'anyCompare("==", {EMPTY_STRINGS}, "{"é" * 60_000}")',
        f'fqanMember(":{"é" * 60_000}", {EMPTY_STRINGS})',
        EMPTY_STRINGS + ".a" * 90,
    ],
    ids=["large patterns", "patterns too large", "anyCompare", "fqanMember", "selections"],
)
def test_terms_that_take_long_count_for_more(expression):
    with cpu_limit(5), pytest.raises(JdlError, match="over the limit of"):
        value(expression)


def test_a_job_that_uses_itself_whole_many_times_is_read_in_linear_time():
    text = "".join(f"a{n} = 1;" for n in range(10_000)) + "Rank = size({" + "my," * 10_000 + "my})"
    started = time.process_time()
    assert len(Job(text).significant) == 10_001
    assert time.process_time() - started < 2


def test_eval_deep_inside_an_expression_does_not_exhaust_the_stack():
    job = "".join(f"a{n} = int(a{n + 1});" for n in range(97))
    assert value("a0", job + f'a97 = eval("{"int(" * 98}1{")" * 98}")') is ERROR


def test_a_long_list_of_clauses_is_not_nesting():
    assert value(" && ".join(f'other.id != "ce{n}"' for n in range(3000)), id="x") is True


@given(st.text(st.sampled_from([*"a1.e\"\\'()[]{};,=?:!&|<>-/*# \n\ud800"]), max_size=25))
def test_any_text_is_either_read_or_refused_with_a_position(text):
    try:
        outcome = remarks(Job(f"Rank = {text}"))
    except JdlError as error:
        outcome = [error]
    assert all(each.position.line >= 1 for each in outcome)


@pytest.mark.parametrize(
    ("operator", "table"),
    [
        ("&&", [[T, F, U, E], [F, F, F, F], [U, F, U, E], [E, E, E, E]]),
        ("||", [[T, T, T, T], [T, F, U, E], [T, U, U, E], [E, E, E, E]]),
    ],
)
def test_logic_has_four_values_and_is_not_symmetric(operator, table):
    words = ["true", "false", "undefined", "error"]
    assert [[value(f"{a} {operator} {b}") for b in words] for a in words] == table


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1 + 2 * 3 - 4 - 1 == 2 && 1 < 2 == TRUE", T),
        ("false ? 1 : true ? 2 : 3", 2),
        ("{-7/2, -7%3, 1.0/0, 1.5%1, (2 > 1) * 100, -true}", (-3, -1, E, E, 100, E)),
        ('{"a" == "A", "a" is "A", "500" >= 500, {1} == {1}, x isnt undefined}', (T, F, E, E, F)),
        (r'"\101\t\"a\.b\303\251"', 'A\t"a.bé'),
        ('{Member("A", {1, "a"}), Member({"a"}, "a"), Member(x, {1})}', (T, E, U)),
        ('{identicalMember("A", {"a"}), isMember("a", {"a"})}', (F, T)),
        (r'{RegExp("a\.b", "aXb"), RegExp("a\\.b", "aXb"), RegExp("*.org", "a")}', (T, F, E)),
        ('{RegExp("A [ ] b # why", "a b", "ix"), RegExp("a", {"a"})}', (T, E)),
        ('{nothing(1), size(), eval("1 +"), eval("1 + 1")}', (E, E, E, 2)),
        ('fqanMember("VOMS:/a/Role=NULL", {"VO:a", "VOMS:/a"})', T),
        # Where gLite's library and today's differ:
        ("{1 && true, !1, 1 ? 2 : 3, 1 =?= 1.0}", (E, E, E, T)),
        ('{0x10, 2K, int("12abc"), sum({}), [a = b; b = a].a}', (16, 2048.0, E, U, E)),
        ('{2147483647 + 1, x ?: 2, bool("true")}', (2**31, 2, T)),
    ],
)
def test_expressions_have_the_values_that_they_had_in_glite(expression, expected):
    assert exactly(value(expression)) == exactly(expected)


def test_a_bare_name_is_looked_up_in_the_job_and_never_in_the_ce():
    job = "a = 1; n = [a = 2; b = {a, self.a, parent.a, root.a, c}]; c = 3"
    assert value("n.b", job) == (2, 2, 1, 1, 3)
    assert value("{cpus, other.CPUs, target.cpus}", cpus=4) == (U, 4, 4)


def test_gang_matching_binds_target_to_each_item_and_leaves_other_alone():
    ses = (Record({"free": 1}), Record({"free": 9}))
    calls = "{anyMatch(X), allMatch(X), whichMatch(X).free, anyMatch({}, true), target.need}"
    expression = calls.replace("X", "other.ses, target.free > other.need")
    assert value(expression, ses=ses, need=5) == (T, F, (9,), F, 5)
    assert value(expression, ses=ses, need=9) == (F, F, U, F, 9)


def test_a_pattern_that_would_backtrack_without_end_is_answered():
    assert value('RegExp("(a+)+$", other.id)', id="a" * 5000 + "!") is False


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Requirments = true", "did you mean Requirements?"),
        ("Rank = GlueCEStateFreeCPUs", "did you mean other.GlueCEStateFreeCPUs?"),
        ("Rank = other.GlueCEStateFreeCPU", "did you mean GlueCEStateFreeCPUs?"),
        ("Rank = other.GLUE2.Computing.Share.MaxWalTime", "did you mean MaxWallTime?"),
        ("Rank = other.GLUE2.Computing.Shaer.MaxWallTime", "did you mean Share?"),
        ("Memory = 1; Rank = Memroy", "did you mean Memory?"),
        ('Requirements = RegEx("a", "b")', "did you mean RegExp?"),
        ('Requirements = RegExp("a")', "RegExp takes 2 or 3 arguments"),
        (r'Requirements = RegExp("ce\d", other.CEid)', r"write \\d"),
        ('Requirements = RegExp("*.org", other.CEid)', "is not a regular expression"),
        ('Requirements = RegExp("a", other.GlueCECapability)', "use regexpMember"),
        ('Requirements = Member(other.GlueCECapability, "a")', "the value first"),
        ('Requirements = other.GlueCECapability == "a"', "is a list"),
        ("Requirements = other.GlueHostOperatingSystemRelease > 4", "is a string"),
        ('Requirements = "500" <= other.GlueHostMainMemoryRAMSize', "is a number"),
        ('SubmitTo = "ce"', "has no effect"),
    ],
)
def test_a_likely_slip_gets_one_warning(text, words):
    [remark] = remarks(Job(text))
    assert words in remark.detail


def test_a_sound_jdl_gets_no_warning():
    job = Job(
        r"""Ranks = 2; Project = "x"; Rank = Ranks * other.SiteScore; Stdoutput = "out";
        Requirements = RegExp("ce\.\\d", other.GlueCEUniqueID)
            && anyMatch(other.storage.CloseSEs, target.GlueSAStateAvailableSpace > 5)"""
    )
    assert remarks(job, published={"sitescore"}) == []
