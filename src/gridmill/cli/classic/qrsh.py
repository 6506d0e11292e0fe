"""`qrsh`: with `-inherit` it starts a task of its own job. Any other is the relay's."""

import posix

from gridmill.cli import relay

_FLAGS = (b"-inherit", b"-cwd", b"-noshell", b"-nostdin", b"-V", b"-verbose")
_WITH_VALUE = (b"-v", b"-wd", b"-N")
_USAGE = 'error: usage with "-inherit" option: "qrsh -inherit ... <host> <command> [args]"'


def main(name: str) -> None:
    words, options = relay.own_arguments(), []
    while words and words[0] in _FLAGS + _WITH_VALUE:
        option = words.pop(0)
        options.append((option, words.pop(0) if words and option in _WITH_VALUE else b""))
    if (b"-inherit", b"") in options:
        relay.run_command(name, lambda: _inherit(options, words))
    else:
        relay.main(name)


def _inherit(options: list[tuple[bytes, bytes]], words: list[bytes]) -> int:
    from gridmill.cli.classic import launching
    from gridmill.cli.classic.sessions import SessionError
    from gridmill.link.locate import current_folder

    job = posix.environ.get(b"JOB_ID", b"").decode(errors="replace")
    if not (job and launching.is_in_job()):
        return launching.complain(
            'error: "qrsh" called with option "-inherit", but "JOB_ID" not set in environment'
        )
    if words[:1] and words[0].startswith(b"-"):
        stray, known = words[0].decode(errors="replace"), b" ".join(_FLAGS[1:] + _WITH_VALUE)
        return launching.complain(f"error: -inherit takes only {known.decode()}, and not {stray}")
    if not words[1:]:
        return launching.complain(_USAGE)
    given, request = dict(options), launching.new_request(words[1:])
    request.through_shell, request.has_stdin = b"-noshell" not in given, b"-nostdin" not in given
    request.passed_on = launching.own_environment() if b"-V" in given else []
    named = [launching.entries_of(value) for option, value in options if option == b"-v"]
    request.tasks = [[b"JOB_NAME=" + given[b"-N"]] if b"-N" in given else []]
    request.tasks[0] += [entry for entries in named for entry in entries]
    if b"-cwd" in given or b"-wd" in given:
        folder = given.get(b"-wd", b".")
        request.folder = folder if folder.startswith(b"/") else current_folder() + b"/" + folder
    if b"-verbose" in given:
        launching.complain(f'Starting a task at host "{words[0].decode(errors="replace")}"')
    try:
        return launching.run_one(words[0], request)
    except SessionError as error:
        return launching.complain(f"error: executing task of job {job} failed: {error}")
