import shutil
from pathlib import Path

import pytest

from harness.hosts import Lab


@pytest.fixture
def lab(users, namespaces):
    programs = ("ip", "nsenter", "setpriv", "/usr/sbin/munged", "faketime")
    if not (all(map(shutil.which, programs)) and Path("/dev/net/tun").exists()):
        pytest.skip("needs iproute2, munge, faketime and /dev/net/tun")
    lab = Lab(users.commands)
    with lab.closing:
        yield lab


@pytest.fixture
def head(lab):
    """A server with no slots of its own."""
    return lab.server()
