"""A precedence-climbing parser, for ads as people type them.

It looks one token ahead and scans on demand, so its time is linear and it stops at the first
mistake. The cursor holds `_kind`, which for a symbol is the symbol itself.
"""

from typing import NoReturn

from gridmill.grid import limits
from gridmill.grid.classad import lexer
from gridmill.grid.classad.syntax import (
    AdOf,
    Call,
    Chain,
    Definition,
    ListOf,
    Literal,
    Name,
    Node,
    Select,
    Subscript,
    Unary,
)
from gridmill.grid.classad.values import ERROR, UNDEFINED, Value, fold
from gridmill.grid.errors import JdlError, Position
from gridmill.model.text import quoted

_LOOSEST_FIRST = (
    "||", "&&", "|", "^", "&", "== != =?= =!=", "< <= > >=", "<< >> >>>", "+ -", "* / %"
)  # fmt: skip
_PRECEDENCE = {
    symbol: level for level, symbols in enumerate(_LOOSEST_FIRST, 1) for symbol in symbols.split()
}
_UNARY_PRECEDENCE = len(_LOOSEST_FIRST) + 1
_STARTS_A_VALUE = frozenset({"string", "name", "number", "{", "(", "[", "quoted"})
_WORD_OPERATORS = {"is": "=?=", "isnt": "=!="}
_CONSTANTS: dict[str, Value] = {
    "true": True,
    "false": False,
    "undefined": UNDEFINED,
    "error": ERROR,
}
_HINTS = {
    "=": "to compare, write ==",
    "and": "write && for and",
    "or": "write || for or",
}


def parse_ad(text: str, most_characters: int = limits.JDL_CHARACTERS) -> AdOf:
    """Parse a whole JDL, with or without its outer brackets."""
    return _Parser(text, 0, most_characters).whole_ad()


def parse_expression(text: str, depth: int = 0) -> Node:
    """Parse an expression that counts as nested `depth` levels deep already."""
    return _Parser(text, depth, limits.JDL_CHARACTERS).whole_expression()


