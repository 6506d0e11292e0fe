"""The options of `pbs_tmrsh`. A job may run a thousand, so only its `--help` imports this."""

from gridmill.dialects.syntax import Option, Syntax

SYNTAX = Syntax(
    "pbs_tmrsh",
    "host [options] command...",
    "Inside a job, have your shell run a command on one of the job's hosts, with the present "
    "environment.",
    [
        Option("l", "USER", "as this user, who can only be yourself"),
        Option("n", "", "with no standard input"),
    ],
)
