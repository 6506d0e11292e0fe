"""What all of Grid Engine's commands share: options that are whole words, and their errors."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from gridmill import __version__
from gridmill.dialects.choice import Claim
from gridmill.dialects.syntax import Arguments, Syntax, check_dash
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import printable, quoted
from gridmill.server.invocation import Invocation
from gridmill.server.session import Session

_ABOUT = {"-help": "--help", "--help": "--help", "--version": "--version"}


class WordSyntax(Syntax):
    """An option takes a value for each word of its `value`; several are joined by a blank.

    A value in brackets, such as `[HOST]`, is taken only if a word follows that is no option.
    """

    def parse(self, words: Sequence[str]) -> Arguments:
        parsed, position = Arguments([], []), 0
        while position < len(words):
            word, position = words[position], position + 1
            if word in _ABOUT:
                parsed.options.append((_ABOUT[word], ""))
            elif word.startswith("-") and word != "-":
                values = self._values_of(word, words, position)
                parsed.options.append((word[1:], " ".join(values)))
                position += len(values)
            else:
                check_dash(word)
                parsed.operands.append(word)
                if self.operands_end_options:
                    parsed.operands.extend(words[position:])
                    break
        return parsed

    def _values_of(self, word: str, words: Sequence[str], position: int) -> list[str]:
        option = self.options.get(word[1:])
        if option is None:
            raise RefusedError(Fault.USAGE, f"unknown option {quoted(word)}")
        names = option.value.split()
        values = list(words[position : position + len(names)])
        if names and names[-1].startswith("[") and names[-1].endswith("]"):
            names.pop()
            if values[len(names) :] and values[-1].startswith("-"):
                values.pop()
        if len(values) < len(names):
            raise RefusedError(Fault.USAGE, f"{word} needs a value: {option.value}")
        return values


def check_options(syntax: Syntax, arguments: Arguments) -> None:
    """Refuse the options of which the help says so."""
    for name, _ in arguments.options:
        topic, refused, _ = syntax.options[name].help.partition(" (refused)")
        if refused:
            raise RefusedError(Fault.BAD_VALUE, f"-{name} is not supported: {topic}")


def requester(session: Session) -> str:
    return f"{session.caller.name}@{session.caller.host or session.server_name}"


def _plainly(invocation: Invocation, error: RefusedError) -> int:
    invocation.write_error(f"error: {printable(error.detail)}\n")
    return 1


@dataclass(frozen=True)
class Command:
    syntax: WordSyntax
    run: Callable[[Invocation, Arguments], Awaitable[int]]
    claim: Callable[[list[str]], Claim] = lambda _: Claim.NONE
    complain: Callable[[Invocation, RefusedError], int] = _plainly
    """Prints a refusal, and returns the exit status."""

    def about(self, option: str) -> tuple[str, str]:
        version = f"gridmill {__version__}\n"
        return version + self.syntax.help() * (option == "--help"), ""

    async def __call__(self, invocation: Invocation) -> int:
        try:
            arguments = self.syntax.parse(invocation.arguments)
            for option in (name for name, _ in arguments.options if name.startswith("--")):
                invocation.write(self.about(option)[0])
                return 0
            return await self.run(invocation, arguments)
        except RefusedError as error:
            status = self.complain(invocation, error)
            if error.fault is Fault.USAGE:
                invocation.write_error(f"{self.syntax.usage}\n(-help lists the options)\n")
            return status
