"""Kernels for strings, which matter because every CE has an id of its own."""

from collections.abc import Callable, Iterable
from itertools import chain

import numpy as np

from gridmill.grid import limits
from gridmill.grid.classad import patterns, strings
from gridmill.grid.classad.values import Value
from gridmill.grid.columns.column import Array, Column, Mask, Part
from gridmill.grid.columns.kernels.registry import Result, kernel_of, kernel_of_each

_NO_OPTIONS = Part.of(str, [""])


def _is_constant(part: Part, kind: type) -> bool:
    return part.kind is kind and len(part) == 1


def found_in(pattern: Part, texts: Part, options: Part = _NO_OPTIONS) -> Mask | None:
    """Return which of the texts a constant pattern is found in."""
    if not (_is_constant(pattern, str) and _is_constant(options, str) and texts.kind is str):
        return None
    compiled = patterns.compiled(pattern.constant, options.constant)
    if isinstance(compiled, str):
        return None
    if texts.lines is None or (runs := compiled.runs(texts.lines)) is None:
        return np.fromiter(map(compiled.is_in, texts.data), bool)
    edges = np.fromiter(chain.from_iterable(runs), np.int64)
    line_starts = (texts.lengths + 1).cumsum() - texts.lengths - 1
    # The edges alternate between a run's start and its end.
    inside: Mask = edges.searchsorted(line_starts, side="right") % 2 == 1
    return inside


@kernel_of(patterns.regexp)
def _regexp(*operands: Part) -> Result:
    found = found_in(*operands)
    return None if found is None else Part(bool, found)


@kernel_of(patterns.regexps)
def _regexps(pattern: Part, texts: Part, template: Part, options: Part = _NO_OPTIONS) -> Result:
    if not _is_constant(template, str) or (found := found_in(pattern, texts, options)) is None:
        return None
    compiled = patterns.Pattern(pattern.constant, options.constant)
    matching = texts if found.all() else Part(str, texts.data[found])
    results: Iterable[Value] | None = None
    if matching.lines is not None:
        results = compiled.rewritten(matching.lines, template.constant)
    if results is None:
        results = map(compiled.rewriter(template.constant), matching.data)
    return Column.of(["", *results]).take(found.cumsum() * found)


@kernel_of(strings.string)
def _string(part: Part) -> Part | None:
    if part.kind is int:
        return Part.of(str, map(str, part.data.tolist()))
    return part if part.kind is str else None


@kernel_of(strings.strcat)
def _strcat(*parts: Part) -> Result:
    texts = [text for text in map(_string, parts) if text is not None]
    if len(texts) < len(parts):
        return None
    if sum(int(text.lengths.max()) for text in texts) > limits.STRING_CHARACTERS:
        return None
    arrays = np.broadcast_arrays(*(text.data for text in texts))
    return Part.of(str, map("".join, zip(*(array.tolist() for array in arrays), strict=True)))


@kernel_of(strings.substr)
def _substr(texts: Part, *bounds: Part) -> Result:
    if not (texts.kind is str and texts.is_ascii and all(_is_constant(b, int) for b in bounds)):
        return None
    tail = slice(bounds[0].constant, None)
    head = slice(bounds[1].constant if bounds[1:] else None)
    # Pieces repeat far more than wholes do, so what follows has few values to work on.
    return Column.of([text[tail][head] for text in texts.data.tolist()])


@kernel_of(strings.to_lower)
def _to_lower(texts: Part) -> Result:
    return Part(str, texts.folded) if texts.kind is str else None


@kernel_of(strings.to_upper)
def _to_upper(texts: Part) -> Result:
    if not (texts.kind is str and texts.is_ascii):
        return None
    return Part.of(str, map(str.upper, texts.data.tolist()))


@kernel_of_each({strings.strcmp: lambda part: part.data, strings.stricmp: lambda part: part.folded})
def _ordering(normalised: Callable[[Part], Array], left: Part, right: Part) -> Result:
    if not (left.kind is right.kind is str):
        return None
    first, second = normalised(left), normalised(right)
    return Part(int, (first > second).astype(int) - (first < second))


@kernel_of(strings.string_list_member)
def _string_list_member(items: Part, text: Part, *separators: Part) -> Result:
    if items.kind is not str or not all(_is_constant(part, str) for part in (text, *separators)):
        return None
    listed = set(strings.string_list(text.constant, *(part.constant for part in separators)))
    return Part.of(bool, map(listed.__contains__, items.data))
