"""The limit on open files, apart from `process` so that `pbsdsh` starts quickly."""

import resource


def raise_file_limit() -> tuple[int, int]:
    """Let this process open as many files as it can. Return the soft and hard limits before."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return soft, hard
