"""The options of a job that PBS Pro has besides Torque's, or reads in its own way."""

import re
from collections.abc import Iterable

from gridmill.dialects.joboptions import Form, OptionTable
from gridmill.dialects.syntax import Arguments
from gridmill.dialects.torque import joboptions as torque
from gridmill.dialects.values import refuse
from gridmill.model.units import parse_boolean, parse_integer

INDEX_TAG = "^array_index^"
_STREAMS = ("o", "e", "oe", "eo")
_OWN_ATTRIBUTE = re.compile(r"(?:^|,)\s*(block|max_run_subjobs|sandbox)=([^,]*)", re.IGNORECASE)
_OWN_RESOURCE = re.compile(r"(?:^|,)\s*(?:select|place)\s*=", re.IGNORECASE)
_BARE_UMASK = re.compile(r"((?:^|,)\s*umask=)(?=[1-9])", re.IGNORECASE)
"""Torque reads this as decimal. Here it is octal, as if it had a leading 0."""
OPTIONS = OptionTable[Form](torque.OPTIONS.complaint, torque.OPTIONS)


def has_own_option(arguments: Arguments) -> bool:
    """Tell whether there is an option, or a value, that only PBS Pro has."""
    return any(
        letter == "J"
        # Grid Engine has a -R too, which takes y or n.
        or (letter == "R" and value in _STREAMS)
        or (letter == "k" and "d" in value)
        or (letter == "l" and _OWN_RESOURCE.search(value))
        or (letter == "W" and _OWN_ATTRIBUTE.search(value))
        or (letter in "oe" and INDEX_TAG in value)
        for letter, value in arguments.options
    )


def blocks(options: Iterable[tuple[str, str]]) -> bool:
    """Tell whether `qsub` is to wait for the job. The last word on that counts."""
    said = [
        value
        for letter, text in options
        if letter == "W"
        for name, value in _OWN_ATTRIBUTE.findall(text)
        if name.lower() == "block"
    ]
    return bool(said) and parse_boolean(said[-1].strip())


@OPTIONS.add("J", "RANGE[%N]", "an array, such as 0-99 or 1-99:2; at most N run at once")
def _array(form: Form, value: str) -> None:
    earlier_limit = form.draft.running_limit
    torque.OPTIONS.applier("t")(form, value)
    form.draft.running_limit = form.draft.running_limit or earlier_limit


@OPTIONS.add(
    "k", "[d]o|e|oe|n", "put these streams in the home directory; with d, where -o and -e say"
)
def _keep(form: Form, value: str) -> None:
    """`d` asks for output to be written in its final place, as it is anyway where it can be."""
    is_direct = "d" in value and value.replace("d", "", 1) in ("", *_STREAMS)
    torque.OPTIONS.applier("k")(form, "n" if is_direct else value)


@OPTIONS.add(
    "l",
    "NAME=VALUE,...",
    "resources, such as select=2:ncpus=4:mem=8gb,place=scatter,walltime=1:00:00",
)
def _resources(form: Form, value: str) -> None:
    torque.OPTIONS.applier("l")(form, value)


@OPTIONS.add("R", "o|e|oe", "remove these output files if the job succeeds")
def _remove(form: Form, value: str) -> None:
    if value not in _STREAMS:
        refuse(value, "o, e, oe or eo")
    form.set_detail(remove=value)


@OPTIONS.add(
    "W", "NAME=VALUE,...", f"block=true, max_run_subjobs=N, {torque.OPTIONS.options['W'].help}"
)
def _attributes(form: Form, text: str) -> None:
    for name, value in _OWN_ATTRIBUTE.findall(text):
        match name.lower():
            case "block":
                parse_boolean(value.strip())
            case "max_run_subjobs":
                form.draft.running_limit = parse_integer(value.strip(), 1)
            case _:
                notice = "-W sandbox has no effect; each job has a TMPDIR of its own"
                form.draft.notices.append(notice)
    torque.OPTIONS.applier("W")(form, _BARE_UMASK.sub(r"\g<1>0", _OWN_ATTRIBUTE.sub("", text)))
