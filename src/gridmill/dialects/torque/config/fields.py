"""Every attribute that `qmgr` acts on: where it is kept, and how its value is read and shown."""

import re
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from gridmill.dialects import choice
from gridmill.model import configuration, limits, parameters
from gridmill.model.chunks import LABEL, parse_nodes
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.resources import BUILT_IN, DERIVED, canonical
from gridmill.model.site import ENGINES
from gridmill.model.text import quoted
from gridmill.model.units import (
    LARGEST_COUNT,
    format_duration,
    parse_boolean,
    parse_duration,
    parse_integer,
)
from gridmill.scheduler.priority import DEFAULT_WEIGHTS
from gridmill.server.operations.site import checked_note

_DECIMAL = r"(?:[0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})"
_JOB_TYPES = (
    "batch",
    "interactive",
    "rerunable",
    "nonrerunable",
    "fault_tolerant",
    "fault_intolerant",
    "job_array",
    "serial",
)
_SHORTEST_SILENCE_SECONDS = 3
_MOST_WINDOWS = 1000
QUEUE_NAME_CHARACTERS = 64
_QUEUE_NAME = f"[A-Za-z][A-Za-z0-9_.-]{{0,{QUEUE_NAME_CHARACTERS - 1}}}"


class Form(Enum):
    ONE = auto()
    LIST = auto()
    MAP = auto()
    """Written `attribute.member`, with its values kept as text."""


class Field(NamedTuple):
    parse: Callable[[str], Any]
    """Reads the value, or one item of a list."""
    form: Form = Form.ONE
    show: Callable[[Any], str] = str
    path: tuple[str, ...] = ()
    """Where the struct keeps it, if not under the attribute's own name."""
    parse_member: Callable[[str, str], tuple[str, str]] | None = None
    """Of a map: reads a member's name and its value together."""


def _matching(pattern: str, what: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        limits.enforce(len(text), limits.PATH_BYTES, "characters in one value")
        if not (re.fullmatch(pattern, text) and text.isprintable()):
            raise RefusedError(Fault.BAD_VALUE, f"{quoted(text)} is not {what}")
        return text

    return parse


def _integer(lowest: int, highest: int) -> Callable[[str], int]:
    return lambda text: parse_integer(text, lowest, highest)


def _queue_type(text: str) -> bool:
    if not (text and ("execution".startswith(text.lower()) or "route".startswith(text.lower()))):
        raise RefusedError(Fault.BAD_VALUE, f"{quoted(text)} is neither Execution nor Route")
    return text[0] in "Rr"


def _interval(text: str) -> int:
    if seconds := parse_duration(text):
        return seconds
    raise RefusedError(Fault.BAD_VALUE, "an interval cannot be 0")


def _decay(text: str) -> float:
    if not re.fullmatch(_DECIMAL, text) or float(text) > 1:
        raise RefusedError(Fault.BAD_VALUE, f"{quoted(text)} is not a number from 0 to 1")
    return float(text)


def _node_state(text: str) -> bool:
    """Only `offline` is an administrator's to set. The other states of an old dump mean not."""
    return "offline" in _matching("[a-zA-Z, -]+", "free or offline")(text).lower()


def _resource(name: str, text: str) -> tuple[str, str]:
    """A name that is not built in is taken for one of the site's own, unless it is a near miss."""
    name = name.lower()
    if name == "neednodes":
        parse_nodes(text)
        return name, text
    is_own = re.fullmatch("[a-z][a-z0-9_]{0,63}", name) and not suggestion(name, BUILT_IN, 0.8)
    if name in DERIVED or ((is_own or name in BUILT_IN) and not text.strip("0:")):
        return name, str(parse_integer(text.replace(":", "")))
    return name, canonical(name, text, [name] if is_own and text.isdecimal() else [])


def _setting_resource(name: str, text: str) -> tuple[str, str]:
    """As a default or a maximum, no time and no slots at all make no sense."""
    name, value = _resource(name, text)
    return name, canonical(name, value) if name in BUILT_IN and name != "neednodes" else value


def _weight(name: str, text: str) -> tuple[str, str]:
    if name.lower() not in DEFAULT_WEIGHTS:
        hint = (
            suggestion(name.lower(), DEFAULT_WEIGHTS) or f"; there are {', '.join(DEFAULT_WEIGHTS)}"
        )
        raise RefusedError(Fault.UNKNOWN_ATTRIBUTE, f"there is no weight {quoted(name)}{hint}")
    return name.lower(), _number(text)


def _map(parse_member: Callable[[str, str], tuple[str, str]], *path: str) -> Field:
    return Field(str, Form.MAP, path=path, parse_member=parse_member)


def _by_name(parse: Callable[[str], str], *path: str) -> Field:
    return _map(lambda name, text: (_member_name(name), parse(text)), *path)


def _published(pattern: str, what: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        from gridmill.dialects.glite.ldif import in_ascii  # It loads Unicode's tables.

        # A BDII looks for this anywhere in a line, and no encoding hides it. Spelling a text in
        # ASCII, as GLUE 1.3 does, may make one.
        if "dn:" in (spelt := in_ascii(text)):
            raise RefusedError(
                Fault.BAD_VALUE, f"{quoted(spelt)} has 'dn:', at which a BDII starts a new entry"
            )
        return _matching(pattern, what)(checked_note(text))

    return parse


def _degrees(most: int) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if abs(float(_number(text))) > most:
            raise RefusedError(Fault.BAD_VALUE, f"{quoted(text)} is not from -{most} to {most}")
        return text

    return parse


def _vo(name: str, text: str) -> tuple[str, str]:
    groups = (_group(each.strip()) for each in re.split("[,+]", text))
    return _grid_name(name).lower(), ",".join(dict.fromkeys(groups))


def _names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(node_label, configuration.items_of(text))))


