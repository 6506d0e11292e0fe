"""The values of job options that are written alike in every dialect."""

import os
import re
from collections.abc import Callable
from datetime import datetime, timedelta, tzinfo
from typing import NoReturn

from gridmill.model import limits
from gridmill.model.details import Environment, Output
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.site import Site
from gridmill.model.text import quoted, to_bytes
from gridmill.server.programs import can_run

ADDRESS = re.compile(r"\w[\w.%+=-]*(?:@\w[\w.-]*)?", re.ASCII)
SPAN = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([0-9]{1,10}))?)?")
_DATED_TIME = re.compile(r"(?:[0-9]{2}){4,6}(?:\.[0-9]{2})?")
_START_TIME = re.compile(r"((?:[0-9]{2}){2,6})(?:\.([0-9]{2}))?")
_VARIABLE = re.compile(
    r"""\s*+(?P<name>[^=,]*+)
    (?:=(?:'(?P<single>[^']*+)'|"(?P<double>[^"]*+)"|(?P<bare>(?>\\,|[^,])*+)))?
    (?:,|\Z)""",
    re.VERBOSE,
)
_VARIABLE_NAME = re.compile(r"[A-Za-z_][^\s'\"\0]*")
_OWN_STREAM = re.compile(r"/dev/(?:std(?:in|out|err)|fd/.*|tty)|/proc/self/fd/.*")
_LAST_YEAR = 2999
_HOST_PREFIX = re.compile(r"([A-Za-z0-9][A-Za-z0-9_.-]*):(.*)", re.DOTALL)


def refuse(value: str, accepted: str) -> NoReturn:
    raise RefusedError(Fault.BAD_VALUE, f"{quoted(value)} is not {accepted}")


def parse_label(value: str) -> str:
    limits.enforce(len(value), limits.TEXT_CHARACTERS, "characters in a name or label")
    if not value.isprintable():
        refuse(value, "printable UTF-8 text")
    return value


def parse_path(value: str, folder: bytes = b"") -> bytes:
    limits.enforce(len(value), limits.PATH_BYTES, "bytes in a path")
    if not value:
        refuse(value, "a path")
    return os.path.join(folder, to_bytes(value))


def parse_folder(value: str, start: bytes) -> bytes:
    path = parse_path(value, start)
    # Dropping `a/..` would be wrong where `a` is a link.
    return path if b".." in path else os.path.normpath(path)


def parse_span(text: str) -> tuple[int, int, int] | None:
    """Read `N[-M[:STEP]]` as those three numbers, if that is what it is."""
    found = SPAN.fullmatch(text)
    if found and (step := int(found[3] or 1)):
        return int(found[1]), int(found[2] or found[1]), step
    return None


def parse_variables(text: str, own: Environment) -> Environment:
    """Read `A,B=1,C='x,y'`. A bare name takes its value from `own`, if it has one there."""
    variables = {}
    for found in _VARIABLE.finditer(text):
        name = found["name"].strip()
        value = found["bare"] and found["bare"].replace("\\,", ",")
        value = next((v for v in (found["single"], found["double"], value) if v is not None), None)
        if not name and value is None:
            continue
        if not _VARIABLE_NAME.fullmatch(name):
            raise RefusedError(
                Fault.BAD_VALUE,
                f"{quoted(name)} is not a variable's name; a value with commas needs quotes "
                "of its own, as in -v \"L='1,2'\"",
            )
        if value is not None:
            variables[to_bytes(name)] = to_bytes(value)
        elif to_bytes(name) in own:
            variables[to_bytes(name)] = own[to_bytes(name)]
    return variables


def parse_time(text: str, now: float, zone: tzinfo | None) -> float:
    """Read `[[[[CC]YY]MM]DD]hhmm[.SS]`. Without a year, it is the next such moment."""
    found = _START_TIME.fullmatch(text)
    if not found:
        raise _bad_time(text)
    given = [int(found[1][at : at + 2]) for at in range(0, len(found[1]), 2)]
    *date, hour, minute = given
    today = datetime.fromtimestamp(now, zone).replace(microsecond=0)
    candidates: list[tuple[int, ...]]
    match date:
        case []:
            candidates = [(day.year, day.month, day.day) for day in (today, today + timedelta(1))]
        case [day]:
            months = (divmod(today.month - 1 + ahead, 12) for ahead in range(3))
            candidates = [(today.year + years, month + 1, day) for years, month in months]
        case [month, day]:
            # A date earlier this month is a moment just missed, rather than one next year.
            candidates = [(today.year + (month < today.month), month, day)]
        case [year, month, day]:
            candidates = [(2000 + year if year < 69 else 1900 + year, month, day)]
        case _:
            candidates = [(100 * date[0] + date[1], *date[2:])]
    moment = None
    for year, month, day in (each for each in candidates if 1970 < each[0] <= _LAST_YEAR):
        try:
            start = datetime(year, month, day, hour, minute, int(found[2] or 0), tzinfo=zone)
            moment = start.timestamp()
        except (ValueError, OverflowError):
            continue
        # The present minute means now, and so does an earlier time on today's date, if named.
        if moment > now - 60 or (date and start.date() == today.date()):
            break
    if moment is None:
        raise _bad_time(text)
    return moment


def parse_dated_time(text: str, now: float, zone: tzinfo | None) -> float:
    """Read `[[CC]YY]MMDDhhmm[.SS]`. Without a year it is in this one, even if that is past."""
    if not _DATED_TIME.fullmatch(text):
        refuse(text, "a time of the form [[CC]YY]MMDDhhmm[.SS]")
    has_year = len(text.partition(".")[0]) > len("MMDDhhmm")
    year = "" if has_year else str(datetime.fromtimestamp(now, zone).year)
    return parse_time(year + text, now, zone)


def _bad_time(text: str) -> RefusedError:
    return RefusedError(
        Fault.BAD_VALUE, f"{quoted(text)} is not a time of the form [[[[CC]YY]MM]DD]hhmm[.SS]"
    )


def parse_output(
    text: str, folder: bytes, host_named: Callable[[str], str | None], notices: list[str]
) -> Output:
    """Read `[host:]path`. After a host's name, a relative path starts from the home directory."""
    if not text:
        raise RefusedError(Fault.BAD_VALUE, "the path is empty")
    if _OWN_STREAM.fullmatch(text):
        raise RefusedError(Fault.BAD_VALUE, f"a job has no {text}; gridmill run shows output live")
    found = _HOST_PREFIX.fullmatch(text)
    if found and (host := host_named(found[1])):
        return Output(b"" if found[2] else folder, to_bytes(found[2]), host)
    if found and found[2].startswith("/"):
        notices.append(
            f"{quoted(found[1] + ':')} has no effect: it is not a server or a submit host here"
        )
        return Output(folder, to_bytes(found[2]))
    # Anything else with a colon in it, such as run-12:30.log, is a file's name.
    return Output(folder, to_bytes(text))


def parse_addresses(text: str, site: Site, notices: list[str]) -> str:
    addresses = parse_label(text).replace(",", " ").split()
    if bad := [address for address in addresses if not ADDRESS.fullmatch(address)]:
        notices.append(f"-M {quoted(bad[0])} has no effect: it is not a mail address")
    check_mail("M", site, notices)
    return ",".join(addresses)


def check_mail(option: str, site: Site, notices: list[str]) -> None:
    if not can_run(site.settings.sendmail_path):
        notices.append(f"-{option} has no effect: the server has no sendmail")
