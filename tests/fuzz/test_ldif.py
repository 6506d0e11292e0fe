"""Damaged and oversized LDIF in both schemas, and files of ids."""

import re
from contextlib import suppress

from grid.support import GLUE2_SITE, SITE, STORAGE_SITE, ce, snapshot, view
from gridmill import GridmillError
from gridmill.cli.grid import menu
from gridmill.grid import RankError, SourceError
from gridmill.model.text import printable, to_bytes
from harness.fuzzing import MARKS, NUMBERS, inflated, mutated

RULES = "GlueCEAccessControlBaseRule"
SITES = [
    SITE.read_text(),
    GLUE2_SITE,
    STORAGE_SITE,
    "version: 1\n\n"
    + ce("a\\2cb", GlueCEName=": w6k=", GlueCEPolicyMaxTotalJobs=5, GlueCEStateTotalJobs="\n 5")
    + ce("c", **{RULES: ["VO:demo", "VOMS:/demo/*", "DENY:/demo/x", "ALL"]})
    + view("demo", "c", GlueChunkKey="GlueCEUniqueID=c", **{RULES: "VO:demo"})
    + "search: 2\nresult: 0 Success\n",
]
JOB = """Requirements = other.GlueHostMainMemoryRAMSize > 600 && RegExp("g", other.GlueCEName)
    || anyMatch(other.storage.CloseSEs, target.GlueSAStateAvailableSpace > 5)"""
IDS = ["###Submitted Job Ids###\nhttps://head:9000/AbC_d1\n\n  https://head:9000/x-yZ2\r\n"]


def load_and_match(text):
    grid = snapshot(text)
    assert all(printable(str(each)) == str(each) for each in grid.warnings + grid.dropped)
    for vo in (None, "demo"):
        with suppress(RankError):
            assert {match.ce for match in grid.match(JOB, vo)} <= set(grid.ces)
    grid.explain(JOB, "demo")


def with_lines_astray(random):
    """Whole lines and values go astray, as they do when entries are copied by hand."""
    lines, others = random.choice(SITES).split("\n"), random.choice(SITES).split("\n")
    for _ in range(random.choice((1, 3, 10))):
        at, other = random.randrange(len(lines)), random.choice(others)
        value = random.choice(
            (other.partition(":")[2], "TRUE", "undefined", *random.sample(NUMBERS + MARKS, 2))
        )
        lines[at : at + 1] = random.choice(
            ([], [other, lines[at]], [f"{lines[at].partition(':')[0]}: {value}"])
        )
    return "\n".join(lines)


def with_copies(random):
    """Many copies of a few lines or entries, in which one word is numbered."""
    separator = random.choice(("\n", "\n\n"))
    pieces = random.choice(SITES).split(separator)
    at = random.randrange(len(pieces))
    unit = separator.join(pieces[at : at + random.choice((1, 1, 2, 3, 5))]) + separator
    word = random.choice(re.findall(r"(?<=[= ])\w+", unit) or ["none"])
    copies = (
        unit.replace(word, f"{word}{number}") for number in range(500_000 // (len(unit) + 50))
    )
    return separator.join([*pieces[:at], "".join(copies) + pieces[at], *pieces[at + 1 :]])


def test_the_samples_have_ces():
    assert all(snapshot(text).ces for text in SITES)


def test_damaged_ldif_is_loaded_or_refused(fuzz):
    fuzz(lambda random: mutated(random, SITES), load_and_match, 80, refusals=SourceError)
    fuzz(with_lines_astray, load_and_match, 80, refusals=SourceError)


def test_inflated_ldif_is_loaded_in_linear_time(fuzz):
    fuzz(lambda random: inflated(random, SITES, 200_000), load_and_match, 10, refusals=SourceError)
    fuzz(with_copies, load_and_match, 6, refusals=SourceError)


def test_a_damaged_file_of_ids_gives_ids_that_can_be_sent_or_is_refused(fuzz, tmp_path):
    def check(text):
        (path := tmp_path / "ids").write_bytes(to_bytes(text))
        assert all(each.encode() for each in menu.entries(str(path)))

    fuzz(lambda random: mutated(random, IDS), check, 200, refusals=GridmillError)
    fuzz(lambda random: inflated(random, IDS, 200_000), check, 10, refusals=GridmillError)
