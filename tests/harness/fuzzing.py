"""What the fuzz tests share: ways to damage valid input, and a guard against hanging.

All chance comes from the `Random` that is passed in, so a seed names a case for good.
"""

import re
import signal
from contextlib import contextmanager

# What parsers have been seen to trip on. `isdigit` accepts "²", which `int` refuses; `int`
# refuses more than 4,300 digits; a surrogate is how Python holds a byte that is not UTF-8.
NUMBERS = (
    *("0", "1", "-1", "+1", "007", "1.5", ".5", "1e3", "1e999", "0x10", "1_000", "nan", "inf"),
    *(str(2**bits) for bits in (31, 32, 53, 63, 64)),
    *(str(2**63 - 1), str(-(2**63) - 1), "9" * 30, "9" * 400, "9" * 5000, "²", "٣"),
)
MARKS = (
    *"\"'`\\$#%&*+,-./:;<=>?@^_|~!()[]{} \t\n\r\0\x0c\x1b\x85\xa0\u2028\ufeff\udcffßİ",
    *("", "\r\n", "\\\n", "{0}", "%s", "..", "==", "😀"),
)
_TOKEN = re.compile(r"[0-9]+|[^\W0-9]+|.", re.DOTALL)


class Hang(BaseException):
    """Not an `Exception`, so that the code under test cannot swallow it."""


@contextmanager
def cpu_limit(seconds):
    """Raise `Hang` in code that computes for too long. A busy machine does not set it off."""

    def expire(_number, _frame):
        raise Hang(f"still at work after {seconds} s of CPU time")

    previous = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def mutated(random, samples):
    """One of the samples, with a few words, numbers or marks changed, lost or borrowed."""
    tokens = _TOKEN.findall(random.choice(samples))
    for _ in range(random.choice((1, 1, 1, 2, 3, 6))):
        at = random.randrange(len(tokens) + 1)
        numbers = [place for place, token in enumerate(tokens) if token.isdigit()]
        match random.randrange(8):
            case 0 | 1 if numbers:
                tokens[random.choice(numbers)] = random.choice(NUMBERS)
            case 2:
                del tokens[at : at + random.choice((1, 1, 2, 5, len(tokens)))]
            case 3:
                tokens[at:at] = _run_of(random, tokens) * random.choice((1, 2, 50))
            case 4:
                other = _TOKEN.findall(random.choice(samples))
                tokens[at : at + random.randrange(3)] = _run_of(random, other)
            case 5:
                tokens[at : at + 1] = [token.swapcase() for token in tokens[at : at + 1]]
            case _:
                tokens[at : at + random.randrange(2)] = [random.choice(MARKS)]
    return "".join(tokens)


def mutated_bytes(random, samples):
    """The same for a binary format: bytes overwritten, inserted, dropped or cut off."""
    data = bytearray(random.choice(samples))
    for _ in range(random.choice((1, 1, 2, 5))):
        at = random.randrange(len(data) + 1)
        piece = random.choice(
            (b"", b"\0", b"\xff" * 4, random.randbytes(1), _run_of(random, random.choice(samples)))
        )
        data[at : at + random.choice((0, len(piece), 1, len(data)))] = piece
    return bytes(data)


def inflated(random, samples, length):
    """One of the samples, grown by `length` characters: work that is not linear becomes a hang.

    A short stretch is repeated, as it is or numbered so that no two are alike. A stray mark may
    follow, since a pattern backtracks only when it fails.
    """
    tokens = _TOKEN.findall(random.choice(samples))
    at = random.randrange(len(tokens) + 1)
    unit = "".join(tokens[at : at + random.choice((1, 1, 2, 3, 4, 8, len(tokens)))])
    unit = unit if unit and random.randrange(5) else random.choice(MARKS) or " "
    if random.randrange(2) and (word := re.search(r"\w+", unit)):
        head, tail = unit[: word.end()], unit[word.end() :]
        growth = "".join(f"{head}{count}{tail}" for count in range(length // (len(unit) + 4)))
    else:
        growth = unit * (length // len(unit))
    tokens[at:at] = [growth, random.choice(("", random.choice(MARKS)))]
    return "".join(tokens)


def damaged(random, samples):
    """Mostly `mutated`, and now and then `inflated` to about the longest argument of a command."""
    if random.randrange(12):
        return mutated(random, samples)
    return inflated(random, samples, 100_000)


def _run_of(random, items):
    start = random.randrange(len(items) + 1)
    return items[start : start + random.choice((1, 1, 2, 3, 8))]
