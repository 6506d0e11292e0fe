"""`gridmill man`."""

import re
import shutil
import subprocess
import sys
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from gridmill import __version__
from gridmill.cli import installation, scripts
from gridmill.cli.help import reference
from gridmill.cli.printing import DIALECT_NAMES
from gridmill.model.errors import GridmillError, suggestion
from gridmill.model.text import quoted

_ENVIRONMENT = {
    "GRIDMILL_HOME": "The installation's folder, if it is not the usual one.",
    "GRIDMILL_DIALECT": "torque, pbspro or sge. Without it, an option that only one dialect has "
    "decides; or else the server's attribute dialect.",
}
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")

Page = dict[str, ArgumentParser]
"""A command's parsers, by dialect."""


def man(arguments: Namespace) -> int:
    pages = _pages()
    if arguments.install is not None:
        beside = installation.commands_folder().parent / "share" / "man"
        folder = Path(arguments.install or beside, "man1")
        folder.mkdir(parents=True, exist_ok=True)
        for name, page in pages.items():
            (folder / f"{name}.1").write_text(_roff(name, page), encoding="utf-8")
        print(f"wrote {len(pages)} pages to {folder}")
        return 0
    asked = "-".join(arguments.command) or "gridmill"
    name = asked if asked in pages else f"gridmill-{asked}"
    if name not in pages:
        raise GridmillError(f"there is no command {quoted(asked)}{suggestion(asked, pages)}")
    text = _roff(name, pages[name])
    if sys.stdout.isatty() and shutil.which("man"):
        return subprocess.run(["man", "-l", "-"], input=text, text=True, check=False).returncode
    sys.stdout.write(text)
    return 0


def _pages() -> dict[str, Page]:
    pages = {name: reference.parsers_of(name) for name in scripts.COMMANDS}
    return pages | {
        _page_name(each): {"": each} for each in reference.family_of(pages["gridmill"][""])
    }


def _page_name(parser: ArgumentParser) -> str:
    return parser.prog.replace(" ", "-")


def _roff(name: str, page: Page) -> str:
    summary = _summary(next(iter(page.values())))
    lines = [
        f'.TH "{name.upper()}" 1 "" "gridmill {__version__}" "gridmill"',
        ".ad l\n.nh",  # Options must not be stretched or hyphenated.
        f".SH NAME\n{_escaped(name)} \\- {_escaped(summary[0].lower() + summary[1:])}",
    ]
    for dialect, parser in page.items():
        where = f" IN {DIALECT_NAMES[dialect].upper()}" if len(page) > 1 else ""
        lines += _sections(parser, where)
    lines.append(".SH ENVIRONMENT")
    for variable, meaning in _ENVIRONMENT.items():
        if variable != "GRIDMILL_DIALECT" or len(page) > 1:
            lines.append(_item(_bold(variable), meaning))
    if name != "gridmill":
        lines.append('.SH "SEE ALSO"\n.BR gridmill (1)')
    return "\n".join(lines) + "\n"


def _sections(parser: ArgumentParser, where: str) -> Iterator[str]:
    usage = " ".join(_COLOUR.sub("", parser.format_usage()).split()[1:])
    yield f'.SH "SYNOPSIS{where}"\n{_bold(parser.prog)}{_escaped(usage.removeprefix(parser.prog))}'
    yield f'.SH "DESCRIPTION{where}"\n{_escaped(parser.description or "")}'
    if arguments := reference.arguments_of(parser):
        yield f'.SH "OPTIONS{where}"'
        yield from (_item(_spelling(each), (each.help or "") % vars(each)) for each in arguments)
    if commands := reference.subcommands_of(parser):
        yield ".SH COMMANDS"
        yield from (_item(f"{_bold(_page_name(each))}(1)", _summary(each)) for each in commands)


def _summary(parser: ArgumentParser) -> str:
    return (parser.description or "").partition(". ")[0].removesuffix(".")


def _spelling(argument: Action) -> str:
    choices = "|".join(map(str, argument.choices or ()))
    value = "" if argument.nargs == 0 else str(argument.metavar or choices or argument.dest.upper())
    flags = ", ".join(map(_bold, argument.option_strings))
    return " ".join(filter(None, [flags, value and rf"\fI{_escaped(value)}\fR"]))


def _item(term: str, meaning: str) -> str:
    return f".TP\n{term}\n{_escaped(meaning)}"


def _bold(text: str) -> str:
    return rf"\fB{_escaped(text)}\fR"


def _escaped(text: str) -> str:
    """Return text that roff prints as it is, and from which commands can be copied."""
    glyphs = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "\n": " "}
    return r"\&" + text.translate(str.maketrans(glyphs))
