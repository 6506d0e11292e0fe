"""`qconf`.

For an option that opens an editor, the server only prints the text. `cli/editor.py` does the
rest on the user's side, and comes back with the option that reads a file.
"""

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from gridmill.dialects.gridengine.command import Command, WordSyntax
from gridmill.dialects.gridengine.config import attributes, complexes, records, users
from gridmill.dialects.gridengine.config.configurations import CONFIGURATIONS
from gridmill.dialects.gridengine.config.environments import ENVIRONMENTS
from gridmill.dialects.gridengine.config.hosts import GLOBAL, HOST_GROUPS, HOSTS
from gridmill.dialects.gridengine.config.kind import Findings, Kind, joined
from gridmill.dialects.gridengine.config.queues import QUEUES
from gridmill.dialects.gridengine.config.records import HEADING, Entry
from gridmill.dialects.gridengine.config.users import ACCESS_LISTS
from gridmill.dialects.syntax import Arguments, Option
from gridmill.dialects.torque.config import advice
from gridmill.model import limits
from gridmill.model.configuration import items_of
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.site import Site
from gridmill.model.text import printable, quoted, to_text
from gridmill.server import access
from gridmill.server.access import Verb
from gridmill.server.core.cluster import Cluster
from gridmill.server.invocation import Invocation
from gridmill.server.operations import site as operations

_OBJECTS = {
    "queue": QUEUES,
    "exechost": HOSTS,
    "pe": ENVIRONMENTS,
    "hostgroup": HOST_GROUPS,
    "userset": ACCESS_LISTS,
}


class _Report(NamedTuple):
    """What to print once a change is on disk. It is stored with it, for a request's retry."""

    stdout: list[str]
    stderr: list[str]


class _Step:
    """One option of a command, with its value and the operands."""

    def __init__(self, invocation: Invocation, value: str, operands: list[str]) -> None:
        self.invocation = invocation
        self.session = invocation.session
        self.value = value
        self.operands = operands
        self.names = items_of(value)

    def done(self, verb: str, name: str, title: str) -> str:
        caller, server = self.session.caller, self.session.server_name
        preposition = {"added": "to", "modified": "in", "removed": "from"}[verb]
        return f'{caller.name}@{caller.host or server} {verb} "{name}" {preposition} {title} list'

    def print_names(self, names: Iterable[str], what: str) -> None:
        if not (text := "".join(f"{name}\n" for name in sorted(set(names)))):
            raise RefusedError(Fault.BAD_VALUE, f"no {what} defined")
        self.invocation.write(text)

    async def read(self, path: str) -> list[Entry]:
        content = await self.invocation.read_file(path)
        limits.enforce(len(content), limits.SCRIPT_BYTES, f"bytes in {path}")
        entries = [each for each in records.entries(to_text(content)) if each.key != HEADING]
        if not entries:
            raise RefusedError(Fault.BAD_VALUE, f"{path} has no entries")
        return entries

    async def change(self, edit: Callable[[Site, _Report], Site]) -> None:
        """Make the whole of a change or none of it."""

        def act(cluster: Cluster) -> tuple[Site, _Report]:
            report = _Report([], [])
            site = edit(cluster.site, report)
            warnings = advice.new_warnings(cluster.site, site)
            report.stderr.extend(f"qconf: warning: {warning}" for warning in warnings)
            return site, report

        self.session.require(Verb.MANAGE)
        stdout, stderr = await operations.configure(self.session, act, _Report)
        self.invocation.write("".join(f"{printable(line)}\n" for line in stdout))
        self.invocation.write_error("".join(f"{printable(line)}\n" for line in stderr))


def _settle(findings: Findings, path: str, report: _Report) -> None:
    for line, error in findings.errors:
        raise RefusedError(error.fault, f"{os.path.basename(path)}:{line}: {error}")
    report.stderr.extend(f"qconf: {note}" for _, note in findings.notes)


async def _list(kind: Kind, what: str, step: _Step) -> None:
    step.print_names(kind.names(step.session.site), what)


async def _show(kind: Kind, step: _Step) -> None:
    site = step.session.site
    for name in step.names or [GLOBAL]:
        step.invocation.write(kind.text(site, kind.existing(site, name)))


async def _show_queues(step: _Step) -> None:
    site = step.session.site
    if not step.names:
        step.invocation.write(QUEUES.text(QUEUES.created(site, "template"), "template"))
    for pattern in step.names:
        limits.enforce(len(pattern), limits.TEXT_CHARACTERS, "characters in a pattern")
        matches = [name for name in sorted(site.queues) if fnmatchcase(name, pattern)]
        for name in matches or [QUEUES.existing(site, pattern)]:
            step.invocation.write(QUEUES.text(site, name))


