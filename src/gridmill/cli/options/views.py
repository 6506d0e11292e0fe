"""The options of the commands that watch jobs and the cluster."""

from argparse import ArgumentParser, ArgumentTypeError
from typing import TYPE_CHECKING

from gridmill.cli.options.common import add_json_option, parse_seconds
from gridmill.model.errors import GridmillError

if TYPE_CHECKING:
    from gridmill.link.address import Address

_LOOPBACK, _METRICS_PORT = "127.0.0.1", 9615
_METRICS_ADDRESS = f"{_LOOPBACK}:{_METRICS_PORT}"
_SHORTEST_INTERVAL_SECONDS, _LONGEST_INTERVAL_SECONDS = 0.1, 3600


def add_top_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-u", "--user", default="", help="list only this user's jobs")
    add("-q", "--queue", default="", help="list only this queue's jobs")
    add(
        "--interval",
        type=_interval,
        default=2.0,
        metavar="SECONDS",
        help="the shortest time between updates; by default 2",
    )
    add("--once", action="store_true", help="print the view and exit, as in a pipe")
    add_json_option(parser)


def add_logs_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("job", metavar="ID", help="a job, an array or a task")
    add("-f", "--follow", action="store_true", help="go on until the job has finished")
    add("-c", "--bytes", type=_count, metavar="N", help="start N bytes before each file's end")


def add_wait_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("jobs", nargs="+", metavar="ID", help="a job, an array, a task or a JDL job")
    add("--timeout", type=parse_seconds, metavar="SECONDS", help="then give up, with status 124")
    add_json_option(parser)


def add_rerun_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("job", metavar="ID", help="a job, an array or a task that has finished")
    add("--failed", action="store_true", help="only those tasks that did not succeed")
    add("--hold", action="store_true", help="hold the new job, so that qalter can change it")


def add_metrics_options(parser: ArgumentParser) -> None:
    how = parser.add_mutually_exclusive_group().add_argument
    how(
        "--serve",
        nargs="?",
        type=_address,
        const=_METRICS_ADDRESS,
        metavar="[HOST:]PORT",
        help=f"serve them over HTTP, to anyone who can connect; by default on {_METRICS_ADDRESS}",
    )
    how("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--shares", action="store_true", help="add each user's, group's and account's share"
    )


def add_man_options(parser: ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group().add_argument
    what("command", nargs="*", default=[], metavar="COMMAND", help="such as qsub or top")
    what(
        "--install",
        nargs="?",
        const="",
        metavar="DIR",
        help="write all pages to DIR/man1; by default beside the commands, where man finds them",
    )


def _interval(text: str) -> float:
    if not _SHORTEST_INTERVAL_SECONDS <= parse_seconds(text) <= _LONGEST_INTERVAL_SECONDS:
        raise ArgumentTypeError(
            f"{text!r} is not from {_SHORTEST_INTERVAL_SECONDS} to {_LONGEST_INTERVAL_SECONDS}"
        )
    return float(text)


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise ArgumentTypeError(f"{text!r} is not a number above 0")
    return int(text)


def _address(text: str) -> "Address":
    from gridmill.link.address import Address

    try:
        return Address.parse(f"{_LOOPBACK}:{text}" if text.isdecimal() else text, _METRICS_PORT)
    except GridmillError as error:
        raise ArgumentTypeError(str(error)) from None
