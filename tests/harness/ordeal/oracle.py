"""Sets what the jobs recorded beside what their users were told, and the server's own accounts."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

UNKNOWN_STATUS = -4


class Promise(NamedTuple):
    """What a user asked for, and was told that they would get."""

    uid: int
    slots: int
    hosts: frozenset[str]
    """Where the locks let it run."""
    status: int


class Ending(NamedTuple):
    """What the server says of a job that has finished."""

    id: str
    host: str
    status: int


class Mark(NamedTuple):
    """A line that a job wrote: `+` as it began, `-` as it ended."""

    sign: str
    name: str
    host: str
    uid: int


class Entry(NamedTuple):
    """A line of the accounting log."""

    kind: str
    id: str
    status: int | None = None


@dataclass
class Evidence:
    promises: dict[str, Promise]
    """By name, every job that was acknowledged."""
    endings: dict[str, Ending]
    marks: list[Mark]
    """All jobs append to one file, so these are in order, whatever any clock says."""
    entries: list[Entry]
    unended: list[str]
    """All that the server still has to do."""
    slots: dict[str, int]
    killed_shepherds: int


def breaches(evidence):
    """Return a sentence for each broken promise."""
    checks = (_runs, _places, _load, _endings, _accounts)
    return [breach for check in checks for breach in check(evidence)]


def unknown(evidence):
    """Return the jobs whose status died with their shepherd."""
    return [name for name, each in evidence.endings.items() if each.status == UNKNOWN_STATUS]


def _runs(evidence):
    signs, excused = defaultdict(str), set(unknown(evidence))
    for mark in evidence.marks:
        signs[mark.name] += mark.sign
    for name in signs.keys() - evidence.promises.keys():
        yield f"{name} ran, though it was refused"
    for name in evidence.promises:
        if signs[name].count("+") > 1:
            yield f"{name} ran twice"
        elif signs[name] == "+":
            yield f"{name} was cut short"
        elif not signs[name] and name not in excused:
            yield f"{name} was lost"


def _places(evidence):
    for sign, name, host, uid in evidence.marks:
        if sign == "+" and (promise := evidence.promises.get(name)):
            if host not in promise.hosts:
                yield f"{name} broke a lock by running on {host}"
            if uid != promise.uid:
                yield f"{name} ran as user {uid}"
            if name in evidence.endings and evidence.endings[name].host != host:
                yield f"{name} ran on {host}, and is said to have run elsewhere"


def _load(evidence):
    used = Counter()
    for sign, name, host, _ in evidence.marks:
        slots = evidence.promises[name].slots if name in evidence.promises else 1
        used[host] += slots if sign == "+" else -slots
        if sign == "+" and used[host] > evidence.slots[host]:
            yield f"{host} was oversubscribed by {name}"


def _endings(evidence):
    for job in evidence.unended:
        yield f"{job} has not ended"
    for name, promise in evidence.promises.items():
        if name not in evidence.endings:
            yield f"{name} has no ending"
        elif (status := evidence.endings[name].status) not in (promise.status, UNKNOWN_STATUS):
            yield f"{name} has the status {status}, not {promise.status}"
    if (count := len(unknown(evidence))) > evidence.killed_shepherds:
        yield f"{count} statuses are unknown, after {evidence.killed_shepherds} killed shepherds"


def _accounts(evidence):
    """A run that a node gives back, with nothing of it having run, has a start and a requeue."""
    ends, open_runs = defaultdict(list), Counter()
    for kind, job, status in evidence.entries:
        open_runs[job] += {"S": 1, "R": -1, "E": -1}.get(kind, 0)
        if kind == "E":
            ends[job].append(status)
    for job, _, status in evidence.endings.values():
        if (accounted := ends.pop(job, [])) != [status]:
            yield f"{job} is accounted with the statuses {accounted}, not {status}"
    for job in ends:
        yield f"{job} is accounted, though no one was told of it"
    for job, count in open_runs.items():
        if count:
            yield f"{job} is accounted with {count:+} starts beside its ends"
