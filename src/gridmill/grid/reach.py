"""What evaluating an expression may read, found without evaluating it.

The answer errs on the side of too much. Any name that is mentioned counts, whichever ad it turns
out to be in, since a name that a nested ad lacks is looked up in the ads around it.
"""

from collections.abc import Iterable

from gridmill.grid.classad.functions import VOLATILE
from gridmill.grid.classad.syntax import (
    CE_NAMES,
    JOB_NAMES,
    AdOf,
    Call,
    Literal,
    Name,
    Node,
    Select,
    Subscript,
)
from gridmill.grid.classad.values import fold


class Reach:
    """The reach of some expressions of a job. Finding it takes time linear in the job's text."""

    def __init__(self, roots: Iterable[Node], job: AdOf) -> None:
        self.nodes = list(roots)
        """The expressions, those of the attributes that they may read, and all their parts."""
        self.is_volatile = False
        """Whether they may read a clock or dice."""
        self.reads_ce = False
        self._definitions = job.definitions
        self._mentioned: set[str] = set()
        self._reads_all = self._has_ad = self._has_computed_index = self._has_eval = False
        self._selected_from: set[int] = set()
        for node in self.nodes:
            self._visit(node)
            self.nodes += node.children()

    @property
    def attributes(self) -> set[str]:
        """The keys of those of the job's attributes that may be read."""
        return self._mentioned & self._definitions.keys()

    def may_read(self, key: str) -> bool:
        """Say whether a name may be looked up, even if the job does not define it."""
        return self._reads_all or self._has_eval or key in self._mentioned

    def _visit(self, node: Node) -> None:
        match node:
            case Select(ad=ad, key=key):
                self._selected_from.add(id(ad))
                self._mention(key)
            case Name(key=key) if key in JOB_NAMES:
                # An ad that is used whole, as in `size(self)`, gives all its attributes away.
                if id(node) not in self._selected_from:
                    self._mention_all()
            case Name(key=key):
                self.reads_ce |= key in CE_NAMES
                self._mention(key)
            case Call(key=key):
                self._has_eval |= key == "eval"
                self.is_volatile |= key in VOLATILE or key == "eval"
            case Subscript(container=ad, index=Literal(value=index)):
                if isinstance(index, str):
                    self._selected_from.add(id(ad))
                    self._mention(fold(index))
            case Subscript() | AdOf():
                self._has_ad |= isinstance(node, AdOf)
                self._has_computed_index |= isinstance(node, Subscript)
                if self._has_ad and self._has_computed_index:
                    self._mention_all()

    def _mention(self, key: str) -> None:
        if key not in self._mentioned:
            self._mentioned.add(key)
            if key in self._definitions:
                self.nodes.append(self._definitions[key].expression)

    def _mention_all(self) -> None:
        if not self._reads_all:
            self._reads_all = True
            for key in self._definitions:
                self._mention(key)
