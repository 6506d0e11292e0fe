"""The words of the language, and the values of its literals."""

import math
import re

from gridmill.grid.classad.values import LARGEST_INTEGER
from gridmill.model.text import quoted, to_bytes, to_text

STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'

# Some alternative matches at every place, so a scan never backtracks into what it has skipped.
TOKEN = re.compile(
    rf"""
    \s* (?: (?: \#[^\r\n]* | //[^\r\n]* | /\*.*?\*/ | \ufeff ) \s* )*
    (?: (?P<name>   [A-Za-z_][A-Za-z0-9_]* )
      | (?P<string> {STRING} )
      | (?P<number> 0[xX]\w+ | \.?[0-9] (?: [eE][+-] | [\w.] )* )
      | (?P<symbol> =[?!]= | >>> | [=!<>]= | && | \|\| | << | >> | \?:
                  | [-+*%&|^~!<>=?:;,.()\[\]{{}}] | /(?!\*) )
      | (?P<quoted> '[^'\n]+' )
      | (?P<end>    \Z )
      | (?P<stray>  /\* | . ) )
    """,
    re.VERBOSE | re.DOTALL,
)
UNENCODABLE = re.compile("[\ud800-\udc7f\udd00-\udfff]")
"""Surrogates that do not stand for a byte of a file in another encoding."""
ESCAPE = re.compile(rb"\\([0-3][0-7]{0,2}|[4-7][0-7]?|.)", re.DOTALL)

_CONTROLS = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_HEXADECIMAL = re.compile(r"0[xX][0-9a-fA-F]+")
_REAL = re.compile(r"((?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)([BKMGT]?)", re.I)
_SCALES = {"": 1, "B": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


def string_value(token: str) -> str:
    body = token[1:-1]
    # An octal escape stands for a byte, so several of them may make one character.
    return to_text(ESCAPE.sub(_unescaped, to_bytes(body))) if "\\" in body else body


def _unescaped(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    return bytes([int(code, 8) if code[0] in b"01234567" else _CONTROLS.get(code[0], code[0])])


def number_value(token: str) -> int | float:
    """Return the value of a number, or raise ValueError with what is wrong with it."""
    number: int | float
    if token.isascii() and token.isdigit():
        if token[0] == "0" and len(token) > 1:
            raise ValueError(f"{quoted(token)} could be octal or decimal; drop the leading zero")
        # One digit more than the largest integer has is enough to tell that it is too large.
        number = int(token[: len(str(LARGEST_INTEGER)) + 1])
    elif _HEXADECIMAL.fullmatch(token):
        number = int(token, 16)
    elif real := _REAL.fullmatch(token):
        number = float(real[1]) * _SCALES[real[2].upper()]
    else:
        raise ValueError(f"{quoted(token)} is not a number; text needs double quotes")
    if number > LARGEST_INTEGER if isinstance(number, int) else math.isinf(number):
        raise ValueError(f"{quoted(token)} does not fit in 64 bits")
    return number


def stray_complaint(token: str) -> str:
    """Say what is wrong with a character that starts no token."""
    if token == '"':
        return "this string has no closing quote"
    if token == "/*":
        return "this comment has no closing */"
    if token in "'`\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb":
        return f'unexpected {token}; strings go in straight double quotes (")'
    if token == "\0" or "\udc80" <= token <= "\udcff":
        return "this is not UTF-8 text; save the file as UTF-8"
    return f"unexpected character {quoted(token)}"
