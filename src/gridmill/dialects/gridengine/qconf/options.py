"""`qconf`'s options, and what each of them does."""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from gridmill.dialects.gridengine.command import Command, WordSyntax
from gridmill.dialects.gridengine.config.configurations import CONFIGURATIONS
from gridmill.dialects.gridengine.config.environments import ENVIRONMENTS
from gridmill.dialects.gridengine.config.hosts import HOST_GROUPS, HOSTS
from gridmill.dialects.gridengine.config.kind import Kind
from gridmill.dialects.gridengine.config.queues import QUEUES
from gridmill.dialects.gridengine.config.users import ACCESS_LISTS
from gridmill.dialects.gridengine.qconf import changing, showing
from gridmill.dialects.gridengine.qconf.step import Step
from gridmill.dialects.syntax import Arguments, Option
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import quoted
from gridmill.server.invocation import Invocation

_Action = tuple[Option, Callable[[Step], Awaitable[None]]]


def _actions_for(kind: Kind, suffix: str, noun: str, plural: str, in_lists: str) -> list[_Action]:
    shows = {QUEUES: "[NAMES]", CONFIGURATIONS: "[NAMES]"}.get(kind, "NAMES")
    edits = "[NAME]" if kind is CONFIGURATIONS else "NAME"
    deletes = "dul" if kind is ACCESS_LISTS else f"d{suffix}"
    actions: list[_Action] = [
        (
            Option(f"s{suffix}l", "", f"list the {plural}"),
            partial(showing.all_names, kind, in_lists),
        ),
        (
            Option(f"s{suffix}", shows, f"show {plural}"),
            showing.queues if kind is QUEUES else partial(showing.objects, kind),
        ),
        (Option(f"A{suffix}", "FILE", f"add {noun}"), partial(changing.load, kind, is_new=True)),
        (
            Option(f"M{suffix}", "FILE", f"change {noun}"),
            partial(changing.load, kind, is_new=False),
        ),
        (
            Option(f"m{suffix}", edits, "change one in $EDITOR"),
            partial(changing.draft, kind, is_new=False),
        ),
        (Option(deletes, "NAMES", f"delete {plural}"), partial(changing.delete, kind)),
    ]
    if kind is not ACCESS_LISTS:
        adding = Option(f"a{suffix}", "NAME", "add one in $EDITOR")
        actions.append((adding, partial(changing.draft, kind, is_new=True)))
    return actions


def _actions() -> Iterator[_Action]:
    yield from _actions_for(QUEUES, "q", "a queue", "queues", "cqueue list")
    yield from _actions_for(HOSTS, "e", "a host", "hosts", "execution host")
    yield from _actions_for(HOST_GROUPS, "hgrp", "a host group", "host groups", "host group list")
    yield Option("shgrp_resolved", "NAME", "show a host group's hosts"), showing.members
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
    yield (
        Option("au", "USERS LISTS", "add users to lists"),
        partial(changing.edit_members, adds=True),
    )
    yield (
        Option("du", "USERS LISTS", "take users off lists"),
        partial(changing.edit_members, adds=False),
    )
    yield Option("sc", "", "show the complexes"), showing.complex_entries
    yield Option("Mc", "FILE", "add or change complexes"), changing.load_complexes
    yield Option("mc", "", "change them in $EDITOR"), changing.draft_complexes
    for attribute in ("managers", "operators", "submit_hosts"):
        letter, title = attribute[0], attribute.replace("_", " ").removesuffix("s")
        edit = partial(changing.edit_listed, attribute, title)
        yield (
            Option(f"s{letter}", "", f"list the {title}s"),
            partial(showing.listed, attribute, title),
        )
        yield Option(f"a{letter}", "NAMES", f"add {title}s"), partial(edit, adds=True)
        yield Option(f"d{letter}", "NAMES", f"remove {title}s"), partial(edit, adds=False)
    yield Option("sh", "", "list the servers' hosts"), showing.servers
    yield Option("sss", "", "the same"), showing.servers
    for verb, effect in zip("amdr", ("add to", "change", "delete from", "replace"), strict=True):
        text = f"{effect} a value of the objects whose names follow"
        yield Option(f"{verb}attr", "KIND KEY VALUE", text), partial(changing.edit_attribute, verb)
    yield Option("srqsl", "", "list the resource quota sets"), showing.quota_names
    yield Option("srqs", "[NAMES]", "show them: users' and queues' slots"), showing.quota_sets
    yield Option("ssconf", "", "show the scheduler's configuration"), showing.scheduling
    for letter, what in (
        ("sprjl", "project list"),
        ("scall", "calendar"),
        ("sckptl", "ckpt interface definition"),
    ):
        yield Option(letter, "", f"say that no {what} is defined"), partial(showing.nothing, what)


_ACTIONS = {option.letter: action for option, action in _actions()}
_SYNTAX = WordSyntax(
    "qconf",
    "",
    "Show and change the site's configuration. NAMES have commas between them. A KIND is one of "
    f"{', '.join(changing.OBJECTS)}.",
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
        await _ACTIONS[letter](Step(invocation, value, operands))
        await invocation.flush_if_long()
        await invocation.take_turns()
    return 0


def _complain(invocation: Invocation, error: RefusedError) -> int:
    prefix = {Fault.USAGE: "error: ", Fault.UNAUTHORIZED: "denied: "}.get(error.fault, "")
    invocation.write_error(f"{prefix}{error.detail}\n")
    return 1


QCONF = Command(_SYNTAX, _qconf, complain=_complain)
