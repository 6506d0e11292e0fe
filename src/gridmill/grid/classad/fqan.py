"""FQANs, such as `/vo/group/Role=r/Capability=c`, and the patterns that sites write for them."""

from gridmill.grid.classad.values import Value, failure, fold


def fits(fqan: str, pattern: str) -> bool:
    """Say whether group and role both fit. `*` is a wildcard, and no subgroup is implied."""
    return all(map(_matches, _group_and_role(fqan), _group_and_role(pattern)))


def _matches(text: str, pattern: str) -> bool:
    """Compiling a regular expression would take seconds for a long pattern."""
    first, *inner = pattern.split("*")
    if not inner:
        return text == pattern
    last, at = inner.pop(), len(first)
    for piece in inner:
        if (found := text.find(piece, at)) < 0:
            return False
        at = found + len(piece)
    return text.startswith(first) and text.endswith(last, at)


def _group_and_role(fqan: str) -> tuple[str, str]:
    group, _, role = fold(fqan).partition("/capability=")[0].partition("/role=")
    return group.rstrip("/"), role or "null"


def fqan_member(tagged: Value, rules: Value) -> Value:
    """Say whether `TAG:fqan` fits a rule with the same tag, such as VOMS or DENY."""
    if not (isinstance(tagged, str) and isinstance(rules, tuple)):
        return failure(tagged, rules)
    tag, _, fqan = fold(tagged).partition(":")
    parsed = (fold(rule).partition(":") for rule in rules if isinstance(rule, str))
    return any(kind == tag and fits(fqan, pattern) for kind, _, pattern in parsed)
