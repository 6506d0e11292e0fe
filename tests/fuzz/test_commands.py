"""The options and operands of every classic command, in every dialect."""

import shlex
from itertools import pairwise

import pytest

from gridmill.dialects.registry import COMMANDS
from harness import samples, trials
from harness.fuzzing import damaged

LINES = {dialect: list(map(shlex.split, lines)) for dialect, lines in samples.COMMANDS.items()}
PAIRS = [pair for lines in LINES.values() for line in lines for pair in pairwise(line)]
FILES = {"options": "-cwd"}


def command_line(random, dialect):
    """A sample, with a word damaged or repeated, or with more of its command's options."""
    name, *words = random.choice(LINES[dialect])
    options = list(COMMANDS[name].of(dialect).syntax.options.values())
    for _ in range(random.choice((1, 1, 2, 3))):
        at, kind = random.randrange(len(words)), random.randrange(20)
        if kind == 0:
            words[at:at] = words[at : at + 2] * (5000 // len("".join(words[at : at + 2]) or " "))
        elif kind < 7 and options:
            option = random.choice(options)
            flag = f"-{option.letter}"
            values = [value for before, value in PAIRS if before == flag] or ["1"]
            words[:0] = [flag, *(random.choice(values) for _ in option.value.split())]
        else:
            at += words[at].startswith("-") and at + 1 < len(words)
            words[at] = damaged(random, [words[at], random.choice(PAIRS)[1]][: 1 + kind % 2])
    return random.choice((dialect, dialect, "")), name, *words


def test_every_command_has_a_sample():
    for name, choice in COMMANDS.items():
        for dialect in choice.commands:
            assert any(line[0] == name for line in LINES[dialect]), (name, dialect)


@pytest.mark.parametrize("dialect", LINES)
def test_the_samples_can_be_read(server, dialect):
    for line in LINES[dialect]:
        with server.trial():
            answer = server.run(*line, dialect=dialect, stdin="true", files=FILES)
            assert answer.status == 0, (line, answer)


@pytest.mark.parametrize("dialect", LINES)
def test_any_word_may_have_a_byte_that_is_not_utf_8(server, dialect):
    """What a change has to say is stored with it, and the store takes only UTF-8."""
    for line in LINES[dialect]:
        with server.trial():
            for at in (at for at in range(1, len(line)) if not line[at].startswith("-")):
                words = [*line[:at], "\udcff" + line[at], *line[at + 1 :]]
                server.run(*words, dialect=dialect, stdin="true", files=FILES)


@pytest.mark.parametrize("dialect", LINES)
def test_any_command_line_is_carried_out_or_refused(fuzz, server, dialect):
    def check(case):
        with server.trial():
            server.run(*case[1:], dialect=case[0], stdin="true", files=FILES)
            if server.has_changed:
                trials.list_jobs(server)
                if case[1] not in ("qsub", "qalter"):
                    trials.list_site(server)

    fuzz(lambda random: command_line(random, dialect), check, 90)
