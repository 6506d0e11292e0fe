"""The options of `gridmill why`, `usage`, `drain` and `import`."""

from argparse import ArgumentParser, ArgumentTypeError
from datetime import datetime

from gridmill.cli.options.common import add_json_option, parse_seconds

_GROUPINGS = ("user", "group", "account", "queue")


def add_why_options(parser: ArgumentParser) -> None:
    parser.add_argument("job", help="the job's id")
    add_json_option(parser)


def add_usage_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        type=_groupings,
        default=["user"],
        metavar="WHAT,...",
        help=f"any of {', '.join(_GROUPINGS)}; by default user",
    )
    parser.add_argument(
        "--period", choices=("day", "week", "month", "year"), help="a row for each of these"
    )
    parser.add_argument(
        "--since",
        type=_moment,
        metavar="DATE",
        help="from this local date or time on, such as 2027-01-31",
    )
    parser.add_argument(
        "--until", type=_moment, metavar="DATE", help="up to, and not including, this one"
    )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--csv", action="store_true", help="print CSV")
    formats.add_argument("--json", action="store_true", help="print JSON")


def add_drain_options(parser: ArgumentParser) -> None:
    parser.add_argument("nodes", nargs="+", metavar="NODE")
    parser.add_argument("--note", default="", help="the reason, for pbsnodes to show")
    parser.add_argument(
        "--timeout", type=parse_seconds, metavar="SECONDS", help="give up waiting after so long"
    )


def add_import_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--qmgr",
        action="append",
        default=[],
        metavar="FILE",
        help='the output of qmgr -c "print server"',
    )
    parser.add_argument(
        "--nodes", action="append", default=[], metavar="FILE", help="server_priv/nodes"
    )
    parser.add_argument("--maui", action="append", default=[], metavar="FILE", help="maui.cfg")
    parser.add_argument(
        "--qconf",
        action="extend",
        nargs="+",
        default=[],
        metavar="PATH",
        help="files, or folders of them, with what Grid Engine's qconf prints",
    )
    parser.add_argument(
        "--apply", action="store_true", help="make the changes, instead of only showing them"
    )
    add_json_option(parser)


def _groupings(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    if unknown := set(names).difference(_GROUPINGS):
        raise ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(_GROUPINGS)}")
    return names


def _moment(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise ArgumentTypeError(
            f"{text!r} is not a date such as 2027-01-31 or 2027-01-31T14:00"
        ) from None
