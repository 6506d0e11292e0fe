"""What can be told from the pages without running them."""

import re
from functools import cache

import pytest

from gridmill.cli.help import reference
from gridmill.cli.scripts import COMMANDS
from manual.pages import CLONE, FENCED, PAGES, steps_of

LINKING = [*CLONE.glob("*.md"), *CLONE.glob("docs/*.md"), *CLONE.glob("benchmarks/**/*.md")]
_COMMAND = re.compile(rf"(?:^|(?<! -\w)[ /(])({'|'.join(COMMANDS)}) ([^|;&#)\\]*)")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")


def each_of(pages):
    return pytest.mark.parametrize(
        "page", sorted(pages), ids=lambda page: str(page.relative_to(CLONE))
    )


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    targets = re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    parts = (target.partition("#") for target in targets if "://" not in target)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@cache
def parsers_of(name):
    return list(reference.parsers_of(name).values())


def unknown_words(line):
    """Return the subcommands and options in a line that no dialect of their command has."""
    unknown = []
    for name, rest in _COMMAND.findall(_QUOTED.sub("_", line)):
        parsers, words = parsers_of(name), re.sub(r"[][]", "", rest.partition(" -- ")[0]).split()
        while (
            words[:1] and words[0][0].islower() and (below := reference.subcommands_of(parsers[0]))
        ):
            word = words.pop(0)
            parsers = [each for each in below if each.prog.split()[-1] == word]
            if not parsers:
                return [f"{name} {word}"]
        arguments = (each for parser in parsers for each in reference.arguments_of(parser))
        flags = {"-help", *(flag for each in arguments for flag in each.option_strings)}
        unknown += [
            f"{name} {word}"
            for word in words
            if re.match(r"--?[A-Za-z]", word)
            and word not in flags
            and not flags.issuperset(f"-{letter}" for letter in word[1:])
        ]
    return unknown


@each_of(LINKING)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name} has no #{anchor}"


def test_the_readme_leads_to_every_page():
    assert set(CLONE.glob("docs/*.md")) <= {target for target, _ in links(CLONE / "README.md")}


@each_of(PAGES)
def test_commands_that_are_not_run_have_the_options_that_they_are_given(page):
    lines = [step.command for step in steps_of(page.read_text()) if step.exemption]
    sentences = (line for line in prose(page).splitlines() if "efused" not in line)
    lines += (span for line in sentences for span in re.findall(r"`([^`]+)`", line))
    assert [word for line in lines for word in unknown_words(line)] == []


def test_a_misspelt_command_is_found_out():
    assert unknown_words("/opt/bin/gridmill sites pair north --token x") == ["gridmill --token"]
    assert unknown_words("gridmill upp") == ["gridmill upp"]
    assert unknown_words("qstat -an -xml | qsub -cwd -Z") == ["qsub -Z"]


@each_of(PAGES)
def test_no_block_of_commands_is_hidden_from_the_tests(page):
    assert not re.findall(r"\n\n(    +\S.*)|^ +```|^~~~", prose(page), re.MULTILINE)
    only_shown = (each for each in FENCED.finditer(page.read_text()) if not steps_of(each[0]))
    for line in (line for block in only_shown for line in block["body"].splitlines()):
        assert not re.match(r"[\w@]*[$#] ", line)
        assert not _COMMAND.match(line)


def test_few_blocks_are_not_run():
    blocks = (block for page in PAGES for block in FENCED.finditer(page.read_text()))
    assert sum("unrun=" in block["info"] for block in blocks) <= 10
