"""`gridmill completion`."""

import os
from argparse import Action, ArgumentParser, Namespace

import shtab

from gridmill.cli import scripts
from gridmill.cli.help import reference

_PATH_WORDS = ("FILE", "PATH", "DIR", "JDL", "SOCKET", "SCRIPT", "PROGRAM")


def completion(arguments: Namespace) -> int:
    for name in scripts.COMMANDS:
        parser = _parser(name)
        for command in reference.family_of(parser):
            for argument in filter(_takes_a_path, reference.arguments_of(command)):
                argument.complete = shtab.FILE  # type: ignore[attr-defined]
        print(shtab.complete(parser, arguments.shell))
    return 0


def _parser(name: str) -> ArgumentParser:
    """A classic command gets the options of the chosen dialect, or else of them all."""
    parsers = reference.parsers_of(name)
    chosen = parsers.get(os.environ.get("GRIDMILL_DIALECT", "").lower())
    parser, *others = [chosen] if chosen else parsers.values()
    known = {flag for each in reference.arguments_of(parser) for flag in each.option_strings}
    for argument in (each for other in others for each in reference.arguments_of(other)):
        if known.isdisjoint(argument.option_strings):
            known.update(argument.option_strings)
            parser._add_action(argument)
    if parser.usage and _names_a_path(parser.usage):
        parser.add_argument("file", nargs="*")
    return parser


def _takes_a_path(argument: Action) -> bool:
    return argument.nargs != 0 and _names_a_path(str(argument.metavar or argument.dest))


def _names_a_path(text: str) -> bool:
    return any(word in text.upper() for word in _PATH_WORDS)
