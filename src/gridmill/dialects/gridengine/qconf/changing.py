"""The options of `qconf` that change the site.

For an option that opens an editor, the server only prints the text. `cli/classic/editor.py` does
the rest on the user's side, and comes back with the option that reads a file.
"""

import os

from gridmill.dialects.gridengine.config import attributes, complexes, users
from gridmill.dialects.gridengine.config.configurations import CONFIGURATIONS
from gridmill.dialects.gridengine.config.environments import ENVIRONMENTS
from gridmill.dialects.gridengine.config.hosts import GLOBAL, HOST_GROUPS, HOSTS
from gridmill.dialects.gridengine.config.kind import Findings, Kind, joined
from gridmill.dialects.gridengine.config.queues import QUEUES
from gridmill.dialects.gridengine.config.records import Entry
from gridmill.dialects.gridengine.config.users import ACCESS_LISTS
from gridmill.dialects.gridengine.qconf import showing
from gridmill.dialects.gridengine.qconf.step import Report, Step
from gridmill.model.configuration import items_of
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.site import Site
from gridmill.model.text import quoted
from gridmill.server.access import Verb

OBJECTS = {
    "queue": QUEUES,
    "exechost": HOSTS,
    "pe": ENVIRONMENTS,
    "hostgroup": HOST_GROUPS,
    "userset": ACCESS_LISTS,
}


async def draft(kind: Kind, step: Step, *, is_new: bool) -> None:
    """Print the text for the editor, unless the result is sure to be refused."""
    step.session.require(Verb.MANAGE)
    site, name = step.session.site, step.value or GLOBAL
    is_absent = kind.find(site, name) is None
    if is_new or (is_absent and kind in (CONFIGURATIONS, ACCESS_LISTS)):
        site = _created(kind, site, name)
    else:
        name = kind.existing(site, name)
    step.invocation.write(kind.text(site, name))


async def draft_complexes(step: Step) -> None:
    step.session.require(Verb.MANAGE)
    await showing.complex_entries(step)


async def load(kind: Kind, step: Step, *, is_new: bool) -> None:
    step.session.require(Verb.MANAGE)
    files = {path: await step.read(path) for path in (step.value, *step.operands)}

    def edit(site: Site, report: Report) -> Site:
        for path, entries in files.items():
            name, findings = _name_in(kind, path, entries), Findings()
            adds = is_new or (kind in (CONFIGURATIONS, ACCESS_LISTS) and not kind.find(site, name))
            if adds:
                site = _created(kind, site, name)
            else:
                name = kind.existing(site, name)
            others = (entry for entry in entries if entry.key != kind.name_key)
            site = kind.loaded(site, name, others, findings)
            _settle(findings, path, report)
            report.stderr.append(step.done("added" if adds else "modified", name, kind.title))
        return site

    await step.change(edit)


async def load_complexes(step: Step) -> None:
    step.session.require(Verb.MANAGE)
    entries = await step.read(step.value)

    def edit(site: Site, report: Report) -> Site:
        findings = Findings()
        after = complexes.loaded(site, entries, findings)
        _settle(findings, step.value, report)
        known, given = site.settings.resources_available, {entry.key for entry in entries}
        for name in sorted(after.settings.resources_available.keys() - known.keys()):
            report.stderr.append(step.done("added", name, "complex entry"))
        for name in sorted(known.keys() - given):
            remedy = f'qmgr -c "unset server resources_available.{name}"'
            report.stderr.append(f"qconf: {name} stays; to remove it, run: {remedy}")
        return after

    await step.change(edit)


async def delete(kind: Kind, step: Step) -> None:
    def edit(site: Site, report: Report) -> Site:
        for name in step.names:
            site = kind.deleted(site, kind.existing(site, name))
            report.stderr.append(step.done("removed", name, kind.title))
        return site

    await step.change(edit)


async def edit_attribute(verb: str, step: Step) -> None:
    word, key, value = [*step.value.split(maxsplit=2), "", "", ""][:3]
    kind, targets = OBJECTS.get(word), items_of(" ".join(step.operands))
    if kind is None:
        raise RefusedError(Fault.USAGE, f"{quoted(word)} is not one of {', '.join(OBJECTS)}")
    if not (value and targets):
        raise RefusedError(Fault.USAGE, f"-{verb}attr needs a key, a value, and a {word}'s name")
    kind.check_key(key)

    def edit(site: Site, report: Report) -> Site:
        for target in targets:
            name, _, host = target.partition("@") if kind is QUEUES else (target, "", "")
            name, findings, skipped = kind.existing(site, name), Findings(), list[str]()
            new = attributes.edited(
                kind,
                "m" if host and verb == "r" else verb,
                key,
                kind.shown(site, name)[key],
                f"[{host}={value}]" if host else value,
                skipped.append,
            )
            site = kind.loaded(site, name, [Entry(0, key, new)], findings)
            for _, error in findings.errors:
                raise error
            _settle(findings, "", report)
            report.stdout.extend(f'{text} of "{name}"' for text in skipped)
            report.stdout.append(step.done("modified", name, kind.title))
        return site

    await step.change(edit)


async def edit_members(step: Step, *, adds: bool) -> None:
    members, _, lists = step.value.rpartition(" ")

    def edit(site: Site, report: Report) -> Site:
        for name in items_of(lists):
            if adds and not ACCESS_LISTS.find(site, name):
                site = ACCESS_LISTS.created(site, name)
            entries = items_of(site.settings.access_lists[ACCESS_LISTS.existing(site, name)])
            present = dict.fromkeys(entries)
            for member in items_of(members):
                if (member in present) == adds:
                    state = "already" if adds else "not"
                    report.stderr.append(f'"{member}" is {state} in access list "{name}"')
                elif adds:
                    present[member] = None
                    report.stderr.append(f'added "{member}" to access list "{name}"')
                else:
                    del present[member]
                    report.stderr.append(f'deleted user "{member}" from access list "{name}"')
            site = ACCESS_LISTS.assigned(
                site, name, "entries", joined(present), report.stderr.append
            )
        return site

    await step.change(edit)


async def edit_listed(attribute: str, title: str, step: Step, *, adds: bool) -> None:
    def edit(site: Site, report: Report) -> Site:
        verb = "added" if adds else "removed"
        report.stderr.extend(step.done(verb, name, title) for name in step.names)
        return (users.with_listed if adds else users.without_listed)(site, attribute, step.names)

    await step.change(edit)


def _created(kind: Kind, site: Site, name: str) -> Site:
    if kind.find(site, name):
        raise RefusedError(Fault.BAD_VALUE, f'{kind.title} "{name}" already exists')
    return kind.created(site, name)


def _name_in(kind: Kind, path: str, entries: list[Entry]) -> str:
    if not kind.name_key:
        return os.path.basename(path)
    names = [entry.value for entry in entries if entry.key == kind.name_key]
    if len(names) != 1:
        raise RefusedError(Fault.BAD_VALUE, f"{path} must have one line with {kind.name_key}")
    return names[0]


def _settle(findings: Findings, path: str, report: Report) -> None:
    for line, error in findings.errors:
        raise RefusedError(error.fault, f"{os.path.basename(path)}:{line}: {error}")
    report.stderr.extend(f"qconf: {note}" for _, note in findings.notes)
