"""`gridmill glue`, and the provider through which a BDII publishes the same."""

import sys
from argparse import ArgumentParser, Namespace
from typing import NoReturn

from gridmill import __version__
from gridmill.cli.exiting import exit_after
from gridmill.cli.printing import print_json
from gridmill.client import Client
from gridmill.dialects.glite import glue1, glue2

_SCHEMAS = {"1.3": glue1.ldif, "2.0": glue2.ldif}


def glue(arguments: Namespace) -> int:
    if not arguments.json:
        return _publish(arguments.schema)
    with Client() as client:
        print_json(client.describe())
    return 0


def main(name: str) -> NoReturn:
    parser_for(name).parse_args()
    exit_after(name, lambda: _publish(*_SCHEMAS))


def parser_for(name: str) -> ArgumentParser:
    parser = ArgumentParser(
        name,
        description="Print this site in GLUE 1.3 and 2.0. "
        "To have a BDII serve it, link this command into /var/lib/bdii/gip/provider.",
    )
    parser.add_argument("--version", action="version", version=f"gridmill {__version__}")
    return parser


def _publish(*schemas: str) -> int:
    with Client() as client:
        offer = client.describe()
    for omission in offer.omissions:
        print(f"warning: {omission}", file=sys.stderr)
    print(*(_SCHEMAS[schema](offer) for schema in schemas), sep="", end="", flush=True)
    return 0
