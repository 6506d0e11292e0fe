"""The options of `gridmill up`, `server` and `node`, and of the commands for a cluster's hosts."""

import os
from argparse import ArgumentParser, ArgumentTypeError

from gridmill.link.address import DEFAULT_PORT, Address
from gridmill.model.errors import GridmillError
from gridmill.model.limits import NODE_SLOTS


def add_up_options(parser: ArgumentParser) -> None:
    _add_node_options(parser, rehearsing=True)
    _add_server_options(parser)
    _add_host_options(parser)


def add_server_options(parser: ArgumentParser) -> None:
    _add_server_options(parser)
    _add_host_options(parser)
    parser.add_argument(
        "--all-users",
        action="store_true",
        default=None,
        help="serve every user without being root, beside a node that has --server-home",
    )


def add_node_options(parser: ArgumentParser) -> None:
    _add_node_options(parser, rehearsing=False)
    _add_host_options(parser)
    parser.add_argument(
        "--server-home",
        type=os.path.abspath,
        metavar="DIR",
        help="be the node of the server on this machine whose GRIDMILL_HOME is DIR",
    )
    parser.add_argument(
        "--systemd",
        action="store_true",
        default=None,
        help="keep the launcher and the jobs outside this service; without --join, be the node "
        "of gridmill-server.service",
    )


def add_expiry_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--expires",
        type=_duration,
        default=3600,
        metavar="TIME",
        help="how long it lasts, in seconds or as HH:MM:SS; by default an hour",
    )


def add_token_options(parser: ArgumentParser) -> None:
    add_expiry_option(parser)
    parser.add_argument(
        "--new-key",
        action="store_true",
        help="first replace the server's key and withdraw all tokens: every host must join again",
    )


def _add_node_options(parser: ArgumentParser, *, rehearsing: bool) -> None:
    size = parser.add_mutually_exclusive_group()
    size.add_argument(
        "--slots",
        type=_slots,
        metavar="N",
        help="the node's slots, instead of its CPU count; with --join, 0 makes a submit host",
    )
    if rehearsing:
        size.add_argument(
            "--nodes",
            nargs="?",
            const="",
            metavar="FILE",
            help="rehearse a site: one local node for each in a Torque nodes file or, with no "
            "FILE, for each that the server has",
        )
    parser.add_argument(
        "--join",
        type=parse_addresses,
        metavar="HOST:PORT",
        help="be a node of that server, by MUNGE or with a token; commas part several addresses",
    )
    parser.add_argument(
        "--token-file", metavar="FILE", help="join with what `gridmill token` printed; - is stdin"
    )


def _add_server_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        type=lambda text: text and _address(text),
        metavar="HOST:PORT",
        help=f"accept other hosts, by default on port {DEFAULT_PORT}; '' stops that",
    )
    parser.add_argument(
        "--database",
        metavar="URL",
        help="keep the state in this PostgreSQL database; stand by while another server has it",
    )


def _add_host_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--name", type=parse_name, help="this host's name, instead of its short one"
    )
    parser.add_argument(
        "--munge", type=os.path.abspath, metavar="SOCKET", help="use the munged of this socket"
    )


def _slots(text: str) -> int:
    if not (text.isdecimal() and len(text) < len(f"{NODE_SLOTS}00") and int(text) <= NODE_SLOTS):
        raise ArgumentTypeError(f"{text!r} is not a number from 0 to {NODE_SLOTS}")
    return int(text)


def parse_name(text: str) -> str:
    from gridmill.model.chunks import LABEL

    if not LABEL.fullmatch(text):
        raise ArgumentTypeError(f"{text!r} is not a name of letters, digits, '.', '_' and '-'")
    return text


def _address(text: str) -> str:
    try:
        return str(Address.parse(text))
    except GridmillError as error:
        raise ArgumentTypeError(str(error)) from None


def parse_addresses(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_address, text.split(","))))


def _duration(text: str) -> int:
    from gridmill.model.units import parse_duration

    try:
        return parse_duration(text)
    except GridmillError as error:
        raise ArgumentTypeError(str(error)) from None
