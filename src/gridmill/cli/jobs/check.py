"""`gridmill check`."""

import os
import shutil
from argparse import Namespace
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gridmill.cli.inputs import read_bounded
from gridmill.cli.printing import DIALECT_NAMES, print_json
from gridmill.client import Client
from gridmill.client.scripts import check_request
from gridmill.link.results import Asked, Checked, Remark
from gridmill.model import limits
from gridmill.model.errors import UnreachableError
from gridmill.model.text import printable

_BATCH_BYTES = 8 * limits.MIB
_BATCH_FILES = 1000
_PATIENCE_SECONDS = 1
_VERDICTS = {True: "can run", False: "cannot run", None: "no fault found"}

_Script = tuple[str, bytes]


class _Judge:
    """Asks the site until it turns out to be away, and from then on reads the scripts itself."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.absence = ""

    def __call__(self, scripts: list[_Script]) -> list[Checked]:
        if not self.absence:
            try:
                return self._client.check(scripts)
            except UnreachableError as error:
                self.absence = str(error)
        # These take longer to import than the server takes to answer.
        import asyncio

        from gridmill.dialects.registry import CHECKER

        return asyncio.run(CHECKER(check_request(scripts), None))


def check(arguments: Namespace) -> int:
    results: list[Checked] = []
    with Client(retry_seconds=_PATIENCE_SECONDS) as client:
        judge = _Judge(client)
        for batch in _batches(map(_load, arguments.files)):
            judged = iter(judge([each for each in batch if isinstance(each, tuple)]))
            results += [
                _with_paths_checked(next(judged)) if isinstance(each, tuple) else each
                for each in batch
            ]
    if arguments.json:
        print_json({"site_asked": not judge.absence, "files": results})
    else:
        print(*(line for result in results for line in _lines(result)), sep="\n")
        print(f"\n{_summary(results)}")
        if judge.absence:
            print(f"The site was not asked: {judge.absence}")
    return int(any(result.can_run is False for result in results))


def _load(path: str) -> _Script | Checked:
    try:
        return printable(path), read_bounded(path)
    except OSError as error:
        return Checked(printable(path), can_run=False, problems=[Remark(None, str(error.strerror))])


def _batches(files: Iterable[_Script | Checked]) -> Iterator[list[_Script | Checked]]:
    batch: list[_Script | Checked] = []
    size_bytes = 0
    for each in files:
        if size_bytes > _BATCH_BYTES or len(batch) == _BATCH_FILES:
            yield batch
            batch, size_bytes = [], 0
        batch.append(each)
        size_bytes += len(each[1]) if isinstance(each, tuple) else 0
    yield batch


def _with_paths_checked(result: Checked) -> Checked:
    """As with `qsub`, this is for the caller to see: the server may have other files."""
    if result.asks is None:
        return result
    folder, shell, missing = result.asks.start_folder, result.asks.shell, []
    if folder and not os.path.isdir(f"{folder}/."):
        absence = f"there is no folder {folder}"
        # Only the PBS dialects' qsub insists on it.
        if result.can_run and result.dialect != "sge":
            result = replace(result, can_run=False, problems=[Remark(None, absence)])
        else:
            missing.append(absence)
    if shell and not shutil.which(shell):
        missing.append(f"there is no program {shell}")
    notes = [Remark(None, f"{each} here; the job fails where it is missing") for each in missing]
    return replace(result, remarks=notes + result.remarks)


def _lines(result: Checked) -> Iterator[str]:
    dialect = f" ({DIALECT_NAMES[result.dialect]})" if result.dialect else ""
    yield f"{result.file}{dialect}: {_VERDICTS[result.can_run]}"
    if result.asks:
        yield f"  asks for: {', '.join(_wishes(result.asks)) or 'the defaults'}"
    for label, remarks in (("error", result.problems), ("note", result.remarks)):
        for each in remarks:
            yield f"  {label}: " + (f"line {each.line}: " if each.line else "") + each.text


def _wishes(asks: Asked) -> Iterator[str]:
    if asks.queue:
        yield f"queue {asks.queue}"
    if asks.parallel_environment:
        yield f"parallel environment {asks.parallel_environment}"
    yield from (printable(f"{name}={value}") for name, value in asks.resources.items())
    if asks.tasks:
        yield f"an array of {asks.tasks:,}"
    if asks.account:
        yield f"account {asks.account}"
    if asks.is_held:
        yield "a hold"


def _summary(results: list[Checked]) -> str:
    verdicts = [result.can_run for result in results]
    counts = ((text, verdicts.count(verdict)) for verdict, text in _VERDICTS.items())
    return "; ".join(f"{text}: {count:,}" for text, count in counts if count).capitalize() + "."