def _access_list(name: str, text: str) -> tuple[str, str]:
    members = map(_list_member, configuration.items_of(text))
    return _member_name(node_label(name)), ",".join(dict.fromkeys(members)) or "NONE"


def _entry(name: str, text: str) -> tuple[str, str]:
    key, at, host = _member_name(name).partition("@")
    key, text = key.lower(), _entry_value(text)
    if key == "execd_params":
        parameters.check(configuration.parameters_of(text))
    elif key == "shell_start_mode":
        text = configuration.start_mode(text)
    return key + at + (at and node_label(host)), text


queue_name = _matching(
    _QUEUE_NAME,
    f"a queue's name: a letter first, and up to {QUEUE_NAME_CHARACTERS} letters, digits, '.', "
    "'_' and '-'",
)
node_label = _matching(LABEL.pattern, "a name of letters, digits, '.', '_' and '-'")
_member_name = _matching(r"[\w.@$-]*[\w$]", "a name that qmgr can write: no blanks or quotes")
_number = _matching(rf"[+-]?{_DECIMAL}", "a number")
_target = _matching(rf"{_DECIMAL}[+-]?", "a percentage such as 20, 20+ (a floor) or 20- (a cap)")
_soft_and_hard = _matching(
    "[0-9]{1,9}(,[0-9]{1,9})?", "a limit such as 8, or 4,8 for soft and hard"
)
_list_member = _matching(r"@?\w[\w.$+-]*", "a user or a @group")
_entry_value = _matching("""[^"]+|[^']+""", "some text with at most one kind of quote")
_allocation_rule = _matching(
    r"\$pe_slots|\$fill_up|\$round_robin|[1-9][0-9]{0,4}",
    "$pe_slots, $fill_up, $round_robin or a number of slots for each host",
)
_engine = _matching("|".join(ENGINES), " or ".join(ENGINES))
_program = _matching("""/[^"']*""", "an absolute path")
_source = _matching("""(/|ldap://)[^"',+]*""", "the absolute path of an LDIF file, or ldap://HOST")
_address = _matching(r"\w[\w.@+-]*", "a mail address or domain")
_group = _matching("""[^"']+""", "the name of a group")
_grid_name = _published(LABEL.pattern, "a name of letters, digits, '.', '_' and '-'")
_prose = _published(r".*\S.*", "some text")
_ce_prefix = _published(
    r"(?a)\w[\w.-]*:\d{1,5}/[\w.]+-[\w.]+-",
    "of the form HOST:PORT/SERVICE-LRMS-, such as ce.example.org:2119/jobmanager-lcgpbs-",
)
_tag = _published(r"(?a)\w[\w.:/@-]*", "a tag of letters, digits and any of . _ - : / @")
_BOOLEAN = Field(parse_boolean)
_COUNT = Field(parse_integer)
_SECONDS = Field(parse_duration)
_NAMES = Field(_matching(r"""[+-]|[+-]?[^\s"'+-][^"']*""", "a name"), Form.LIST)
_HOST = r"[+-]|[+-]?[\w.*]([\w.*-]|\[\d{1,9}-\d{1,9}\]){0,254}"
_HOSTS = Field(_matching(_HOST, "a host"), Form.LIST)
_LABELS = Field(node_label, Form.LIST)

