"""What a test cannot do without."""

import os
import shutil

import pytest


def needs(*wanted):
    """Skip the test unless it has these programs, and these files if they are given by path."""
    missing = [each for each in map(str, wanted) if not _is_there(each)]
    if missing:
        pytest.skip(f"needs {', '.join(missing)}")


def _is_there(name):
    return os.path.exists(name) if os.path.isabs(name) else shutil.which(name)
