"""Scripts that have been read for the Python interface, so that the next like them need not be.

Reading takes half of a submission's time, and a program's scripts mostly differ only in their
commands. Whatever else a reading depends on selects the `Precedents` in which it is kept.
"""

import re
from dataclasses import dataclass, field

from msgspec import msgpack
from msgspec.structs import replace

from gridmill.dialects.script import cleaned
from gridmill.link.api import Submit
from gridmill.model.limits import KIB
from gridmill.model.site import Site
from gridmill.server.draft import Draft
from gridmill.server.session import Session

_MOST_CALLERS = 32
_MOST_DRAFTS = 8
_MOST_BYTES = 32 * KIB
_UP_TO_LAST_DIRECTIVE = re.compile(rb"(?is).*#(?:pbs|\$)(?>[^\n\\]++|\\\r?\n|\\)*+")


@dataclass(slots=True)
class Precedents:
    site: Site
    is_in_use: bool
    dialects: list[str] = field(default_factory=list)
    """Those that the options leave open, once that is known."""
    _drafts: dict[bytes, Draft] = field(default_factory=dict)

    def draft_for(self, script: bytes) -> Draft | None:
        draft = self._drafts.get(_head(script)) if self._drafts else None
        return _copy(draft, script) if draft and cleaned(script, []) == script else None

    def keep(self, script: bytes, draft: Draft) -> None:
        """A start time is relative to now, and a script that was converted has its own notices."""
        is_typical = not draft.spec.start_after and draft.script == script
        if self.is_in_use and is_typical and len(head := _head(script)) < _MOST_BYTES:
            if len(self._drafts) == _MOST_DRAFTS:
                self._drafts.clear()
            self._drafts[head] = _copy(draft, b"")


class Callers:
    def __init__(self) -> None:
        self._recent: dict[bytes, Precedents] = {}

    def precedents(self, request: Submit, session: Session) -> Precedents:
        site, caller = session.latest_site, session.caller
        surroundings = (request.environment, request.folder, request.umask, request.defaults)
        key = msgpack.encode(
            (caller.name, caller.host, request.options, request.default_name, surroundings)
        )
        if (known := self._recent.get(key)) and known.site is site:
            return known
        may_have_own_prefix = b"PBS_DPREFIX" in request.environment or any(
            word.startswith(b"-") and b"C" in word for word in request.options
        )
        if may_have_own_prefix or site.settings.submit_filter or len(key) > _MOST_BYTES:
            return Precedents(site, is_in_use=False)
        if len(self._recent) == _MOST_CALLERS:
            self._recent.clear()
        self._recent[key] = Precedents(site, is_in_use=True)
        return self._recent[key]


def _head(script: bytes) -> bytes:
    """Return all of a script that could bear on its job, down to the last stray directive."""
    found = _UP_TO_LAST_DIRECTIVE.match(script)
    return found[0] if found else b""


def _copy(draft: Draft, script: bytes) -> Draft:
    return replace(
        draft,
        script=script,
        environment=draft.environment.copy(),
        notices=draft.notices.copy(),
        line_notices=draft.line_notices.copy(),
    )
