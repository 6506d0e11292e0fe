"""All the dialects, put together for the server."""

from collections.abc import Awaitable, Callable

from gridmill.dialects.attaching import attach
from gridmill.dialects.checking import Checker
from gridmill.dialects.commands import Commands
from gridmill.dialects.following import Follower
from gridmill.dialects.gridengine import environment as sge_environment
from gridmill.dialects.gridengine import qsub as sge_qsub
from gridmill.dialects.pbspro import environment as pro_environment
from gridmill.dialects.pbspro import qsub as pro_qsub
from gridmill.dialects.submission import Readers
from gridmill.dialects.torque import environment, hooks, qsub, records
from gridmill.dialects.torque.config import edits
from gridmill.link.api import Import
from gridmill.link.dial import ATTACHER, FOLLOWER
from gridmill.link.results import Adoption
from gridmill.server.dialect import Dialects
from gridmill.server.invocation import Invocation
from gridmill.server.session import Session


async def _adopt(request: Import, session: Session) -> Adoption:
    from gridmill.dialects.adoption import adopt  # A site does this once.

    return await adopt(request, session)


_QSUB = Readers(
    {"torque": qsub.READER, "pbspro": pro_qsub.READER, "sge": sge_qsub.READER}, qsub.apply_keywords
)
_SEQUELS: dict[str, Callable[[Invocation], Awaitable[int]]] = {
    FOLLOWER: Follower(pbspro=pro_qsub.ending, sge=sge_qsub.ending),
    ATTACHER: attach,
}
COMMANDS = Commands(_QSUB)
CHECKER = Checker(_QSUB)
DIALECTS = Dialects(
    lambda name: _SEQUELS.get(name) or COMMANDS.get(name),
    layouts={
        "torque": environment.layout,
        "pbspro": pro_environment.layout,
        "sge": sge_environment.layout,
    },
    hooks=hooks.hooks_of,
    drafter=_QSUB.drafter,
    check=CHECKER,
    adopt=_adopt,
    accounting_line=records.accounting_line,
    mail=records.mail,
    revived=edits.revived,
)
