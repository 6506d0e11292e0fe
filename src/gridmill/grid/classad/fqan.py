"""FQANs, such as `/vo/group/Role=r/Capability=c`, and the patterns that sites write for them."""

from fnmatch import fnmatchcase

from gridmill.grid.classad.values import Value, failure, fold


def fits(fqan: str, pattern: str) -> bool:
    """Say whether group and role both fit. `*` is a wildcard, and no subgroup is implied."""
    return all(
        # Of a shell's wildcards, only the star is one here.
        fnmatchcase(part, wanted.replace("[", "[[]").replace("?", "[?]"))
        for part, wanted in zip(_group_and_role(fqan), _group_and_role(pattern), strict=True)
    )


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
