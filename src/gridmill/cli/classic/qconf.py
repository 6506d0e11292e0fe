"""`qconf`: the relay, unless the user's own first argument asks for an editor."""

import sys

from gridmill.cli import relay

_ABOUT = {"-help", "--help", "--version"}
_KINDS = ("q", "e", "hgrp", "p", "conf")
_EDITING = ("-mc", "-mu", *[f"-{verb}{kind}" for verb in "am" for kind in _KINDS])


def main(name: str) -> None:
    arguments = sys.argv[1:]
    if arguments and arguments[0] in _EDITING and not _ABOUT.intersection(arguments):
        from gridmill.cli.classic.editor import edit

        sys.exit(edit(arguments))
    relay.main(name)
