"""PBS Pro's part in the registry. A command that is not here is the same as Torque's."""

from gridmill.dialects.pbspro import environment, jobcontrol, pbsnodes, qstat, qsub

COMMANDS = (qstat.QSTAT, pbsnodes.PBSNODES, *jobcontrol.COMMANDS)
READER = qsub.READER
ENDING = qsub.ending
LAYOUT = environment.layout
