"""`pbs_tmrsh`: what MPI, or anything else, can run in place of ssh inside a job."""

import posix

from gridmill import __version__
from gridmill.cli import relay
from gridmill.cli.classic import launching
from gridmill.cli.classic.sessions import SessionError

_FAILED_STATUS = 255


def main(name: str) -> None:
    relay.run_command(name, lambda: _tmrsh(relay.own_arguments()))


def _tmrsh(words: list[bytes]) -> int:
    if words[:1] in ([b"--help"], [b"--version"]):
        from gridmill.dialects.torque.pbs_tmrsh import SYNTAX

        about = SYNTAX.help() if words[0] == b"--help" else f"gridmill {__version__}\n"
        relay.write_all(1, about.encode())
        return 0
    host, has_stdin = b"", True
    try:
        while words and (not host or words[0].startswith(b"-")):
            word = words.pop(0)
            if word == b"-n":
                has_stdin = False
            elif word == b"-l" and words:
                if words.pop(0) != posix.environ.get(b"LOGNAME"):
                    raise SessionError("a task can run only as the job's owner")
            elif word.startswith(b"-"):
                raise SessionError(f"unknown option {word.decode(errors='replace')!r}; see --help")
            else:
                host = word
        if not words:
            raise SessionError("name a host and a command; see --help")
        if not launching.is_in_job():
            raise SessionError("it works only inside a job")
        request = launching.new_request(words)
        request.through_shell, request.has_stdin = True, has_stdin
        request.passed_on, request.tasks = launching.own_environment(), [[]]
        return launching.run_one(host, request)
    except SessionError as error:
        launching.complain(f"pbs_tmrsh: {error}")
        return _FAILED_STATUS
