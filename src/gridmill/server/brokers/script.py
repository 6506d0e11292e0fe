"""The shell script that runs a JDL job, in the folder that its node has prepared.

The program may exit with any status. So where the script itself gives up, it says why in a file,
after the verdict; and if it cannot write that, it dies of a signal.
"""

import re
from shlex import quote

from gridmill.model.attempt import Program, Verdict, Work

_START = """\
#!/bin/sh
readonly gridmill_folder="$GRIDMILL_SANDBOX"
gridmill_fail() { printf '%s\\n' "$*" >"$gridmill_folder/failure" || kill -9 $$; exit 1; }
cd "$gridmill_folder/work" || gridmill_fail shallow cannot enter its folder
export TMPDIR="$gridmill_folder/tmp"
"""
_QUOTED = re.compile(r"'[^']*'|\"(?:[^\"\\]|\\.)*\"", re.DOTALL)
_ENDS_QUOTES = re.compile(r'\\.|(["\\])', re.DOTALL)


def script_for(work: Work, job_id: str) -> bytes:
    program = _path(work.program)
    lines = [f"export GLITE_WMS_JOBID={quote(job_id)} EDG_WL_JOBID={quote(job_id)}"]
    lines += map(_exporting, work.environment)
    if work.prologue:
        lines.append(_running(work.prologue, "prologue", Verdict.SHALLOW))
    missing = f"{work.program.path} is missing or not executable"
    lines.append(_or_fail(f"[ -f {program} ] && [ -x {program} ]", missing))
    for name, redirection in _streams(work):
        lines.append(_or_fail(f"command exec {redirection}", f"cannot open its {name}"))
    launcher = 'mpirun -np "$(wc -l <"$PBS_NODEFILE")" ' if work.uses_mpirun else ""
    command = quote(f"{launcher}{program} {work.program.arguments}")
    lines += [f"(eval {command}) <&3 >&4 2>&5 3<&- 4>&- 5>&-", "gridmill_status=$?"]
    if work.epilogue:
        lines.append(_running(work.epilogue, "epilogue", Verdict.DEEP))
    return (_START + "\n".join(lines) + "\nexit $gridmill_status\n").encode()


def _exporting(assignment: str) -> str:
    """A value is taken as if between double quotes, unless it has quotes of its own around it."""
    name, _, value = assignment.partition("=")
    if not _QUOTED.fullmatch(value):
        value = '"' + _ENDS_QUOTES.sub(lambda found: "\\" * bool(found[1]) + found[0], value) + '"'
    return _or_fail(f"command eval {quote(f'export {name}={value}')}", f"cannot set {name}")


def _streams(work: Work) -> list[tuple[str, str]]:
    stdin, stdout, stderr = (
        quote(each or "/dev/null") for each in (work.stdin, work.stdout, work.stderr)
    )
    # Two names may be one file, in which the streams must not write over each other.
    return [
        ("StdInput", f"3<{stdin}"),
        ("StdOutput", f"4>{stdout} 4>>{stdout}"),
        ("StdError", f"5>{stderr} 5>>{stderr}"),
    ]


def _running(program: Program, what: str, verdict: Verdict) -> str:
    argument = quote(program.arguments) if program.arguments else ""
    return (
        f"{_path(program)} {argument} || gridmill_fail {verdict} its {what} exited with status $?"
    )


def _path(program: Program) -> str:
    return quote(program.path if program.path.startswith("/") else "./" + program.path)


def _or_fail(command: str, reason: str) -> str:
    return f"{command} || gridmill_fail {Verdict.SHALLOW} {quote(reason)}"
