"""How a command that parses its own options ends."""

import os
import sys
from collections.abc import Callable
from typing import NoReturn

from gridmill.cli.relay import BROKEN_PIPE_STATUS, INTERRUPTED_STATUS
from gridmill.model.errors import GridmillError


def exit_after(name: str, command: Callable[[], int]) -> NoReturn:
    """Exit with a command's status, or with a message in place of a traceback."""
    try:
        sys.exit(command())
    except GridmillError as error:
        sys.exit(f"{name}: {error}")
    except BrokenPipeError:
        # The reader has seen enough, as `head` has. A normal exit would try to write again.
        os._exit(BROKEN_PIPE_STATUS)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"{name}: {cause}")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_STATUS)
