"""What some processes spend. A busy machine changes neither figure by much."""

import ctypes
import os
import re
import time
from contextlib import contextmanager
from cProfile import Profile
from pathlib import Path
from pstats import Stats
from types import SimpleNamespace

_RESET_PEAK = "5"


@contextmanager
def metered(*pids):
    """Yield what gets `cpu_s` and `megabytes`: of this process, its commands and these daemons.

    Memory is the sum of how far each one's peak rose above where it began.
    """
    ctypes.CDLL(None).malloc_trim(0)  # What earlier tests have freed would be used again, unseen.
    folders = [Path("/proc", str(pid)) for pid in ("self", *pids)]
    for folder in folders:
        (folder / "clear_refs").write_text(_RESET_PEAK)
    cost, cpu_s, megabytes = SimpleNamespace(), _cpu_s(folders), _peak_megabytes(folders)
    yield cost
    cost.cpu_s, cost.megabytes = _cpu_s(folders) - cpu_s, _peak_megabytes(folders) - megabytes


def _cpu_s(folders):
    """User and system time, with that of the children that have been waited for."""
    stats = ((folder / "stat").read_text().rpartition(")")[2].split() for folder in folders)
    return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")


def _peak_megabytes(folders):
    statuses = ((folder / "status").read_text() for folder in folders)
    return sum(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses) / 1000


def seconds_of(work, *arguments):
    """For the benchmarks: unlike the rest, this depends on how busy the machine is."""
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def calls_made(work, *arguments):
    """A measure of cost that is the same on every machine."""
    with Profile() as profile:
        work(*arguments)
    return Stats(profile).total_calls
