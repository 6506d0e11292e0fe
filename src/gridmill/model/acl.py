"""Access lists as Torque has them: `[+|-]pattern` entries, of which the first match decides."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

_RANGE = re.compile(r"(.*?)\[([0-9]+)-([0-9]+)\](.*)")


def allows(entries: Iterable[str], matches: Callable[[str], bool]) -> bool:
    """With no match the answer is no, unless the list has a lone `+`."""
    default = False
    for entry in entries:
        if entry in ("+", "-"):
            default = entry == "+"
        elif matches(entry.lstrip("+-")):
            return not entry.startswith("-")
    return default


def allows_user(entries: Iterable[str], user: str, host_names: Sequence[str]) -> bool:
    def matches(pattern: str) -> bool:
        name, at, where = pattern.partition("@")
        return name in ("*", user) and (not at or _covers(where, host_names))

    return allows(entries, matches)


def allows_host(entries: Iterable[str], host_names: Sequence[str]) -> bool:
    return allows(entries, lambda pattern: _covers(pattern, host_names))


@lru_cache(maxsize=256)
def host_filter(entries: tuple[str, ...]) -> Callable[[str], bool]:
    """Return the test for a list of hosts. It takes no longer for a list of thousands of names."""
    by_name: defaultdict[str, list[int]] = defaultdict(list)
    for position, entry in enumerate(entries):
        name = entry.lstrip("+-").partition(".")[0].lower()
        by_name["" if "*" in entry or "[" in entry else name].append(position)

    @lru_cache(maxsize=16_384)
    def admits(host: str) -> bool:
        relevant = sorted([*by_name.get(host.partition(".")[0].lower(), ()), *by_name.get("", ())])
        return allows((entries[at] for at in relevant), lambda each: matches_host(each, host))

    return admits


def _covers(pattern: str, host_names: Sequence[str]) -> bool:
    """`localhost` means a server's host, but is not a name for a wildcard to match."""
    return any(
        pattern == name if name == "localhost" else matches_host(pattern, name)
        for name in host_names
    )


def matches_host(pattern: str, host: str) -> bool:
    """Match without case, with `*` and `[1-22]`. Domains count only if both sides have one."""
    pattern, host = pattern.lower(), host.lower()
    if "." not in pattern or ("." not in host and not pattern.startswith("*.")):
        pattern, host = pattern.partition(".")[0], host.partition(".")[0]
    return _matches(pattern, host)


def _matches(pattern: str, host: str) -> bool:
    found = _RANGE.fullmatch(pattern) if "[" in pattern else None
    if not found:
        return fnmatchcase(host, pattern) if "*" in pattern else host == pattern
    before, low, high, after = found.groups()
    return any(
        int(low) <= int(digits[0]) <= int(high)
        and fnmatchcase(host[: digits.start()], before)
        and _matches(after, host[digits.end() :])
        for digits in re.finditer("[0-9]+", host)
    )
