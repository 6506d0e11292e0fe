"""What `-aattr`, `-mattr`, `-dattr` and `-rattr` make of a value."""

from gridmill.dialects.gridengine.config.kind import Kind, Note, joined
from gridmill.dialects.gridengine.config.records import ByHost, by_host
from gridmill.model.configuration import items_of
from gridmill.model.errors import Fault, RefusedError


def edited(kind: Kind, verb: str, key: str, old: str, given: str, say: Note) -> str:
    """`verb` is the option's first letter. `say` is told of items that were left as they were."""
    if verb == "r":
        return given
    (default, overrides), change = by_host(old), by_host(given)
    if change.default and key in kind.lists:
        default = joined(_edited_list(verb, key, default, change.default, say), kind.lists[key])
    elif change.default and verb == "m":
        default = change.default
    elif change.default:
        raise RefusedError(Fault.BAD_VALUE, f"{key} is not a list; change it with -mattr")
    if verb == "d":
        overrides = {at: own for at, own in overrides.items() if at not in change.overrides}
    else:
        overrides |= change.overrides
    return str(ByHost(default, overrides))


def _edited_list(verb: str, key: str, old: str, given: str, say: Note) -> list[str]:
    """An item such as `matlab=4` is known by its name."""
    items = {item.partition("=")[0]: item for item in items_of(old)}
    for item in items_of(given):
        name = item.partition("=")[0]
        if verb == "a" and name in items:
            say(f'No modification because "{name}" already exists in "{key}"')
        elif verb != "d":
            items[name] = item
        elif items.pop(name, None) is None:
            say(f'"{name}" does not exist in "{key}"')
    return list(items.values())
