"""The manual's pages, read as steps to take. CONTRIBUTING.md gives the conventions."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

CLONE = Path(__file__).parents[2]
# The figures' commands are benchmarks, which take minutes and need a quiet machine.
PAGES = [
    CLONE / "README.md",
    *sorted(set(CLONE.glob("docs/*.md")) - {CLONE / "docs/performance.md"}),
]

FENCED = re.compile(r"^```(?P<info>.*)\n(?P<body>(?:.*\n)*?)```$", re.MULTILINE)
_PART = re.compile(FENCED.pattern + r"|^<!-- (?P<hidden>[\w@]*[$#] .*) -->$", re.MULTILINE)
_PROMPT = re.compile(r"(?:(?P<user>\w+)@)?(?P<host>\w*)(?P<sign>[$#]) (?P<command>.*)", re.DOTALL)
_LINE = re.compile(r"(?:.*\\\n)*.*\n")
_ONLY_SHOWN = ("", "text", "json")
_VARYING = re.compile(r"(\.\.\.|\d\d:\d\d:\d\d|\d{4}-\d\d-\d\d|\d\d/\d\d/\d{4})")
_PATIENCE = re.compile(r"^gridmill: job \S+ waits: .*\n", re.MULTILINE)
"""`gridmill run` says this or not, by how busy the machine is."""


class Step(NamedTuple):
    user: str
    host: str
    command: str
    shown: str = ""
    """What the page says that it prints. Empty: the page does not say."""
    exemption: str = ""
    """Why it cannot be run."""

    def agrees_with(self, output):
        printed = _PATIENCE.sub("", output).rstrip().splitlines()
        lines = "".join(line.rstrip() + "\n" for line in printed)
        pattern = "".join(map(_line_pattern, self.shown.rstrip().splitlines()))
        return not self.shown or bool(re.fullmatch(pattern, lines))


def steps_of(text):
    steps = []
    for part in _PART.finditer(text):
        if part["hidden"]:
            steps += _transcript(part["hidden"] + "\n")
        else:
            steps += _block(part["info"], part["body"])
    return steps


def _block(info, body):
    language, *settings = shlex.split(info) or [""]
    given = dict(each.split("=", 1) for each in settings)
    assert given.keys() <= {"as", "file", "unrun"}, f"unknown setting in ```{info}"
    user, _, host = given.get("as", "root" if language == "qmgr" else "ana").partition("@")
    if language == "console":
        steps = _transcript(body)
    else:
        commands = _commands(language, body, given.get("file"))
        steps = [Step(user, host or "head", command) for command in commands]
    return [step._replace(exemption=given.get("unrun", "")) for step in steps]


def _commands(language, body, file):
    if file:
        return [f"printf %s {shlex.quote(body)} > {file} && chmod +x {file}"]
    if language == "sh":
        return [line.strip() for line in _LINE.findall(body) if line.strip()]
    if language == "qmgr":
        return [f"qmgr -c {shlex.quote(line)}" for line in body.splitlines()]
    if language == "python":
        return [f"python -c {shlex.quote(body)}"]
    assert language in _ONLY_SHOWN, f"no test knows what to do with ```{language}"
    return []


def _transcript(body):
    steps = []
    for line in _LINE.findall(body):
        if typed := _PROMPT.fullmatch(line):
            user = typed["user"] or ("root" if typed["sign"] == "#" else "ana")
            steps.append(Step(user, typed["host"] or "head", typed["command"].strip()))
        else:
            assert steps, f"a transcript begins with a prompt, and not with {line!r}"
            steps[-1] = steps[-1]._replace(shown=steps[-1].shown + line)
    return steps


def _line_pattern(line):
    if line.strip() == "...":
        return r"(?:.*\n)*"
    pieces = _VARYING.split(line.rstrip())
    pieces[::2] = map(re.escape, pieces[::2])
    pieces[1::2] = (".*" if each == "..." else re.sub(r"\d", r"\\d", each) for each in pieces[1::2])
    return "".join(pieces) + r"\n"
