"""The attributes of the server and of queues, by their names in `qmgr`."""

from collections import Counter
from collections.abc import Callable, Mapping

from msgspec.structs import asdict, replace

from gridmill.dialects.torque.attributes import Attribute, count_attributes
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.job import State
from gridmill.model.site import Queue, Settings, Site
from gridmill.model.text import quoted
from gridmill.model.units import parse_boolean, parse_integer

_PARSERS: Mapping[str, Callable[[str], object]] = {
    "default_queue": str,
    "keep_completed": parse_integer,
    "kill_delay": parse_integer,
    "login_shell": parse_boolean,
    "query_other_jobs": parse_boolean,
    "scheduling": parse_boolean,
}


def setting_attributes(settings: Settings) -> list[Attribute]:
    return [(name, str(value)) for name, value in asdict(settings).items() if value != ""]


def queue_attributes(queue: Queue, count: Counter[State]) -> list[Attribute]:
    switches = [("enabled", str(queue.enabled)), ("started", str(queue.started))]
    return [("queue_type", "Execution"), *count_attributes(count), *switches]


def with_setting(site: Site, name: str, text: str | None) -> Site:
    """Return the site with one server attribute set or, with no text, back at its default."""
    name = name.lower()
    if name not in _PARSERS:
        hint = suggestion(name, _PARSERS) or f"; it has {', '.join(_PARSERS)}"
        raise RefusedError(Fault.UNKNOWN_ATTRIBUTE, f"the server has no {quoted(name)}{hint}")
    if name == "default_queue" and text is not None and text not in site.queues:
        raise RefusedError(Fault.UNKNOWN_QUEUE, f"no queue is called {quoted(text)}")
    value = getattr(Settings(), name) if text is None else _PARSERS[name](text)
    return replace(site, settings=replace(site.settings, **{name: value}))
