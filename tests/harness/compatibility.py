"""The tables of docs/compatibility.md, from the commands' own. `make compatibility` runs this."""

import re
from enum import StrEnum
from pathlib import Path

from gridmill.dialects.registry import COMMANDS
from gridmill.dialects.torque import pbs_tmrsh, pbsdsh
from harness.clients import REPLAYED, TOOLS

PAGE = Path(__file__).parents[2] / "docs" / "compatibility.md"
_NAMES = {"torque": "Torque", "pbspro": "PBS Pro", "sge": "Grid Engine"}
_GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


class Support(StrEnum):
    """Each but the first is how an option's help ends."""

    FULL = ""
    NO_EFFECT = " (has no effect)"
    REFUSED = " (refused)"


def syntaxes():
    served = [
        (dialect, command.syntax)
        for choice in COMMANDS.values()
        for dialect, command in choice.commands.items()
    ]
    launchers = [("torque", each.SYNTAX) for each in (pbsdsh, pbs_tmrsh)]
    return sorted(served + launchers, key=lambda each: each[1].name)


def options_of(syntax, support):
    def support_of(option):
        return next(each for each in reversed(Support) if option.help.endswith(each))

    return [option for option in syntax.options.values() if support_of(option) is support]


def renewed(page):
    tables = {name: _options(name) for name in _NAMES} | {"clients": _clients()}
    return _GENERATED.sub(lambda found: found[1] + tables[found[2]] + found[3], page)


def _options(wanted):
    def cell(syntax, support):
        by_topic = {}
        for option in options_of(syntax, support):
            topic = f" ({option.help.removesuffix(support)})" if support else ""
            by_topic.setdefault(topic, []).append(f"-{option.letter}")
        return ", ".join(f"`{' '.join(names)}`{topic}" for topic, names in by_topic.items())

    rows = [
        [f"`{syntax.name}`", *(cell(syntax, support) for support in Support)]
        for dialect, syntax in syntaxes()
        if dialect == wanted
    ]
    return _table(["Command", "Supported", "Has no effect", "Refused"], rows)


def _clients():
    def needs(tool):
        return tool.setting and f"`GRIDMILL_DIALECT={tool.setting}`"

    rows = [
        [tool.name, f"`{tool.variant}`", _NAMES[tool.dialect], proof, needs(tool)]
        for tools, proof in ((TOOLS, "run"), (REPLAYED, "replayed"))
        for tool in sorted(tools, key=lambda tool: tool.name.lower())
    ]
    return _table(["Client", "Back end", "Dialect", "Supported, as", "Needs"], rows)


def _table(titles, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (titles, *rows)]
    lines = [f"| {line} |\n" for line in lines]
    return "".join([lines[0], "|---" * len(titles) + "|\n", *lines[1:]])


if __name__ == "__main__":
    PAGE.write_text(renewed(PAGE.read_text()))
