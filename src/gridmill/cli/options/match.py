"""The arguments that all the matching commands share."""

from argparse import ArgumentParser

from gridmill.cli.options.common import add_json_option


def add_match_options(parser: ArgumentParser) -> None:
    parser.add_argument("jdl", metavar="JDL", help="the job's file, or - for standard input")
    parser.add_argument(
        "--ldif", action="append", default=[], metavar="FILE", help="read CEs from this file"
    )
    parser.add_argument(
        "--ldap",
        action="append",
        default=[],
        metavar="URL",
        help="read CEs from ldap://HOST[:PORT][/BASE]",
    )
    parser.add_argument(
        "--site",
        action="append",
        default=[],
        metavar="FOLDER",
        help="read CEs from the gridmill installation there; with no source, from the usual one",
    )
    parser.add_argument(
        "--only-vo",
        action="append",
        metavar="VO",
        help="load only what this VO may use; like the sources, it may be repeated",
    )
    parser.add_argument("--vo", help="apply this VO's access rules, whatever the JDL says")
    parser.add_argument("--fqan", help="match as a member of this group, such as /demo/Role=admin")
    add_json_option(parser)
    parser.add_argument("--debug", action="store_true", help="show every warning about the sources")