class _Parser:
    def __init__(self, text: str, depth: int, most_characters: int) -> None:
        if len(text) > most_characters:
            raise JdlError(f"over the limit of {most_characters:,} characters of JDL")
        if not text.isascii() and (found := lexer.UNENCODABLE.search(text)):
            raise JdlError("this is not Unicode text", Position.of(found.start(), text))
        self._text = text
        self._tokens = lexer.TOKEN.finditer(text)
        self._kind = self._token = ""
        self._start = self._end = self._taken_end = 0
        self._depth = depth
        self._first_multiline_string: int | None = None
        self._take()

    def whole_ad(self) -> AdOf:
        if self._kind == "[":
            self._take()
            definitions = self._definitions("]")
            self._take()
            while self._kind == ";":
                self._take()
        else:
            definitions = self._definitions("end")
        if self._kind != "end":
            self._unexpected("nothing after the final ']'")
        if not definitions:
            self._fail('the JDL is empty; it needs attributes, such as Executable = "job.sh";')
        return AdOf(0, len(self._text), definitions)

    def whole_expression(self) -> Node:
        expression = self._expression()
        if self._kind != "end":
            self._unexpected("an operator")
        return expression

    def _definitions(self, closer: str) -> dict[str, Definition]:
        definitions = {}
        while self._kind != closer:
            if self._kind == ";":
                self._take()
                continue
            if self._kind == "end":
                self._unexpected("']'")
            start = self._start
            name = self._name()
            if self._kind != "=":
                self._unexpected(f"'=' after {quoted(name)}")
            self._take()
            expression = self._expression()
            definitions[fold(name)] = Definition(start, self._taken_end, name, expression)
            if self._kind not in (";", closer, "end"):
                self._unexpected(f"';' after the value of {quoted(name)}")
        return definitions

    def _expression(self, loosest: int = 0) -> Node:
        """Parse an expression whose operators all bind at least as tightly as `loosest`."""
        depth = self._descend()
        start = self._start
        node = self._operand()
        while (level := _PRECEDENCE.get(self._kind, -1)) >= loosest:
            operators, operands = [], [node]
            while _PRECEDENCE.get(self._kind) == level:
                operators.append(self._kind)
                self._take()
                operands.append(self._expression(level + 1))
            node = Chain(start, self._taken_end, tuple(operators), tuple(operands))
        if self._kind == "?" and not loosest:
            self._take()
            if_true = self._expression()
            self._expect(":")
            arguments = node, if_true, self._expression()
            node = Call(start, self._taken_end, "ifthenelse", arguments)
        self._depth = depth
        return node

    def _operand(self) -> Node:
        start = self._start
        if self._kind in ("-", "!", "+", "~"):
            operator = self._take()
            operand = self._expression(_UNARY_PRECEDENCE)
            return Unary(start, self._taken_end, operator, operand)
        node = self._primary()
        while self._kind in (".", "["):
            self._descend()
            if self._take() == ".":
                key = fold(self._name())
                node = Select(start, self._taken_end, node, key)
            else:
                index = self._expression()
                self._expect("]")
                node = Subscript(start, self._taken_end, node, index)
        if self._kind == "?:":
            # Unlike `? :`, this binds more tightly than any other operator.
            operators, operands = (self._take(),), (node, self._expression(_UNARY_PRECEDENCE))
            return Chain(start, self._taken_end, operators, operands)
        return node

    def _primary(self) -> Node:
        start = self._start
        kind = self._kind
        if kind not in _STARTS_A_VALUE:
            self._unexpected("a value")
        match kind:
            case "string":
                return self._string()
            case "name":
                key = self._take().lower()
                if key in _CONSTANTS:
                    return Literal(start, self._taken_end, _CONSTANTS[key])
                if self._kind != "(":
                    return Name(start, self._taken_end, key)
                arguments = self._items(")")
                return Call(start, self._taken_end, key, arguments)
            case "number":
                try:
                    number = lexer.number_value(self._token)
                except ValueError as error:
                    self._fail(str(error))
                self._take()
                return Literal(start, self._taken_end, number)
            case "{":
                items = self._items("}")
                return ListOf(start, self._taken_end, items)
            case "(":
                self._take()
                inner = self._expression()
                self._expect(")")
                return inner
            case "[":
                self._take()
                definitions = self._definitions("]")
                self._take()
                return AdOf(start, self._taken_end, definitions)
        key = fold(self._name())
        return Name(start, self._taken_end, key)

    def _string(self) -> Literal:
        """Parse a string, with any others that follow it directly."""
        start, pieces = self._start, []
        while self._kind == "string":
            if "\n" in self._token and self._first_multiline_string is None:
                self._first_multiline_string = self._start
            pieces.append(lexer.string_value(self._take()))
        return Literal(start, self._taken_end, "".join(pieces))

    def _items(self, closer: str) -> tuple[Node, ...]:
        self._take()
        items = [] if self._kind == closer else [self._expression()]
        while self._kind == ",":
            self._take()
            items.append(self._expression())
        if self._kind != closer:
            self._unexpected(f"',' or '{closer}'")
        self._take()
        return tuple(items)

    def _name(self) -> str:
        if self._kind not in ("name", "quoted"):
            self._unexpected("the name of an attribute")
        return self._take().strip("'")

    def _take(self) -> str:
        """Move on to the next token, and return the one that was current."""
        taken, self._taken_end = self._token, self._end
        found = next(self._tokens)
        kind = found.lastgroup or ""
        self._token = token = found[kind]
        self._start, self._end = found.span(kind)
        if kind == "symbol":
            kind = token
        elif kind == "name":
            kind = _WORD_OPERATORS.get(token.lower(), kind)
        self._kind = kind
        return taken

    def _expect(self, symbol: str) -> None:
        if self._kind != symbol:
            self._unexpected(f"'{symbol}'")
        self._take()

    def _descend(self) -> int:
        """Count one more level of nesting, and return the count before it."""
        self._depth += 1
        if self._depth > limits.NESTING:
            self._fail(f"over the limit of {limits.NESTING} levels of nesting")
        return self._depth - 1

    def _unexpected(self, wanted: str) -> NoReturn:
        if self._kind == "stray":
            self._fail(lexer.stray_complaint(self._token))
        found = "the end of the text" if self._kind == "end" else quoted(self._token)
        detail = f"expected {wanted}, found {found}"
        if wanted.startswith("';'") and self._token.lower() not in _HINTS:
            line = Position.of(self._taken_end, self._text).line
            if line < Position.of(self._start, self._text).line:
                detail += f"; is the ';' missing at the end of line {line}?"
        elif wanted.startswith(("';'", "')'")) and (hint := _HINTS.get(self._token.lower())):
            detail += f"; {hint}"
        self._fail(detail)

    def _fail(self, detail: str) -> NoReturn:
        # A missing quote turns strings and code inside out, so the trouble shows only later.
        if self._first_multiline_string is not None:
            suspect = Position.of(self._first_multiline_string, self._text)
            detail += f" (does the string at {suspect} lack its closing quote?)"
        offset = self._taken_end if self._kind == "end" else self._start
        raise JdlError(detail, Position.of(offset, self._text))
