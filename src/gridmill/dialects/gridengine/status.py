"""The commands that show and control jobs that have been submitted."""

from gridmill.dialects.gridengine import jobcontrol, qacct, qhost, qmod, qstat

COMMANDS = (qstat.QSTAT, qacct.QACCT, qhost.QHOST, qmod.QMOD, *jobcontrol.COMMANDS)
