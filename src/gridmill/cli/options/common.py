"""Options and values that several commands take."""

from argparse import ArgumentParser, ArgumentTypeError


def add_json_option(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def parse_seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)
