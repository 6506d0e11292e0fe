"""The options of the gLite and EDG job commands."""

import re
import time
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from contextlib import suppress
from datetime import datetime
from typing import Any, get_args

from gridmill import __version__
from gridmill.broker.api import EventKind, GridState
from gridmill.cli.options.common import add_json_option

_NO_PROXIES = "has no effect: you are known by your Unix account"
_TIME = re.compile(r"(?:([0-9]{1,2}):([0-9]{1,2}):)?([0-9]{1,2}):([0-9]{2})(?::([0-9]{2,4}))?")
_TIME_FORM = "[MM:DD:]hh:mm[:[CC]YY]"
_UNUSED_STATES = ("Unknown", "Purged")
_UNUSED_EVENTS = ("Accepted", "DeQueued", "Pending", "ReallyRunning", "UserTag")


def parser_for(command: str, action: str) -> ArgumentParser:
    summary, add_own = _ACTIONS[action]
    parser = ArgumentParser(command, description=summary)
    add = parser.add_argument
    add("--version", action="version", version=f"gridmill {__version__}")
    add("--vo", help="submit as a member of this VO" if action == "submit" else "has no effect")
    add("--noint", action="store_true", help="ask no questions")
    add("--logfile", metavar="FILE", help="append notes and warnings to this file instead")
    add("--debug", action="store_true", help="has no effect")
    add("-c", "--config", "--config-vo", dest="service", help=SUPPRESS)
    parser.set_defaults(delegation=None, output=None)
    if action in ("submit", "delegate"):
        add("-e", "--endpoint", dest="service", help=SUPPRESS)
        if not command.startswith("edg-"):
            auto: dict[str, Any] = {"action": "store_const", "const": ""}
            add("-a", "--autm-delegation", dest="delegation", help=_NO_PROXIES, **auto)
            add("-d", "--delegationid", dest="delegation", metavar="ID", help=_NO_PROXIES)
    else:
        add("ids", nargs="*", metavar="ID", help="a job's id")
        add("-i", "--input", metavar="FILE", help="take ids from this file, and ask which")
    add_own(parser)
    return parser


def _submit(parser: ArgumentParser) -> None:
    add = parser.add_argument
    what = parser.add_mutually_exclusive_group(required=True).add_argument
    what("jdl", nargs="?", metavar="JDL", help="the job's file")
    what("--collection", metavar="DIR", help="submit the .jdl files in this folder as one job")
    what("--start", metavar="ID", help="start a job that is only registered")
    what("--dag", metavar="DIR", help=SUPPRESS)
    add("-o", "--output", metavar="FILE", help="append the job's id to this file")
    where = parser.add_mutually_exclusive_group().add_argument
    where("-r", "--resource", metavar="CEID", help="send it to this CE, with no matching")
    where("-i", "--input", metavar="FILE", help="choose that CE from those in this file")
    add("--default-jdl", metavar="FILE", help="attributes for the jobs that lack them")
    until = parser.add_mutually_exclusive_group().add_argument
    until("-v", "--valid", type=_from_now, dest="to", metavar="hh:mm", help="how long it may wait")
    until("--to", type=_to_come, metavar=_TIME_FORM, help="until when it may wait for a CE")
    add("--register-only", action="store_true", help="keep it until --start")
    add("--nomsg", action="store_true", help="print just the id")
    add_json_option(parser)


def _status(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _add_listing_options(parser, "jobs submitted")
    state: dict[str, Any] = {"action": "append", "default": [], "type": _state, "metavar": "STATE"}
    add("--all", action="store_true", help="all your jobs")
    add("-s", "--status", help="only jobs in this state", **state)
    add("-e", "--exclude", help="no jobs in this state", **state)
    add("--user-tag", action="append", default=[], metavar="NAME=VALUE", help="only jobs with it")
    add("--nonodes", action="store_true", help="leave out the nodes of compound jobs")


def _logging_info(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _add_listing_options(parser, "events")
    event: dict[str, Any] = {"action": "append", "default": [], "type": _event, "metavar": "EVENT"}
    add("--event", help="only events of this kind", **event)
    add("-e", "--exclude", help="no events of this kind", **event)


def _output(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--dir", metavar="DIR", help="where to make the job's folder; by default $TMPDIR or /tmp")
    add("--nosubdir", action="store_true", help="write into that folder itself")
    add("--nopurge", action="store_true", help="leave the files at the broker too")
    add("--list-only", action="store_true", help="only list the files")
    add_json_option(parser)


def _cancel(parser: ArgumentParser) -> None:
    _add_output(parser)
    add_json_option(parser)


def _add_listing_options(parser: ArgumentParser, what: str) -> None:
    add = parser.add_argument
    add("-v", "--verbosity", type=int, choices=range(4), default=1, help="how much to show")
    add("--from", type=_moment, dest="since", metavar=_TIME_FORM, help=f"only {what} since")
    add("--to", type=_moment, dest="until", metavar=_TIME_FORM, help=f"only {what} before")
    _add_output(parser)
    add_json_option(parser)


def _add_output(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="write the result to this file")


def _from_now(text: str) -> float:
    if not (found := re.fullmatch(r"([0-9]{1,6}):([0-5][0-9])", text)):
        raise ArgumentTypeError(f"{text!r} is not a duration such as 02:30")
    return time.time() + 3600 * int(found[1]) + 60 * int(found[2])


def _moment(text: str) -> float:
    """What is left out is today's."""
    if found := _TIME.fullmatch(text):
        parts = zip(("month", "day", "hour", "minute", "year"), found.groups(), strict=True)
        given: dict[str, Any] = {name: int(digits) for name, digits in parts if digits}
        if given.get("year", 100) < 100:
            given["year"] += 2000
        with suppress(ValueError):
            return datetime.now().replace(second=0, microsecond=0, **given).timestamp()
    raise ArgumentTypeError(f"{text!r} is not a time in the form {_TIME_FORM}")


def _to_come(text: str) -> float:
    if (moment := _moment(text)) <= time.time():
        raise ArgumentTypeError(f"{text!r} has passed; the form is {_TIME_FORM}")
    return moment


def _state(text: str) -> str:
    return _one_of(text, (*GridState, *_UNUSED_STATES))


def _event(text: str) -> str:
    return _one_of(text, (*get_args(EventKind), *_UNUSED_EVENTS))


def _one_of(text: str, names: tuple[str, ...]) -> str:
    for name in names:
        if name.lower() == text.lower():
            return name
    raise ArgumentTypeError(f"{text!r} is not one of {', '.join(names)}")


_ACTIONS = {
    "submit": ("Submit a JDL job to the broker.", _submit),
    "status": ("Show the state of JDL jobs.", _status),
    "logging_info": ("Show what has happened to JDL jobs.", _logging_info),
    "output": ("Fetch the output sandboxes of JDL jobs.", _output),
    "cancel": ("Cancel JDL jobs.", _cancel),
    "delegate": ("Succeed, for the sake of old scripts: gridmill uses no proxies.", _add_output),
}
