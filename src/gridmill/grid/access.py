"""Who is asking, and whether a CE's access rules let them in."""

import re
from typing import NamedTuple, Self

from gridmill.grid.classad.fqan import fits, fqan_member
from gridmill.grid.classad.lists import member
from gridmill.grid.classad.values import Value, fold
from gridmill.grid.errors import JdlError
from gridmill.model.text import quoted

_VO = re.compile(r"[^\s/:]{1,255}")
_FQAN = re.compile(rf"/({_VO.pattern})(/\S{{0,1024}})?")
_EVERYONE = "ALL"


class Identity(NamedTuple):
    vo: str
    fqan: str

    @classmethod
    def of(cls, vo: str | None, fqan: str | None) -> Self | None:
        """Return the identity that a VO, an FQAN or both give. Either one implies the other."""
        if vo is not None and not _VO.fullmatch(vo):
            raise JdlError(f"{quoted(vo)} is not the name of a VO, such as demo")
        if fqan is None:
            return None if vo is None else cls(vo, f"/{vo}")
        if not (parts := _FQAN.fullmatch(fqan)):
            raise JdlError(f"{quoted(fqan)} is not an FQAN, such as /demo/Role=production")
        if vo is not None and fold(vo) != fold(parts[1]):
            raise JdlError(f"the FQAN {quoted(fqan)} does not belong to the VO {quoted(vo)}")
        return cls(parts[1], fqan)

    def is_admitted(self, rules: Value) -> bool:
        grants = (
            member(f"VO:{self.vo}", rules),
            member(_EVERYONE, rules),
            fqan_member(f"VOMS:{self.fqan}", rules),
        )
        return True in grants and fqan_member(f"DENY:{self.fqan}", rules) is False


def concerns(rules: Value, vo: str) -> bool:
    """Say whether these rules could admit anyone from a VO."""
    for rule in rules if isinstance(rules, tuple) else ():
        tag, _, rest = fold(str(rule)).partition(":")
        if tag == fold(_EVERYONE) or (tag, rest) == ("vo", fold(vo)):
            return True
        top = rest.removeprefix("/").partition("/")[0]
        if tag == "voms" and fits(f"/{vo}", f"/{top}"):
            return True
    return False
