"""Every command's options, taken from the very tables and parsers that give its `--help`."""

from argparse import SUPPRESS, Action, ArgumentParser, _SubParsersAction
from collections.abc import Iterator
from typing import Any

from gridmill.cli import main, scripts
from gridmill.cli.grid import glue, listmatch
from gridmill.cli.options import glite
from gridmill.dialects.glite.listmatch import LAYOUTS
from gridmill.dialects.registry import COMMANDS
from gridmill.dialects.syntax import Syntax
from gridmill.dialects.torque import pbs_tmrsh, pbsdsh


def parsers_of(name: str) -> dict[str, ArgumentParser]:
    """Return a parser for each dialect that has a command; for other commands, one under ""."""
    if name in scripts.CLASSIC_COMMANDS:
        return {dialect: _of(each.syntax) for dialect, each in COMMANDS[name].commands.items()}
    return {"": _parser(name)}


def _parser(name: str) -> ArgumentParser:
    if name in scripts.GLITE_JOB_COMMANDS:
        return glite.parser_for(name, scripts.GLITE_JOB_COMMANDS[name])
    if name in scripts.GLITE_COMMANDS:
        return listmatch.parser_for(LAYOUTS[name])
    if name in scripts.TASK_COMMANDS:
        return _of((pbsdsh if name == "pbsdsh" else pbs_tmrsh).SYNTAX)
    return main.make_parser() if name == "gridmill" else glue.parser_for(name)


def _of(syntax: Syntax) -> ArgumentParser:
    """It describes the command, and cannot parse for it."""
    usage = syntax.usage.removeprefix("usage: ")
    parser = ArgumentParser(syntax.name, usage, syntax.summary, add_help=False)
    for letter, value, meaning in syntax.options.values():
        how: dict[str, Any] = {"metavar": value} if value else {"action": "store_true"}
        parser.add_argument(f"-{letter}", dest=letter, help=meaning.replace("%", "%%"), **how)
    parser.add_argument("--help", action="store_true", help="print the options")
    parser.add_argument("--version", action="store_true", help="print the version")
    return parser


def arguments_of(parser: ArgumentParser) -> list[Action]:
    """Return its documented options and operands."""
    actions = (each for each in parser._actions if not isinstance(each, _SubParsersAction))
    return [each for each in actions if each.help != SUPPRESS]


def subcommands_of(parser: ArgumentParser) -> list[ArgumentParser]:
    groups = (each for each in parser._actions if isinstance(each, _SubParsersAction))
    return [command for each in groups for command in each.choices.values()]


def family_of(parser: ArgumentParser) -> Iterator[ArgumentParser]:
    yield parser
    for command in subcommands_of(parser):
        yield from family_of(command)