async def _show_members(step: _Step) -> None:
    site = step.session.site
    name = HOST_GROUPS.existing(site, step.value)
    step.invocation.write(" ".join(site.host_group(name[1:])) + "\n")


async def _show_complexes(step: _Step) -> None:
    step.invocation.write(complexes.text(step.session.site))


async def _show_servers(step: _Step) -> None:
    site = step.session.site
    step.print_names([site.name, *filter(site.is_server_host, site.trust.hosts)], "server")


async def _show_listed(attribute: str, what: str, step: _Step) -> None:
    site = step.session.site
    names = users.listed(site, attribute)
    if attribute == "submit_hosts":
        names += access.submit_hosts(site)
    elif attribute == "managers":
        accounts = step.session.services.accounts
        found = [await accounts.of(uid) for uid in step.session.services.access.installers]
        names += [account.owner.name for account in found if account]
    step.print_names(names, what)


async def _draft(kind: Kind, step: _Step, *, is_new: bool) -> None:
    """Print the text for the editor, unless the result is sure to be refused."""
    step.session.require(Verb.MANAGE)
    site, name = step.session.site, step.value or GLOBAL
    is_absent = kind.find(site, name) is None
    if is_new or (is_absent and kind in (CONFIGURATIONS, ACCESS_LISTS)):
        site = _created(kind, site, name)
    else:
        name = kind.existing(site, name)
    step.invocation.write(kind.text(site, name))


async def _draft_complexes(step: _Step) -> None:
    step.session.require(Verb.MANAGE)
    await _show_complexes(step)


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


async def _load(kind: Kind, step: _Step, *, is_new: bool) -> None:
    step.session.require(Verb.MANAGE)
    files = {path: await step.read(path) for path in (step.value, *step.operands)}

    def edit(site: Site, report: _Report) -> Site:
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


async def _load_complexes(step: _Step) -> None:
    step.session.require(Verb.MANAGE)
    entries = await step.read(step.value)

    def edit(site: Site, report: _Report) -> Site:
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


async def _delete(kind: Kind, step: _Step) -> None:
    def edit(site: Site, report: _Report) -> Site:
        for name in step.names:
            site = kind.deleted(site, kind.existing(site, name))
            report.stderr.append(step.done("removed", name, kind.title))
        return site

    await step.change(edit)


async def _edit_attribute(verb: str, step: _Step) -> None:
    word, key, value = [*step.value.split(maxsplit=2), "", "", ""][:3]
    kind, targets = _OBJECTS.get(word), items_of(" ".join(step.operands))
    if kind is None:
        raise RefusedError(Fault.USAGE, f"{quoted(word)} is not one of {', '.join(_OBJECTS)}")
    if not (value and targets):
        raise RefusedError(Fault.USAGE, f"-{verb}attr needs a key, a value, and a {word}'s name")
    kind.check_key(key)

    def edit(site: Site, report: _Report) -> Site:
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


async def _edit_members(step: _Step, *, adds: bool) -> None:
    members, _, lists = step.value.rpartition(" ")

    def edit(site: Site, report: _Report) -> Site:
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


async def _edit_listed(attribute: str, title: str, step: _Step, *, adds: bool) -> None:
    def edit(site: Site, report: _Report) -> Site:
        for name in step.names:
            if adds:
                site = users.with_listed(site, attribute, [name])
            elif name in users.listed(site, attribute):
                site = users.without_listed(site, attribute, name)
            else:
                raise RefusedError(Fault.BAD_VALUE, f"{quoted(name)} is not among the {attribute}")
            report.stderr.append(step.done("added" if adds else "removed", name, title))
        return site

    await step.change(edit)


async def _show_none(what: str, step: _Step) -> None:
    step.print_names([], what)


_Action = tuple[Option, Callable[[_Step], Awaitable[None]]]


