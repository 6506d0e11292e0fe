"""The options of `gridmill sites`."""

from argparse import ArgumentParser

from gridmill.cli.options.daemons import add_expiry_option, parse_addresses, parse_name


def add_sites_options(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(title="commands", metavar="[COMMAND]")

    def add(name: str, summary: str, function: str, party: str) -> ArgumentParser:
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        command.set_defaults(function=function)
        meaning = f"this installation's name for the {party}"
        command.add_argument(party, type=parse_name, metavar=party.upper(), help=meaning)
        return command

    parser.set_defaults(function="show")
    parser.add_argument("--json", action="store_true", help="list them as JSON")
    add_expiry_option(add("invite", "print a token for another site's broker", "invite", "broker"))
    to_map = add("map", "run jobs from a broker under a local account", "set_mapping", "broker")
    to_unmap = add("unmap", "take no more jobs of a broker's user or VO", "set_mapping", "broker")
    for command in (to_map, to_unmap):
        who = command.add_mutually_exclusive_group(required=True)
        who.add_argument("--user", help="a user's name at the broker")
        who.add_argument("--vo", help="the members of a VO at the broker")
    to_map.add_argument("--to", required=True, metavar="ACCOUNT", help="never root")
    to_unmap.set_defaults(to=None)
    add("revoke", "put a broker out, and cancel its jobs here", "revoke", "broker")

    pair = add("pair", "let this installation's broker use another site", "pair", "site")
    pair.add_argument(
        "addresses",
        type=parse_addresses,
        metavar="HOST:PORT",
        help="where its server listens; commas part several addresses",
    )
    pair.add_argument(
        "--token-file",
        required=True,
        metavar="FILE",
        help="what `gridmill sites invite` printed there; - is stdin",
    )
    unpair = add("unpair", "stop using another site", "unpair", "site")
    unpair.add_argument(
        "--force", action="store_true", help="even if it has jobs of ours, or is out of touch"
    )
