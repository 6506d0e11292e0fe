"""PBS Pro's commands. Those that are not here are the same as Torque's."""

from gridmill.dialects.pbspro import qstat

COMMANDS = (qstat.QSTAT,)