_GUARDS: Mapping[str, Field] = {"user_lists": _LABELS, "xuser_lists": _LABELS}
_RULES: Mapping[str, Field] = {
    **_GUARDS,
    "acl_user_enable": _BOOLEAN,
    "acl_users": _NAMES,
    "acl_group_sloppy": _BOOLEAN,
    "acl_logic_or": _BOOLEAN,
    "max_running": _COUNT,
    "max_user_run": _COUNT,
    "max_group_run": _COUNT,
    "max_user_queuable": _COUNT,
    "resources_max": _map(_setting_resource),
    "resources_default": _map(_setting_resource),
    "keep_completed": _SECONDS,
    "kill_delay": _SECONDS,
    "software_tags": Field(_tag, Form.LIST),
    "prolog": Field(_program),
    "epilog": Field(_program),
}
SERVER: Mapping[str, Field] = {
    "scheduling": _BOOLEAN,
    "managers": _NAMES,
    "operators": _NAMES,
    "default_queue": Field(lambda text: queue_name(text.partition("@")[0])),
    "dialect": Field(choice.checked),
    "query_other_jobs": _BOOLEAN,
    "acl_host_enable": _BOOLEAN,
    "acl_hosts": _HOSTS,
    "acl_roots": _NAMES,
    "submit_hosts": _HOSTS,
    "allow_node_submit": _BOOLEAN,
    "node_check_rate": Field(_integer(_SHORTEST_SILENCE_SECONDS, LARGEST_COUNT)),
    "node_lost_time": Field(parse_duration, show=format_duration),
    "node_check_script": Field(_program),
    "node_check_interval": Field(_interval, show=format_duration),
    "prologue_folder": Field(_program),
    "prologalarm": Field(_interval),
    "resources_available": _map(_resource),
    **_RULES,
    "max_job_array_size": _COUNT,
    "max_slot_limit": _COUNT,
    "next_job_number": Field(_integer(0, 10**14)),
    "job_history_duration": Field(parse_duration, show=format_duration),
    "login_shell": _BOOLEAN,
    "submit_filter": Field(_program),
    "sendmail_path": Field(_program),
    "mail_from": Field(_address),
    "mail_domain": Field(_address),
    "backfill": _BOOLEAN,
    "priority_weight": _map(_weight),
    "fairshare_interval": Field(_interval, show=format_duration),
    "fairshare_depth": Field(_integer(1, _MOST_WINDOWS)),
    "fairshare_decay": Field(_decay, show=lambda decay: f"{decay:.12f}".rstrip("0").rstrip(".")),
    "fairshare_relative": _BOOLEAN,
    **{
        f"{kind}_{name}": _by_name(parse, f"{kind}s", name)
        for kind in ("user", "group", "account")
        for name, parse in (
            ("priority", _number),
            ("fairshare_target", _target),
            ("max_jobs", _soft_and_hard),
            ("max_slots", _soft_and_hard),
        )
    },
    "access_lists": _map(_access_list),
    "host_groups": _LABELS,
    "configuration": _map(_entry),
    "ce_prefix": Field(_ce_prefix),
    "grid_sources": Field(_source, Form.LIST),
    "vo_groups": _map(_vo),
    **{
        f"site_{name}": Field(parse, path=("details", name))
        for name, parse in (
            ("name", _grid_name),
            ("description", _prose),
            ("location", _prose),
            ("latitude", _degrees(90)),
            ("longitude", _degrees(180)),
            ("web", _published(r"https?://\S+", "a URL such as https://example.org")),
            ("email", _address),
        )
    },
}
QUEUE: Mapping[str, Field] = {
    "queue_type": Field(
        _queue_type, show=lambda routes: "Route" if routes else "Execution", path=("routes",)
    ),
    "Priority": Field(_integer(-(2**31) + 1, 2**31 - 2), path=("priority",)),
    "max_queuable": _COUNT,
    "max_slots": _COUNT,
    "fairshare_target": Field(_target),
    "acl_host_enable": _BOOLEAN,
    "acl_hosts": Field(_matching(rf"{_HOST}|[+-]?@{LABEL.pattern}", "a host"), Form.LIST),
    "acl_group_enable": _BOOLEAN,
    "acl_groups": _NAMES,
    "from_route_only": _BOOLEAN,
    "disallowed_types": Field(
        _matching("|".join(_JOB_TYPES), f"one of {', '.join(_JOB_TYPES)}"), Form.LIST
    ),
    "resources_min": _map(_resource),
    **_RULES,
    "route_destinations": Field(_matching(rf"{_QUEUE_NAME}(@[\w.-]+)?", "a queue"), Form.LIST),
    "route_held_jobs": _BOOLEAN,
    "route_waiting_jobs": _BOOLEAN,
    "environments": Field(_names, show=lambda names: ",".join(names) or "NONE"),
    "shell": Field(_program),
    "shell_start_mode": Field(configuration.start_mode),
    "notify": _SECONDS,
    "engine": Field(lambda text: _engine(text.lower())),
    "engine_queue": Field(_matching(LABEL.pattern, "the name of a partition")),
    "enabled": _BOOLEAN,
    "started": _BOOLEAN,
}
NODE: Mapping[str, Field] = {
    "state": Field(
        _node_state, show=lambda offline: "offline" if offline else "free", path=("offline",)
    ),
    "np": Field(_integer(0, limits.NODE_SLOTS), path=("slots",)),
    "properties": _LABELS,
    "gpus": Field(_integer(0, limits.NODE_GPUS)),
    "note": Field(checked_note),
}
ENVIRONMENT: Mapping[str, Field] = {
    "slots": _COUNT,
    "allocation_rule": Field(_allocation_rule),
    "job_is_first_task": _BOOLEAN,
    "control_slaves": _BOOLEAN,
    **_GUARDS,
}
FIELDS = {"server": SERVER, "queue": QUEUE, "node": NODE, "environment": ENVIRONMENT}
