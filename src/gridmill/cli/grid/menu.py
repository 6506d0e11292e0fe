"""The gLite commands' files of ids, and their questions. No answer means the one that is shown."""

import os
import re
import sys
from typing import BinaryIO

from gridmill.model.errors import GridmillError
from gridmill.model.limits import REQUEST_BYTES, enforce
from gridmill.model.text import printable, quoted

_SPAN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


def entries(path: str) -> list[str]:
    """Return a file's lines, less comments, blank ones and repeats."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        text = file.read(REQUEST_BYTES + 1)
    enforce(len(text), REQUEST_BYTES, "characters in a file of ids")
    if "\0" in text:
        raise GridmillError(f"{printable(path)} is not UTF-8 text; save it so")
    # Files that have been joined with `cat` have byte-order marks in the middle.
    lines = (line.strip() for line in text.replace("\ufeff", "").splitlines())
    if found := list(dict.fromkeys(line for line in lines if line and not line.startswith("#"))):
        return found
    raise GridmillError(f"{printable(path)} has no id in it")


def begins_with(path: str, header: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read(len(header)) == header


def append(file: BinaryIO, header: str, entry: str) -> None:
    """Add a line to a file that is open for appending, whose last line may have no end."""
    size = os.fstat(file.fileno()).st_size
    if not size:
        entry = f"{header}\n{entry}"
    elif os.pread(file.fileno(), 1, size - 1) != b"\n":
        entry = f"\n{entry}"
    file.write(f"{entry}\n".encode())


def confirm(question: str) -> bool:
    return _ask(f"{question} [y/n]y : ").lower() in ("", "y", "yes")


def choose(options: list[str], what: str, *, is_single: bool = False) -> list[str]:
    if len(options) == 1:
        return options
    rule, span = "-" * 66, f"[1-{len(options)}]"
    lines = [f"{number} : {printable(each)}" for number, each in enumerate(options, 1)]
    lines += ["q : quit"] if is_single else ["a : all", "q : quit"]
    how, usual = ("one", "1") if is_single else ("one or more", "all")
    answer = _ask(
        "\n".join([rule, *lines, rule, "", f"Choose {how} {what}(s) in the list - {span}{usual}:"])
    )
    if (answer := answer.lower() or usual) in ("q", "quit"):
        sys.exit(0)
    if answer in ("a", "all") and not is_single:
        return options
    chosen: list[str] = []
    for part in answer.replace(",", " ").split() or [answer]:
        found = _SPAN.fullmatch(part)
        first, last = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
        if not 1 <= first <= last <= len(options):
            raise GridmillError(f"{quoted(part)} is not a number or a range within {span}")
        chosen += options[first - 1 : last]
    return chosen


def _ask(prompt: str) -> str:
    print(prompt, end="", file=sys.__stderr__, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not (answer and sys.stdin.isatty()):
        print(file=sys.__stderr__)
    return answer.strip()
