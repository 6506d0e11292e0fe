import shutil

import pytest


def needs(*programs):
    if not all(map(shutil.which, programs)):
        pytest.skip(f"needs {', '.join(programs)}")
