"""Evaluation: what names mean, and in which order things happen.

This is the only walk over expressions. `RowEvaluator` runs it for one CE, and is the definition
of the language. The columnar evaluator runs the same walk with a column in place of each of the
CE's values, and differs only in how it applies an operation.

Nothing is memoised, so that a circular reference means the same wherever it is met. A budget of
steps bounds the work instead. It bounds the size of values too: a string or a list is paid for as
it is made, and again at each use of `target`, which is the only way to use one twice.
"""

from abc import ABC, abstractmethod
from typing import Generic, Never, TypeVar

from gridmill.grid import limits
from gridmill.grid.classad import operators, patterns
from gridmill.grid.classad.functions import FUNCTIONS, GANG_MATCHES, ITEM_BY_ITEM, Operation, draw
from gridmill.grid.classad.parser import parse_expression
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
from gridmill.grid.classad.values import ERROR, UNDEFINED, Ad, Record, Value, fold
from gridmill.grid.errors import JdlError

Many = TypeVar("Many")
"""What stands for the values of many CEs at once."""

_DECISIVE = {"&&": False, "||": True}


class Scope(Ad):
    """An ad of expressions, such as a job, with the ad that encloses it."""

    __slots__ = ("definitions", "parent")

    def __init__(self, ad: AdOf, parent: "Scope | None" = None) -> None:
        self.definitions = ad.definitions
        self.parent = parent

    def __len__(self) -> int:
        return len(self.definitions)

    @property
    def root(self) -> "Scope":
        return self if self.parent is None else self.parent.root


class Budget:
    """The steps that are left. All the expressions of a job share one."""

    __slots__ = ("steps",)

    def __init__(self, steps: int = limits.EVALUATION_STEPS) -> None:
        self.steps = steps


def weight(value: Value, depth: int = 0) -> int:
    """Return the steps that it costs to use a value again."""
    if isinstance(value, tuple):
        if depth == limits.TARGET_NESTING:
            raise JdlError(f"target is over the limit of {depth} levels of lists")
        return len(value) + sum(weight(item, depth + 1) for item in value)
    return len(value) // limits.CHARACTERS_PER_STEP if isinstance(value, str) else 0


