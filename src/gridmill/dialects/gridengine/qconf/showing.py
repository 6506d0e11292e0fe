"""The options of `qconf` that only print."""

from gridmill.dialects.gridengine.config import complexes, quotas, scheduler, users
from gridmill.dialects.gridengine.config.hosts import GLOBAL, HOST_GROUPS
from gridmill.dialects.gridengine.config.kind import Kind
from gridmill.dialects.gridengine.config.queues import QUEUES
from gridmill.dialects.gridengine.expressions import wildcard
from gridmill.dialects.gridengine.qconf.step import Step
from gridmill.model.errors import Fault, RefusedError
from gridmill.server import access


async def all_names(kind: Kind, what: str, step: Step) -> None:
    step.print_names(kind.names(step.session.site), what)


async def objects(kind: Kind, step: Step) -> None:
    site = step.session.site
    for name in step.names or [GLOBAL]:
        step.invocation.write(kind.text(site, kind.existing(site, name)))
        await step.invocation.flush_if_long()


async def queues(step: Step) -> None:
    site = step.session.site
    if not step.names:
        step.invocation.write(QUEUES.text(QUEUES.created(site, "template"), "template"))
    for pattern in step.names:
        matches = sorted(filter(wildcard(pattern), site.queues))
        for name in matches or [QUEUES.existing(site, pattern)]:
            step.invocation.write(QUEUES.text(site, name))
            await step.invocation.flush_if_long()


async def members(step: Step) -> None:
    site = step.session.site
    name = HOST_GROUPS.existing(site, step.value)
    step.invocation.write(" ".join(site.host_group(name[1:])) + "\n")


async def complex_entries(step: Step) -> None:
    step.invocation.write(complexes.text(step.session.site))


async def quota_names(step: Step) -> None:
    step.print_names(quotas.sets_of(step.session.site), "resource quota set list")


async def quota_sets(step: Step) -> None:
    sets = quotas.sets_of(step.session.site)
    if not (text := "".join(sets.get(name, "") for name in dict.fromkeys(step.names or sets))):
        raise RefusedError(Fault.BAD_VALUE, "No resource quota set found")
    step.invocation.write(text)


async def scheduling(step: Step) -> None:
    step.invocation.write(scheduler.text(step.session.site))


async def servers(step: Step) -> None:
    site = step.session.site
    step.print_names([site.name, *filter(site.is_server_host, site.trust.hosts)], "server")


async def listed(attribute: str, what: str, step: Step) -> None:
    site = step.session.site
    names = users.listed(site, attribute)
    if attribute == "submit_hosts":
        names += access.submit_hosts(site)
    elif attribute == "managers":
        accounts = step.session.services.accounts
        found = [await accounts.of(uid) for uid in step.session.services.access.installers]
        names += [account.owner.name for account in found if account]
    step.print_names(names, what)


async def nothing(what: str, step: Step) -> None:
    step.print_names([], what)
