import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridmill import RefusedError
from gridmill.dialects.script import cleaned, directives, words_of
from gridmill.model import limits

CLEAN = b"#!/bin/sh\n#PBS -N win\necho hi\n"


def read(script):
    notices = []
    found = directives(cleaned(script, notices), "#PBS", notices)
    return [(line, words_of(text)) for line, text in found], notices


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        b"\xef\xbb\xbf" + CLEAN,
        b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n"),
    ],
)
def test_what_an_editor_added_is_taken_off_with_a_notice(saved):
    notices = []
    assert cleaned(saved, notices) == CLEAN
    assert notices


@given(st.binary())
def test_a_script_whose_first_line_ends_in_lf_stays_byte_exact(payload):
    notices = []
    assert cleaned(CLEAN + payload, notices) == CLEAN + payload
    assert not notices


@pytest.mark.parametrize(
    ("script", "words"),
    [(CLEAN.decode().encode("utf-16"), "UTF-16"), (b"\x7fELF\2\1\1\0\0", "ascii script")],
)
def test_what_is_not_a_script_is_refused(script, words):
    with pytest.raises(RefusedError, match=words):
        read(script)


def test_directives_are_found_among_comments_and_blank_lines():
    script = (
        b"#!/bin/sh\n\n: old style\n  #PBS -N a -j oe # don't -q this\n"
        b"#PBS_O_WORKDIR isn't one\n# PBS -q no\n"
        b"#PBS\n#PBS -l mem=1gb,\\\nwalltime=5\n\t#PBS\xc2\xa0-A 'x y'\r\necho\n"
    )
    assert read(script) == (
        [
            (4, ["-N", "a", "-j", "oe"]),
            (7, []),
            (8, ["-l", "mem=1gb,walltime=5"]),
            (10, ["-A", "x y"]),
        ],
        [],
    )


def test_a_directive_after_a_command_is_ignored_and_its_line_named():
    found, (notice,) = read(b"#PBS -N a\nset -e\n#PBS -N b\n#PBS -N c\n")
    assert found == [(1, ["-N", "a"])]
    assert notice.startswith("line 3: ignoring")


def test_a_directive_in_lower_case_is_pointed_out():
    assert read(b"#pbs -N a\n") == ([], ["line 1: this is a comment; a directive has #PBS"])


@pytest.mark.parametrize(
    ("text", "words"), [("-N 'a", "not closed"), ("-N \u201ca\u201d", "curly quote")]
)
def test_broken_quotes_are_refused(text, words):
    with pytest.raises(RefusedError, match=words):
        words_of(text)


@given(st.lists(st.text("ab '\"\\#=,$\t", max_size=6), max_size=5))
def test_words_are_split_as_a_shell_splits_them(words):
    assert words_of(shlex.join(words)) == words


@pytest.mark.parametrize(
    "unit", [b"#\n", b" ", b"#PBS", b"#pbs\n", b"\\\n", b"#PBS \\\n", b"\r", b"x#PBS\n"]
)
def test_the_longest_script_of_any_shape_is_read_or_refused_at_once(unit):
    script = (b"#PBS -h\n" + unit * (limits.SCRIPT_BYTES // len(unit)))[: limits.SCRIPT_BYTES]
    try:
        found, notices = read(script)
    except RefusedError as error:
        found, notices = [(1, ["-h"])], [error.detail]
    assert found[0] == (1, ["-h"])
    assert len(notices) <= 1
