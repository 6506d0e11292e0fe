"""The options of `gridmill backup` and `gridmill restore`."""

from argparse import ArgumentParser


def add_backup_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="where to write it, replacing an old file; - is stdout"
    )


def add_restore_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a file that gridmill backup wrote; - is stdin"
    )
    parser.add_argument(
        "--database",
        metavar="URL",
        help="load it into this PostgreSQL database, or with '' into SQLite, and remember that",
    )
    parser.add_argument(
        "--paused", action="store_true", help="start no job until scheduling is switched on"
    )
