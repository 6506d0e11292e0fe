"""`glite-wms-job-list-match` and `edg-job-list-match`."""

import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import NoReturn

from gridmill import __version__
from gridmill.cli.exiting import exit_after
from gridmill.cli.grid import match
from gridmill.cli.options.match import add_match_options
from gridmill.cli.printing import logging_to
from gridmill.dialects.glite.listmatch import LAYOUTS, Layout
from gridmill.model.text import printable


def main(name: str) -> NoReturn:
    layout = LAYOUTS[name]
    parser = parser_for(layout)
    arguments = parser.parse_args()
    if arguments.service is not None:
        parser.error("there is no service to choose or configure; give --site, --ldif or --ldap")
    exit_after(name, partial(_list_match, layout, arguments))


def parser_for(layout: Layout) -> ArgumentParser:
    parser = ArgumentParser(
        layout.command, description="List the CEs that match a job, best first."
    )
    add_match_options(parser)
    add = parser.add_argument
    add("--version", action="version", version=f"gridmill {__version__}")
    add("--rank", action="store_true", help="show each CE's rank")
    add("-o", "--output", metavar="FILE", help="write the list to this file instead")
    add("--logfile", metavar="FILE", help="append warnings and explanations to this file instead")
    add("--noint", action="store_true", help="ask no questions; there are none to ask")
    add("-c", "--config", "--config-vo", "-e", "--endpoint", dest="service", help=SUPPRESS)
    parser.set_defaults(delegation=None)
    if layout.has_service:
        idle = "has no effect: listing needs no delegation"
        add("-a", "--autm-delegation", dest="delegation", action="store_const", const="", help=idle)
        add("-d", "--delegationid", dest="delegation", metavar="ID", help=idle)
    return parser


def _list_match(layout: Layout, arguments: Namespace) -> int:
    sources = match.sources(arguments)
    with logging_to(arguments.logfile):
        if arguments.delegation is not None:
            print("note: -a and -d have no effect: listing needs no delegation", file=sys.stderr)
        matches = match.find_matches(arguments, sources)
    if arguments.json:
        result = match.as_json(matches)
    else:
        result = layout.listing(matches, with_ranks=arguments.rank)
        for source in sources if layout.has_service else ():
            print(f"Connecting to the service {printable(source.name)}\n")
    if arguments.output:
        Path(arguments.output).write_text(result + "\n", encoding="utf-8")
        result = f"The result has been saved in the following file:\n{printable(arguments.output)}"
    print(result)
    return 0
