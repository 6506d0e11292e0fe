"""All the dialects, put together for the server."""

from collections import defaultdict
from collections.abc import Iterable

from gridmill.dialects import adoption
from gridmill.dialects.checking import Checker
from gridmill.dialects.choice import Choice, Command
from gridmill.dialects.following import Follower
from gridmill.dialects.gridengine import environment as sge_environment
from gridmill.dialects.gridengine import qsub as sge_qsub
from gridmill.dialects.gridengine import status as sge_status
from gridmill.dialects.gridengine.qalter import QALTER
from gridmill.dialects.gridengine.qconf import QCONF
from gridmill.dialects.maui import jobs, reservations
from gridmill.dialects.pbspro import registry as pbspro
from gridmill.dialects.submission import Readers
from gridmill.dialects.torque import (
    environment,
    jobcontrol,
    pbsnodes,
    qalter,
    qmgr,
    qselect,
    qstat,
    qsub,
    queuecontrol,
    records,
    tracejob,
)
from gridmill.dialects.torque.config import edits
from gridmill.link.dial import FOLLOWER
from gridmill.server.dialect import Dialects

_TORQUE = (
    qstat.QSTAT,
    qalter.QALTER,
    qselect.QSELECT,
    pbsnodes.PBSNODES,
    qmgr.QMGR,
    tracejob.TRACEJOB,
    *jobcontrol.COMMANDS,
    *queuecontrol.COMMANDS,
    *jobs.COMMANDS,
    *reservations.COMMANDS,
)
_GRID_ENGINE = (*sge_status.COMMANDS, QCONF, QALTER)


def _by_name(**dialects: Iterable[Command]) -> dict[str, Choice]:
    found: defaultdict[str, dict[str, Command]] = defaultdict(dict)
    for dialect, commands in dialects.items():
        for command in commands:
            found[command.syntax.name][dialect] = command
    return {name: Choice(commands) for name, commands in found.items()}


_QSUB = Readers(
    {"torque": qsub.READER, "pbspro": pbspro.READER, "sge": sge_qsub.READER}, qsub.apply_keywords
)
COMMANDS = {"qsub": _QSUB} | _by_name(torque=_TORQUE, pbspro=pbspro.COMMANDS, sge=_GRID_ENGINE)
CHECKER = Checker(_QSUB)
DIALECTS = Dialects(
    {**COMMANDS, FOLLOWER: Follower(pbspro=pbspro.ENDING, sge=sge_qsub.ending)},
    layouts={"torque": environment.layout, "pbspro": pbspro.LAYOUT, "sge": sge_environment.layout},
    drafter=_QSUB.drafter,
    check=CHECKER,
    adopt=adoption.adopt,
    accounting_line=records.accounting_line,
    mail=records.mail,
    revived=edits.revived,
)
