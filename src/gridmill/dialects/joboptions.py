"""A dialect's table of the options that describe a job, and those that all dialects have alike."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Generic, TypeVar

from msgspec.structs import replace

from gridmill.dialects.circumstances import Circumstances
from gridmill.dialects.syntax import Option
from gridmill.dialects.values import parse_addresses, parse_label, parse_variables
from gridmill.model.errors import Fault, RefusedError
from gridmill.server.draft import Draft


@dataclass(slots=True)
class Form:
    """What the options fill in."""

    draft: Draft
    given: Circumstances
    has_inherited: bool = False
    labels: frozenset[str] | None = None

    def set(self, **fields: object) -> None:
        self.draft.spec = replace(self.draft.spec, **fields)

    def set_detail(self, **fields: object) -> None:
        self.draft.details = replace(self.draft.details, **fields)

    def inherit(self, except_for: Container[bytes]) -> None:
        """Pass on the caller's variables. One that is a job must not pass on its own identity."""
        if not self.has_inherited:  # It takes a while, and a script may ask for it on every line.
            own, self.has_inherited = self.given.environment, True
            inherited = {name: value for name, value in own.items() if name not in except_for}
            self.draft.environment = inherited | self.draft.environment

    def is_label(self, word: str) -> bool:
        """Tell whether it is any node's name or property. The nodes are gone through only once."""
        if self.labels is None:
            nodes = self.given.site.nodes.values()
            self.labels = frozenset(label for node in nodes for label in node.labels)
        return word in self.labels


AnyForm = TypeVar("AnyForm", bound=Form)
Apply = Callable[[AnyForm, str], None]


class OptionTable(Generic[AnyForm]):
    def __init__(self, complaint: str, base: "OptionTable[Form] | None" = None) -> None:
        """`complaint` starts the refusal of a bad value, with `{}` for the option's name."""
        self.complaint = complaint
        self.options: dict[str, Option] = dict(base.options) if base else {}
        self._appliers: dict[str, Apply[AnyForm]] = dict(base._appliers) if base else {}

    def apply(self, form: AnyForm, name: str, value: str) -> None:
        try:
            if "\0" in value:
                raise RefusedError(Fault.BAD_VALUE, "it holds a NUL byte")
            self._appliers[name](form, value)
        except RefusedError as error:
            if error.fault is not Fault.BAD_VALUE:
                raise
            raise RefusedError(error.fault, f"{self.complaint.format(name)}: {error}") from None

    def applier(self, name: str) -> Apply[AnyForm]:
        return self._appliers[name]

    def add(self, name: str, value: str, text: str) -> Callable[[Apply[AnyForm]], Apply[AnyForm]]:
        def register(applier: Apply[AnyForm]) -> Apply[AnyForm]:
            self.options[name] = Option(name, value, text)
            self._appliers[name] = applier
            return applier

        return register

    def add_without_effect(self, name: str, value: str, topic: str, *harmless: str) -> None:
        @self.add(name, value, f"{topic} (has no effect)")
        def _ignore(form: Form, given_value: str) -> None:
            if given_value not in harmless:
                form.draft.notices.append(f"-{name} ({topic}) has no effect")

    def add_unsupported(self, name: str, value: str, topic: str) -> None:
        @self.add(name, value, f"{topic} (refused)")
        def _reject(_form: Form, _: str) -> None:
            raise RefusedError(Fault.USAGE, f"-{name} ({topic}) is not supported")


COMMON = OptionTable[Form]("")


@COMMON.add("A", "ACCOUNT", "the account to charge")
def _account(form: Form, value: str) -> None:
    form.set(account=parse_label(value))


@COMMON.add("h", "", "hold the job until qrls")
def _hold(form: Form, _: str) -> None:
    form.draft.holds = "u"


@COMMON.add("M", "ADDRESS,...", "whom to send mail, instead of the owner")
def _mail_users(form: Form, value: str) -> None:
    form.set(mail_users=parse_addresses(value, form.given.site, form.draft.notices))


@COMMON.add("P", "PROJECT", "the job's project")
def _project(form: Form, value: str) -> None:
    form.set(project=parse_label(value))


@COMMON.add("v", "NAME[=VALUE],...", "variables for the job; quote a value that holds commas")
def _variables(form: Form, value: str) -> None:
    form.draft.environment |= parse_variables(value, form.given.environment)
