"""Torque's commands, options, layouts and job environment."""

from gridmill.dialects.torque import jobcontrol, pbsnodes, qalter, qmgr, qselect, qstat, qsub
from gridmill.dialects.torque.environment import layout
from gridmill.server.dialect import Dialect

COMMANDS = [
    qsub.QSUB,
    qstat.QSTAT,
    jobcontrol.QDEL,
    jobcontrol.QHOLD,
    jobcontrol.QRLS,
    qalter.QALTER,
    jobcontrol.QSIG,
    jobcontrol.QRERUN,
    qselect.QSELECT,
    pbsnodes.PBSNODES,
    qmgr.QMGR,
]
TORQUE = Dialect("torque", {each.syntax.name: each for each in COMMANDS}, qsub.drafter, layout)
