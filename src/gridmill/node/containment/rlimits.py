"""The limits that the kernel keeps for each process."""

import resource

from gridmill.model.budget import Budget, Rlimit

_UNLIMITED = 2**63


def apply_rlimits(budget: Budget) -> None:
    """Set this process's. Only the site's can raise one, and only if root started the node."""
    for limit in budget.site_rlimits:
        try:
            _set(limit, may_raise=True)
        except ValueError:
            _set(limit, may_raise=False)
    for limit in budget.rlimits:
        _set(limit, may_raise=False)


def _set(limit: Rlimit, *, may_raise: bool) -> None:
    which = getattr(resource, f"RLIMIT_{limit.resource}")
    had_soft, had_hard = map(_comparable, resource.getrlimit(which))
    hard = had_hard if limit.hard is None else _comparable(limit.hard)
    hard = hard if may_raise else min(hard, had_hard)
    soft = min(had_soft if limit.soft is None else _comparable(limit.soft), hard)
    resource.setrlimit(which, (_native(soft), _native(hard)))


def _comparable(amount: int) -> int:
    return _UNLIMITED if amount < 0 else amount


def _native(amount: int) -> int:
    return resource.RLIM_INFINITY if amount >= _UNLIMITED else amount
