"""Durations and dates as Maui writes and reads them."""

import re
from datetime import datetime, tzinfo

from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.model.text import quoted
from gridmill.model.units import DAY_SECONDS, format_duration, parse_duration

_TIME = re.compile(
    r"(\d\d?)(?::(\d\d?)(?::(\d\d?))?)?(?:_(\d\d?)(?:/(\d\d?)(?:/(\d\d|2\d{3}))?)?)?", re.ASCII
)


def job_name(job: Job) -> str:
    """Maui leaves the server's name off."""
    return job.id("").removesuffix(".")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "INFINITY"
    days, rest = divmod(int(abs(seconds)), DAY_SECONDS)
    return "-" * (seconds <= -1) + (f"{days}:" if days else "") + format_duration(rest)


def date(time: float, zone: tzinfo | None) -> str:
    return datetime.fromtimestamp(time, zone).ctime()[: len("Sat Jan  2 08:00:00")]


def parse_moment(text: str, now: float, zone: tzinfo | None) -> float:
    """Read `+DURATION`, or `HH[:MM[:SS]][_MO[/DD[/YY]]]`, whose missing parts are today's."""
    if text.startswith("+"):
        return now + parse_duration(text[1:])
    today = datetime.fromtimestamp(now, zone)
    try:
        if found := _TIME.fullmatch(text):
            hour, minute, second, month, day, year = (int(each or 0) for each in found.groups())
            year = 2000 + year % 1000 if found[6] else today.year
            return datetime(
                year, month or today.month, day or today.day, hour, minute, second, tzinfo=zone
            ).timestamp()
    except ValueError:
        pass
    raise RefusedError(
        Fault.BAD_VALUE, f"{quoted(text)} is neither HH[:MM[:SS]][_MO[/DD[/YY]]] nor +DURATION"
    )