def _actions_for(kind: Kind, suffix: str, noun: str, plural: str, in_lists: str) -> list[_Action]:
    shows = {QUEUES: "[NAMES]", CONFIGURATIONS: "[NAMES]"}.get(kind, "NAMES")
    edits = "[NAME]" if kind is CONFIGURATIONS else "NAME"
    deletes = "dul" if kind is ACCESS_LISTS else f"d{suffix}"
    actions: list[_Action] = [
        (Option(f"s{suffix}l", "", f"list the {plural}"), partial(_list, kind, in_lists)),
        (
            Option(f"s{suffix}", shows, f"show {plural}"),
            _show_queues if kind is QUEUES else partial(_show, kind),
        ),
        (Option(f"A{suffix}", "FILE", f"add {noun}"), partial(_load, kind, is_new=True)),
        (Option(f"M{suffix}", "FILE", f"change {noun}"), partial(_load, kind, is_new=False)),
        (Option(f"m{suffix}", edits, "change one in $EDITOR"), partial(_draft, kind, is_new=False)),
        (Option(deletes, "NAMES", f"delete {plural}"), partial(_delete, kind)),
    ]
    if kind is not ACCESS_LISTS:
        adding = Option(f"a{suffix}", "NAME", "add one in $EDITOR")
        actions.append((adding, partial(_draft, kind, is_new=True)))
    return actions


def _actions() -> Iterator[_Action]:
    yield from _actions_for(QUEUES, "q", "a queue", "queues", "cqueue list")
    yield from _actions_for(HOSTS, "e", "a host", "hosts", "execution host")
    yield from _actions_for(HOST_GROUPS, "hgrp", "a host group", "host groups", "host group list")
    yield Option("shgrp_resolved", "NAME", "show a host group's hosts"), _show_members
    yield from _actions_for(
        ENVIRONMENTS, "p", "a parallel environment", "parallel environments", ENVIRONMENTS.title
    )
    yield from _actions_for(
        CONFIGURATIONS,
        "conf",
        "the configuration that the file is named for",
        "configurations",
        "config",
    )
    yield from _actions_for(ACCESS_LISTS, "u", "an access list", "access lists", "userset list")
    yield Option("au", "USERS LISTS", "add users to lists"), partial(_edit_members, adds=True)
    yield Option("du", "USERS LISTS", "take users off lists"), partial(_edit_members, adds=False)
    yield Option("sc", "", "show the complexes"), _show_complexes
    yield Option("Mc", "FILE", "add or change complexes"), _load_complexes
    yield Option("mc", "", "change them in $EDITOR"), _draft_complexes
    for attribute in ("managers", "operators", "submit_hosts"):
        letter, title = attribute[0], attribute.replace("_", " ").removesuffix("s")
        edit = partial(_edit_listed, attribute, title)
        yield (
            Option(f"s{letter}", "", f"list the {title}s"),
            partial(_show_listed, attribute, title),
        )
        yield Option(f"a{letter}", "NAMES", f"add {title}s"), partial(edit, adds=True)
        yield Option(f"d{letter}", "NAMES", f"remove {title}s"), partial(edit, adds=False)
    yield Option("sh", "", "list the servers' hosts"), _show_servers
    yield Option("sss", "", "the same"), _show_servers
    for verb, effect in zip("amdr", ("add to", "change", "delete from", "replace"), strict=True):
        text = f"{effect} a value of the objects whose names follow"
        yield Option(f"{verb}attr", "KIND KEY VALUE", text), partial(_edit_attribute, verb)
    for letter, what in (
        ("sprjl", "project list"),
        ("srqsl", "resource quota set list"),
        ("scall", "calendar"),
        ("sckptl", "ckpt interface definition"),
    ):
        yield Option(letter, "", f"say that no {what} is defined"), partial(_show_none, what)


_ACTIONS = {option.letter: action for option, action in _actions()}
_SYNTAX = WordSyntax(
    "qconf",
    "",
    "Show and change the site's configuration. NAMES have commas between them. A KIND is one of "
    f"{', '.join(_OBJECTS)}.",
    [option for option, _ in _actions()],
)


async def _qconf(invocation: Invocation, arguments: Arguments) -> int:
    options, operands = arguments
    if not options:
        raise RefusedError(Fault.USAGE, "no option is given")
    for letter, _ in options:
        if len(options) > 1 and "$EDITOR" in _SYNTAX.options[letter].help:
            raise RefusedError(Fault.USAGE, f"-{letter} opens an editor, and must stand alone")
        if operands and (len(options) > 1 or not letter.endswith(("attr", "Aconf", "Mconf"))):
            raise RefusedError(Fault.USAGE, f"-{letter} does not take {quoted(operands[0])}")
    for letter, value in options:
        await _ACTIONS[letter](_Step(invocation, value, operands))
        await invocation.flush_if_long()
    return 0


def _complain(invocation: Invocation, error: RefusedError) -> int:
    prefix = {Fault.USAGE: "error: ", Fault.UNAUTHORIZED: "denied: "}.get(error.fault, "")
    invocation.write_error(f"{prefix}{error.detail}\n")
    return 1


QCONF = Command(_SYNTAX, _qconf, complain=_complain)