class Evaluator(ABC, Generic[Many]):
    def __init__(self, other: Ad, budget: Budget) -> None:
        self._budget = budget
        self._other = other
        self._target: Value | Many = other
        self._active: set[int] = set()
        """The ids of the definitions that are being evaluated."""
        self._compiled: set[tuple[str, str]] = set()
        self._depth = 0

    @abstractmethod
    def apply(self, operation: Operation, *operands: Value | Many) -> Value | Many:
        """Return the result of a pure operation."""

    @abstractmethod
    def longest(self, items: Value | Many) -> int:
        """Return the length of the longest list that `items` stands for, or 0."""

    @abstractmethod
    def heaviest(self, value: Value | Many) -> int:
        """Return the greatest `weight` of the values that `value` stands for."""

    @abstractmethod
    def is_always(self, value: Value | Many, truth: bool) -> bool:
        """Say whether a condition is `truth` for every CE."""

    @abstractmethod
    def single(self, value: Value | Many) -> Value:
        """Return a value that has to be the same for every CE."""

    def evaluate(self, node: Node, scope: Scope) -> Value | Many:
        if isinstance(node, Literal):
            self._spend(1 + (node.end - node.start) // limits.CHARACTERS_PER_STEP)
            return node.value
        self._spend(1)
        self._depth += 1
        result: Value | Many
        match node:
            case Name():
                result = self._look_up(node.key, scope)
            case Select():
                result = self.select(self.evaluate(node.ad, scope), node.key)
            case Chain():
                result = self._chain(node, scope)
            case Call():
                if isinstance(result := self.call(node, scope), str):
                    self._spend(weight(result))
            case Unary():
                operand = self.evaluate(node.operand, scope)
                result = self.apply(operators.UNARY[node.operator], operand)
            case ListOf():
                result = self.apply(operators.make_list, *self.each(node.items, scope))
            case Subscript():
                container, index = self.each(node.children(), scope)
                if isinstance(container, Ad) and isinstance(index, str):
                    result = self.select(container, fold(index))
                else:
                    result = self.apply(operators.subscript, container, index)
            case AdOf():
                result = Scope(node, scope)
            case _:
                raise TypeError(f"{node} is not an expression")
        self._depth -= 1
        return result

    def each(self, nodes: tuple[Node, ...], scope: Scope) -> list[Value | Many]:
        return [self.evaluate(node, scope) for node in nodes]

    def select(self, ad: Value | Many, key: str) -> Value | Many:
        if isinstance(ad, Scope):
            return self._attribute(key, ad)
        if isinstance(ad, tuple):
            self._spend(len(ad))
            return self.apply(operators.make_list, *[self.select(item, key) for item in ad])
        return self.apply(operators.select, ad, key)

    def draw(self, bound: Value | Many) -> Value | Many:
        return draw(self.single(bound))

    def call(self, node: Call, scope: Scope) -> Value | Many:
        function = FUNCTIONS.get(node.key)
        if function is None or not function.takes(len(node.arguments)):
            return ERROR
        if node.key in GANG_MATCHES:
            return self._gang_match(function.operation, node, scope)
        if node.key == "ifthenelse":
            condition = self.evaluate(node.arguments[0], scope)
            for truth, branch in zip((True, False), node.arguments[1:], strict=True):
                if self.is_always(condition, truth):
                    return self.evaluate(branch, scope)
            return self.apply(function.operation, condition, *self.each(node.arguments[1:], scope))
        arguments = self.each(node.arguments, scope)
        if node.key == "random":
            return self.draw(arguments[0] if arguments else 1.0)
        self._pay_for_call(node.key, arguments)
        result = self.apply(function.operation, *arguments)
        return self._evaluate_text(self.single(result), scope) if node.key == "eval" else result

    def _pay_for_call(self, key: str, arguments: list[Value | Many]) -> None:
        """Most functions take time in proportion to their arguments, which are paid for."""
        if key in ITEM_BY_ITEM:
            if steps := sum(weight(each) for each in arguments if isinstance(each, str)):
                self._spend(steps * max(map(self.longest, arguments)))
        elif key in patterns.OPTIONS_AT:
            pattern, options, *_ = arguments[0], *arguments[patterns.OPTIONS_AT[key] :], ""
            if not (isinstance(pattern, str) and isinstance(options, str)):
                return
            if (pattern, options) not in self._compiled:
                self._compiled.add((pattern, options))
                self._spend(patterns.steps_to_compile(pattern, options))

    def _spend(self, steps: int) -> None:
        self._budget.steps -= steps
        if self._budget.steps < 0 or self._depth >= limits.EVALUATION_DEPTH:
            raise JdlError(
                "with the attributes that they refer to, the expressions are over the limit of "
                f"{limits.EVALUATION_STEPS:,} terms or {limits.EVALUATION_DEPTH} levels"
            )

    def _look_up(self, key: str, scope: Scope) -> Value | Many:
        match key:
            case "other":
                return self._other
            case "target":
                self._spend(self.heaviest(self._target))
                return self._target
            case "self" | "my":
                return scope
            case "parent":
                return UNDEFINED if scope.parent is None else scope.parent
            case "root":
                return scope.root
        return self._attribute(key, scope)

    def _attribute(self, key: str, scope: Scope) -> Value | Many:
        """Return an attribute of this ad or one around it. The CE is never consulted."""
        while key not in scope.definitions:
            if scope.parent is None:
                return UNDEFINED
            scope = scope.parent
        definition: Definition = scope.definitions[key]
        if id(definition) in self._active:
            return ERROR
        self._active.add(id(definition))
        result = self.evaluate(definition.expression, scope)
        self._active.remove(id(definition))
        return result

    def _chain(self, node: Chain, scope: Scope) -> Value | Many:
        result = self.evaluate(node.operands[0], scope)
        for symbol, operand in zip(node.operators, node.operands[1:], strict=True):
            if symbol in _DECISIVE and self.is_always(result, _DECISIVE[symbol]):
                break
            result = self.apply(operators.BINARY[symbol], result, self.evaluate(operand, scope))
        return result

    def _gang_match(self, operation: Operation, node: Call, scope: Scope) -> Value | Many:
        """Evaluate the second argument with `target` bound to each item of the first."""
        items, outer_target = self.evaluate(node.arguments[0], scope), self._target
        verdicts = []
        for index in range(self.longest(items)):
            self._target = self.apply(operators.subscript, items, index)
            verdicts.append(self.evaluate(node.arguments[1], scope))
        self._target = outer_target
        return self.apply(operation, items, *verdicts)

    def _evaluate_text(self, text: Value, scope: Scope) -> Value | Many:
        if not isinstance(text, str):
            return ERROR
        self._spend(len(text))
        try:
            # The parser runs on the same stack, so it gets only its share of what is left.
            expression = parse_expression(
                text, self._depth * limits.NESTING // limits.EVALUATION_DEPTH
            )
        except JdlError:
            return ERROR
        return self.evaluate(expression, scope)


class RowEvaluator(Evaluator[Never]):
    def apply(self, operation: Operation, *operands: Value) -> Value:
        return operation(*operands)

    def longest(self, items: Value) -> int:
        return len(items) if isinstance(items, tuple) else 0

    def heaviest(self, value: Value) -> int:
        return weight(value)

    def is_always(self, value: Value, truth: bool) -> bool:
        return value is truth

    def single(self, value: Value) -> Value:
        return value


_NO_CE = Record({})


def evaluate(
    node: Node, scope: Scope, other: Record = _NO_CE, budget: Budget | None = None
) -> Value:
    """Return the value of an expression of the job `scope`, for the CE `other`."""
    return RowEvaluator(other, budget or Budget()).evaluate(node, scope)
