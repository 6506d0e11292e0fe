"""All the dialects, put together for the server."""

from gridmill.dialects import adoption
from gridmill.dialects.maui import jobs, reservations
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
from gridmill.server.dialect import Dialects

COMMANDS = {
    command.syntax.name: command
    for command in (
        qsub.QSUB,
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
}
DIALECTS = Dialects(
    COMMANDS,
    layouts={"torque": environment.layout},
    drafter=qsub.drafter,
    adopt=adoption.adopt,
    accounting_line=records.accounting_line,
    mail=records.mail,
    revived=edits.revived,
)
