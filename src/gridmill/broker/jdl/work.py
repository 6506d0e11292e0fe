"""Reading what one job is to do."""

import glob
import os
from collections import Counter

from msgspec.structs import replace

from gridmill.broker.jdl.ad import Ad
from gridmill.broker.jdl.files import URI, Files
from gridmill.grid.classad.values import fold
from gridmill.model.attempt import Cores, InputFile, Program, Work
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import quoted

_JOB_TYPES = ("normal", "parametric", "mpich")
_ON_THE_NODE = ("stdinput", "stdoutput", "stderror", "outputsandbox")
_DESTINATIONS = ("outputsandboxdesturi", "outputsandboxbasedesturi")
_KEEP_IT_HERE = "gsiftp://localhost"
_CATALOGUED = ("inputdata", "datarequirements", "outputdata", "outputse")
_WITHOUT_EFFECT = (
    "myproxyserver",
    "lbaddress",
    "hlrlocation",
    "perusalfileenable",
    "perusaltimeinterval",
    "enablewmsfeedback",
    "allowzippedisb",
    "zippedisb",
    "cerequirements",
    "batchsystem",
    "queuename",
    "dataaccessprotocol",
)


def job_types(ad: Ad) -> list[str]:
    kinds = list(map(fold, ad.texts("jobtype")))
    if unknown := [kind for kind in kinds if kind not in _JOB_TYPES]:
        raise ad.mistyped("jobtype", unknown[0], '"normal", "parametric" or "mpich"')
    return kinds


def without_effect(ad: Ad) -> list[str]:
    return [each.name for key, each in ad.definitions.items() if key in _WITHOUT_EFFECT]


def read_work(ad: Ad, files: Files) -> Work:
    check_storage(ad)
    for key in _ON_THE_NODE:
        for uri in filter(URI.match, ad.texts(key)):
            raise ad.refusal(key, f"names {quoted(uri)}, which gridmill cannot reach; give a path")
    inputs = files.sandbox(ad)
    program = _program(ad, "executable", "arguments", inputs)
    if program is None:
        raise RefusedError(
            Fault.BAD_SCRIPT, f'{ad.home.name}: a job needs an Executable, such as "/bin/hostname"'
        )
    prologue = _program(ad, "prologue", "prologuearguments", inputs)
    epilogue = _program(ad, "epilogue", "epiloguearguments", inputs)
    programs = {each.path for each in (program, prologue, epilogue) if each}
    stdin = ad.text("stdinput")
    if stdin and not stdin.startswith("/") and not prologue:
        _require_input(ad, "stdinput", stdin.removeprefix("./"), inputs)
    return Work(
        program,
        stdin,
        ad.text("stdoutput"),
        ad.text("stderror"),
        tuple(ad.texts("environment")),
        tuple(
            replace(file, is_executable=True) if file.name in programs else file for file in inputs
        ),
        _outputs(ad),
        prologue,
        epilogue,
        Cores(
            ad.count("cpunumber") or ad.count("nodenumber"),
            ad.count("smpgranularity"),
            ad.count("hostnumber"),
            ad.flag("wholenodes"),
        ),
        "mpich" in job_types(ad),
    )


def _program(ad: Ad, key: str, arguments: str, inputs: tuple[InputFile, ...]) -> Program | None:
    if not (path := ad.text(key).removeprefix("./")):
        return None
    if not path.startswith("/"):
        _require_input(ad, key, path, inputs)
    return Program(path, ad.text(arguments))


def _require_input(ad: Ad, key: str, name: str, inputs: tuple[InputFile, ...]) -> None:
    if not any(file.name == name for file in inputs):
        raise ad.mistyped(
            key, name, "an absolute path on the node, or the bare name of a file in InputSandbox"
        )


def _outputs(ad: Ad) -> tuple[str, ...]:
    paths = tuple(dict.fromkeys(each.removeprefix("./") for each in ad.texts("outputsandbox")))
    if any("/" in path for path in paths):
        names = Counter(os.path.basename(path) for path in paths if glob.escape(path) == path)
        if twice := [name for name, count in names.items() if count > 1]:
            raise ad.refusal("outputsandbox", f"has two files called {quoted(twice[0])}")
    return paths


def check_storage(ad: Ad) -> None:
    for key in ad.definitions.keys() & _CATALOGUED:
        raise ad.refusal(key, "needs a file catalogue, and gridmill has none; use the sandboxes")
    for key in ad.definitions.keys() & _DESTINATIONS:
        if (places := ad.texts(key)) not in ([], [_KEEP_IT_HERE], ad.texts("outputsandbox")):
            place = next(filter(URI.match, places), places[0])
            raise ad.refusal(
                key,
                f"names {quoted(place)}, where gridmill cannot deliver; without it, "
                "glite-wms-job-output fetches the files",
            )
