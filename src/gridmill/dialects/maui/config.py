"""`maui.cfg`, translated into `qmgr` statements."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gridmill.dialects.lines import continued, settings_in, uncommented
from gridmill.dialects.torque.config.statements import Assignment, Statement
from gridmill.model.errors import suggestion
from gridmill.model.text import quoted
from gridmill.scheduler.priority import DEFAULT_WEIGHTS

_LINE = re.compile(r"(\w+)(?:\[([^\]]*)\])?\s*(.*)")
_WEIGHTS = {f"{name.upper()}WEIGHT": name for name in DEFAULT_WEIGHTS} | {
    "SERVWEIGHT": "service",
    "RESOURCEWEIGHT": "res",
}
_SETTINGS = {
    "FSINTERVAL": "fairshare_interval",
    "FSDEPTH": "fairshare_depth",
    "FSDECAY": "fairshare_decay",
}
_CREDENTIALS = {"USERCFG": "user", "GROUPCFG": "group", "ACCOUNTCFG": "account"}
_TERMS = {
    "PRIORITY": "priority",
    "FSTARGET": "fairshare_target",
    "MAXJOB": "max_jobs",
    "MAXPROC": "max_slots",
}
_QUEUE_TERMS = {**_TERMS, "MAXJOB": "max_running", "MAXJOBPERUSER": "max_user_run"}
_ROLES = {"ADMIN1": "managers", "ADMIN2": "operators"}
_AS_IT_IS = {
    "BACKFILLPOLICY": ("FIRSTFIT", "jobs are backfilled in order of priority, as with FIRSTFIT"),
    "JOBNODEMATCHPOLICY": ("EXACTNODE", "nodes=N always means N different nodes"),
    "NODEACCESSPOLICY": ("SHARED", "nodes are shared unless a job asks otherwise"),
    "RESERVATIONDEPTH": ("1", "the first waiting job of each queue is protected"),
    "RESERVATIONPOLICY": ("CURRENTHIGHEST", "the job with the highest priority is protected"),
    "SERVERMODE": ("NORMAL", "jobs are really run"),
    "ENABLEMULTIREQJOBS": ("TRUE", "a job may always have several parts"),
}
"""Policies of which gridmill has one setting: that one, and what it means."""
_OF_THE_DAEMON = frozenset(
    [
        "AMCFG",
        "LOGFILE",
        "LOGFILEMAXSIZE",
        "LOGFILEROLLDEPTH",
        "LOGLEVEL",
        "RMCFG",
        "RMHOST",
        "RMPOLLINTERVAL",
        "RMPORT",
        "RMSERVER",
        "RMTIMEOUT",
        "RMTYPE",
        "SERVERHOST",
        "SERVERNAME",
        "SERVERPORT",
    ]
)
_MAUI_DEFAULTS = {
    "priority_weight.queuetime": "1",
    **{f"priority_weight.{name}": "0" for name in ("user", "group", "account", "class")},
    "fairshare_decay": "1",
}
"""Where Maui's defaults are not gridmill's."""
_KEYS = (
    *_WEIGHTS,
    *_SETTINGS,
    *_CREDENTIALS,
    *_ROLES,
    *_AS_IT_IS,
    "CLASSCFG",
    "NODECFG",
    "FSPOLICY",
)


class Translated(NamedTuple):
    line: int
    """0: the file as a whole."""
    result: Statement | str
    """A statement, or what cannot be honoured."""


def translate(text: str) -> list[Translated]:
    results = [Translated(0, _set(name, value)) for name, value in _MAUI_DEFAULTS.items()]
    keys = set()
    for number, line in continued(uncommented(text), " "):
        if found := _LINE.fullmatch(line.strip()):
            keys.add(found[1].upper())
            results += (
                Translated(number, each)
                for each in _translate(found[1].upper(), found[2] or "", found[3])
            )
        elif line.strip():
            results.append(Translated(number, f"{quoted(line.strip())} is not KEY VALUE"))
    if "FSPOLICY" not in keys:
        results.append(Translated(0, _set("priority_weight.fs", "0")))  # Maui's is off without it.
    if "JOBNODEMATCHPOLICY" not in keys:
        results.append(
            Translated(
                0,
                "Maui could pack nodes=N onto fewer nodes; here they are N different ones, and "
                "procs=N packs",
            )
        )
    return results


def _translate(key: str, index: str, value: str) -> Iterator[Statement | str]:
    if key in _WEIGHTS:
        yield _set(f"priority_weight.{_WEIGHTS[key]}", value)
    elif key in _SETTINGS:
        yield _set(_SETTINGS[key], value)
    elif key in _ROLES and "ALL" in value.split():
        yield f"{key} ALL has no effect; to give everyone that role, set {_ROLES[key]} = * yourself"
    elif key in _ROLES:
        yield _set(_ROLES[key], ",".join(value.split()), "+=")
    elif key == "FSPOLICY" and value.upper().strip("[]") == "NONE":
        yield _set("priority_weight.fs", "0")
    elif key == "FSPOLICY":
        yield _set("fairshare_relative", str(value.endswith("%")))
        if value.upper().removesuffix("%") not in ("DEDICATEDPS", "PSDEDICATED"):
            yield (
                f"FSPOLICY {quoted(value)}: usage is always slots times seconds, as with "
                "DEDICATEDPS"
            )
    elif key == "BACKFILLPOLICY" and value.upper() == "NONE":
        yield _set("backfill", "false")
    elif key == "NODEACCESSPOLICY" and value.upper() == "SINGLEJOB":
        yield _set("resources_default.naccesspolicy", "singlejob")
        yield f"{key} becomes a default, which a job can override with naccesspolicy=shared"
    elif key in _AS_IT_IS:
        if value.upper() != _AS_IT_IS[key][0]:
            yield f"{key} {quoted(value)} has no effect: {_AS_IT_IS[key][1]}"
    elif key in (*_CREDENTIALS, "CLASSCFG", "NODECFG") and index:
        for pair in settings_in(value):
            name, _, setting = pair.partition("=")
            yield from _translate_term(key, index, name.upper(), setting)
    elif key in _OF_THE_DAEMON:
        yield f"{key} is not needed: the scheduler is part of the server"
    else:
        yield f"{key} has no effect{suggestion(key, _KEYS, closeness=0.9)}"


def _translate_term(key: str, index: str, name: str, value: str) -> Iterator[Statement | str]:
    if key in _CREDENTIALS and name in _TERMS:
        yield _set(f"{_CREDENTIALS[key]}_{_TERMS[name]}.{index}", value)
    elif key == "CLASSCFG" and name in _QUEUE_TERMS and index != "DEFAULT":
        yield Statement(
            "set", "queue", [index], [Assignment(_QUEUE_TERMS[name], "=", value.rpartition(",")[2])]
        )
        if "," in value:
            yield f"{key}[{index}] {name}: a queue has only the hard limit"
    elif (key, index, name) == ("NODECFG", "GLOBAL", "GRES"):
        for resource, _, amount in (each.partition(":") for each in value.split(",")):
            yield _set(f"resources_available.{resource}", amount or "1")
    else:
        yield f"{key}[{quoted(index)[1:-1]}] {quoted(name)[1:-1]} has no effect"


def _set(attribute: str, value: str, operator: str = "=") -> Statement:
    return Statement("set", "server", (), [Assignment(attribute, operator, value)])
