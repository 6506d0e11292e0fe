"""The `gridmill` command."""

import argparse
import sys
from importlib import import_module
from typing import NoReturn

from gridmill import __version__
from gridmill.cli.exiting import exit_after
from gridmill.cli.options import daemons, site, views
from gridmill.cli.options.backup import add_backup_options, add_restore_options
from gridmill.cli.options.common import add_json_option
from gridmill.cli.options.match import add_match_options
from gridmill.cli.options.pairing import add_sites_options


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gridmill",
        description="A batch system that runs Torque, PBS Pro and Grid Engine scripts, and JDL. "
        "Start it with `gridmill up`, then use qsub, qstat and qdel as usual.",
        epilog="GRIDMILL_HOME names the installation's folder, if it is not the usual one.",
    )
    parser.add_argument("--version", action="version", version=f"gridmill {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        # Only the chosen command's module is imported, which keeps the others quick.
        command.set_defaults(module=f"gridmill.cli.{module}", function=name)
        return command

    run = add("run", "jobs.run", "submit a script, show its output and exit with its status")
    run.add_argument("file", help="a PBS or Grid Engine script, or a JDL")
    run.add_argument("options", nargs=argparse.REMAINDER, help="options as for qsub")
    check = add(
        "check", "jobs.check", "say what scripts ask for and whether this site can run them"
    )
    check.add_argument("files", nargs="+", metavar="FILE", help="a script of any dialect")
    add_json_option(check)
    up = add("up", "admin.daemons", "start whichever daemons are not running, in the background")
    daemons.add_up_options(up)
    down = add("down", "admin.daemons", "stop the daemons, and leave running jobs running")
    down.add_argument("--kill", action="store_true", help="end the running jobs too")
    add_json_option(
        add("status", "views.status", "show the server, the nodes and how many jobs there are")
    )
    web = add("web", "views.web", "serve a page that shows the cluster, and print its link")
    web.add_argument(
        "--listen",
        default="127.0.0.1",
        metavar="HOST[:PORT]",
        help="by default 127.0.0.1, and any free port",
    )
    views.add_top_options(add("top", "views.top", "watch the queues, the nodes and the jobs"))
    views.add_logs_options(add("logs", "jobs.logs", "show a job's output, or follow it"))
    views.add_wait_options(add("wait", "jobs.waiting", "wait for jobs, and fail if any does"))
    views.add_rerun_options(add("rerun", "jobs.rerun", "submit a job, or its failed tasks, again"))
    add_json_option(add("doctor", "doctor.command", "look for faults, and give cures"))
    views.add_metrics_options(add("metrics", "views.metrics", "print or serve Prometheus metrics"))
    add_match_options(
        add("match", "grid.match", "list the grid queues that suit a job, best first")
    )
    glue = add("glue", "grid.glue", "print this site as LDIF, for the grid")
    glue.add_argument("--schema", choices=("1.3", "2.0"), default="1.3", help="by default 1.3")
    add_json_option(glue)
    site.add_why_options(add("why", "jobs.why", "say why a job waits, or how it ended"))
    site.add_usage_options(add("usage", "views.usage", "add up what finished jobs have used"))
    site.add_drain_options(
        add("drain", "admin.site", "take nodes offline, and wait until they are empty")
    )
    adopt = add("import", "admin.site", "adopt a Torque, Maui or Grid Engine site's configuration")
    adopt.set_defaults(function="adopt")
    site.add_import_options(adopt)
    add_backup_options(add("backup", "admin.backup", "copy the server's state to a file"))
    add_restore_options(add("restore", "admin.backup", "load a backup, with the server down"))
    daemons.add_token_options(add("token", "admin.hosts", "print a secret that lets hosts join"))
    revoke = add("revoke", "admin.hosts", "put hosts out of the cluster, and give up their jobs")
    revoke.add_argument("hosts", nargs="+", metavar="HOST")
    add_sites_options(
        add("sites", "admin.pairing", "list, pair and unpair other sites and brokers")
    )
    lost = add("lost", "admin.hosts", "give up the jobs of nodes that are down")
    lost.add_argument("nodes", nargs="+", metavar="NODE")
    daemons.add_server_options(add("server", "foreground", "run the server in the foreground"))
    daemons.add_node_options(add("node", "foreground", "run the node's agent in the foreground"))
    views.add_man_options(add("man", "help.manual", "show a command's manual page"))
    completion = add(
        "completion", "help.completion", "print a script that completes all the commands"
    )
    completion.add_argument("shell", choices=("bash", "zsh", "tcsh"), help="your shell")
    return parser


def main() -> NoReturn:
    parser = make_parser()
    arguments = parser.parse_args(sys.argv[1:] or ["--help"])
    exit_after(
        "gridmill", lambda: getattr(import_module(arguments.module), arguments.function)(arguments)
    )
