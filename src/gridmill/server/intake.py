"""From a dialect's draft to the core's submission: the bulky half goes to the store."""

from collections.abc import Callable
from functools import lru_cache

from msgspec import msgpack
from msgspec.structs import replace

from gridmill.link.accounts import Account
from gridmill.model import limits
from gridmill.model.details import Environment, unpack_environment
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Owner, Spec
from gridmill.model.site import Site
from gridmill.model.text import quoted, to_text
from gridmill.server.core.admission import Submission
from gridmill.server.draft import Draft


def submission_of(attach: Callable[[bytes], bytes], draft: Draft, owner: Owner) -> Submission:
    """`attach` takes what is to be stored, and returns its digest."""
    details = draft.details
    if draft.script is not None:
        limits.enforce(len(draft.script), limits.SCRIPT_BYTES, "bytes of script")
        details = replace(details, script=attach(draft.script))
    if draft.environment or not details.environment:
        details = replace(details, environment=attach(_packed(draft.environment)))
    return Submission(
        owner,
        replace(_shared(replace(draft.spec, name="")), name=draft.spec.name),
        attach(msgpack.encode(details)),
        draft.holds,
        draft.indices,
        draft.running_limit,
        draft.depends,
        draft.precedes,
        draft.paired_arrays,
    )


def owner_for(site: Site, account: Account, group: str) -> Owner:
    """Return who a job is to run as, with those of its other groups that could matter."""
    owner = account.owner
    if group and group != owner.group:
        if group not in account.groups:
            raise RefusedError(
                Fault.BAD_USER,
                f"{owner.name} is not in the group {quoted(group)}, only in "
                f"{', '.join(account.groups)}",
            )
        owner = replace(owner, gid=account.groups[group], group=group)
    others = other_groups(site, account, owner.group)
    return replace(owner, other_groups=others) if others else owner


def other_groups(site: Site, account: Account, own_group: str) -> tuple[str, ...]:
    if account.groups.keys() <= {own_group}:
        return ()
    named = {entry.lstrip("+-") for queue in site.queues.values() for entry in queue.acl_groups}
    named.update(each[1:] for each in site.members(site.settings.access_lists) if "@" in each)
    return tuple(sorted(named.intersection(account.groups) - {own_group}))


@lru_cache(maxsize=256)
def _shared(spec: Spec) -> Spec:
    """Jobs that differ only in their names need all the rest only once in memory."""
    return spec


def _packed(environment: Environment) -> bytes:
    """Return the variables as they are stored, if a process can be started with them."""
    packed = msgpack.encode(environment)
    limits.enforce(len(packed), limits.ENVIRONMENT_BYTES, "bytes of environment")
    _check_variables(packed)
    return packed


@lru_cache(maxsize=8)
def _check_variables(packed: bytes) -> None:
    """Jobs that come together mostly have the same ones."""
    for name, value in unpack_environment(packed).items():
        if not name or b"=" in name or b"\0" in name or b"\0" in value:
            raise RefusedError(Fault.BAD_VALUE, f"no process can hold {quoted(to_text(name))}")
        if len(name) + len(value) > limits.VARIABLE_BYTES:
            limits.enforce(len(name) + len(value), limits.VARIABLE_BYTES, "bytes in one variable")
