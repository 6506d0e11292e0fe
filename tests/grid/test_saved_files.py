"""JDL, LDIF and files of ids, as editors and other systems really save them."""

import re
from pathlib import Path

import pytest

from grid.support import GLUE2_SITE, SITE, ads, exactly, snapshot
from gridmill import GridmillError
from gridmill.broker.jdl.reader import Choices, Reader
from gridmill.cli.grid import match, menu
from gridmill.grid import Job, Snapshot

JDL = """# Müller's job
Executable = "/bin/echo"; // It says hello.
Environment = {
    "A=1",
    "B=2"
};
Requirements = other.GlueHostMainMemoryRAMSize >= 1000
    && other.GlueCEName != "grid2000";
"""
LDIF = f"# Müller's site\n{SITE.read_text()}\n{GLUE2_SITE}"
IDS = "###Submitted Job Ids###\n# Müller's\nhttps://head:9000/AbC_d1\nhttps://head:9000/x-yZ2\n"


def matched(path):
    return list(snapshot(SITE.read_text()).match(Job(match._read(str(path)))))


def expanded(jdl):
    reader = Reader(Choices())
    reader.add(jdl)
    return reader.descriptions, [list(snapshot(LDIF).match(each.text)) for each in reader.demands]


def loaded(path):
    grid = Snapshot.from_ldif(path)
    return [{key: exactly(each) for key, each in ad.items()} for ad in ads(grid)], grid.warnings


READERS = {
    "jdl to match": (JDL, matched),
    "jdl to submit": (JDL, expanded),
    "jdl as text": (JDL, lambda path: expanded(path.read_bytes().decode(errors="surrogateescape"))),
    "ldif": (LDIF, loaded),
    "ids": (IDS, lambda path: menu.entries(str(path))),
}
WAYS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 3),
    "latin-1": lambda text: text.encode("latin-1"),
    "no final newline": str.rstrip,
    "blank lines around": lambda text: f"\n \n{text}\n\t\n\n",
    "trailing blanks": lambda text: text.replace("\n", " \t\n"),
    "joined with cat": lambda text: f"\ufeff# The first file.\n\n\ufeff{text}",
}
OWN_WAYS = {
    ("jdl to submit", "tabs"): lambda text: text.replace(" = ", "\t=\t"),
    ("jdl to submit", "from a web page"): lambda text: text.replace("    ", "\xa0" * 4),
    ("jdl to submit", "capitals"): lambda text: re.sub(r"(?m)^\w+", lambda n: n[0].upper(), text),
    ("ldif", "folded"): lambda text: re.sub(r"(?m)^(.{30})(?=.)", "\\1\n ", text),
    ("ldif", "capitals"): lambda text: re.sub(r"(?m)^\w+:", lambda name: name[0].upper(), text),
    ("ldif", "base64"): lambda text: text.replace(
        "Status: Production", "Status:: UHJvZHVjdGlvbg=="
    ),
    ("ldif", "comments"): lambda text: text.replace("\nGlueCEName", "\n# a\n  b\nGlueCEName"),
    ("ldif", "ldapsearch"): lambda text: f"version: 1\n{text}\nsearch: 2\nresult: 0 Success\n",
    ("ids", "indented and repeated"): lambda text: text + text.replace("https", "  https"),
}
CASES = {(reader, way): saved for reader in READERS for way, saved in WAYS.items()} | OWN_WAYS


def read(reader, content, folder):
    path = Path(folder, "Tigifué (copy 2).TXT")
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return READERS[reader][1](path)


@pytest.mark.parametrize(("reader", "way"), CASES)
def test_a_file_gives_the_clean_files_result(reader, way, tmp_path):
    clean = READERS[reader][0]
    assert read(reader, CASES[reader, way](clean), tmp_path) == read(reader, clean, tmp_path)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
@pytest.mark.parametrize("reader", READERS)
def test_a_file_in_utf_16_is_refused_with_that_cause(reader, encoding, tmp_path):
    with pytest.raises(GridmillError, match="not UTF-8 text"):
        read(reader, READERS[reader][0].encode(encoding), tmp_path)
