"""OpenLDAP and a BDII of a test's own, on loopback."""

import os
import re
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.ports import free_port
from harness.waiting import eventually

SLAPD = Path("/usr/sbin/slapd")
SCHEMAS = [
    Path(f"/etc/ldap/schema/{name}.schema")
    for name in ("core", "Glue-CORE", "Glue-MDS", "Glue-CE", "GLUE20")
]
UPDATER = Path("/usr/sbin/bdii-update")
LDAP_TOOL = Path(__file__).parents[2] / "examples/grid/ldap-tool"
BDII_FILES = Path("/usr/share/bdii")

needs_slapd = pytest.mark.needs(SLAPD, *SCHEMAS)
needs_bdii = pytest.mark.needs(SLAPD, *SCHEMAS, UPDATER, BDII_FILES)


def configure(folder, suffix, size_limit="unlimited"):
    includes = "".join(f"include {path}\n" for path in SCHEMAS)
    database = f'database ldif\nsuffix "{suffix}"\ndirectory "{folder}"\n'
    (config := folder / "slapd.conf").write_text(f"{includes}sizelimit {size_limit}\n{database}")
    return config


def slapadd(config, ldif):
    """Load entries, checking each value's syntax as a running server would."""
    command = [SLAPD, "-T", "add", "-o", "value-check=yes", "-f", config]
    done = subprocess.run(command, input=ldif, text=True, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr


def ldapsearch(url, base, *query):
    command = ["ldapsearch", "-x", "-LLL", "-o", "ldif-wrap=no", "-H", url, "-b", base, *query]
    return subprocess.run(command, text=True, capture_output=True, check=False).stdout


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def slapd(config):
    port = free_port()
    url = f"ldap://127.0.0.1:{port}"
    with subprocess.Popen([SLAPD, "-d", "0", "-f", config, "-h", url]) as server:
        try:
            eventually(lambda: accepts(port))
            yield url
        finally:
            server.kill()


@contextmanager
def bdii(folder, provider, environment):
    """Yield the URL of Debian's BDII, daemon and server, set up in a folder as the manual says."""
    for name in ("db/grid", "db/glue", "db/stats", "ldif", "provider", "plugin", "archive", "bin"):
        (folder / name).mkdir(parents=True)
    shutil.copy(BDII_FILES / "default.ldif", folder / "ldif")
    (folder / "provider" / provider.name).symlink_to(provider)
    for name in ("ldapadd", "ldapmodify", "ldapdelete", "ldapsearch"):
        (folder / "bin" / name).symlink_to(LDAP_TOOL)
    template = (BDII_FILES / "bdii-slapd.conf").read_text()
    (folder / "slapd.conf").write_text(re.sub("/(var/lib|run)/bdii", str(folder), template))
    with slapd(folder / "slapd.conf") as url:
        settings = {
            **{f"{name.upper()}_DIR": folder / name for name in ("ldif", "provider", "plugin")},
            "VAR_DIR": folder,
            "RUN_DIR": folder,
            "LOG_FILE": folder / "update.log",
            "HOSTNAME": "127.0.0.1",
            "PORT": url.rpartition(":")[2],
            "LOG_LEVEL": "ERROR",
            "READ_TIMEOUT": 60,
            "BREATHE_TIME": 0.5,
            "ARCHIVE_SIZE": 0,
            "DELETE_DELAY": 0,
        }
        config, pid_file = folder / "bdii.conf", folder / "bdii-update.pid"
        config.write_text("".join(f"BDII_{key}={each}\n" for key, each in settings.items()))
        own = {"PATH": f"{folder}/bin:/usr/bin:/bin", "SLAPD_CONF": folder / "slapd.conf"}
        subprocess.run([UPDATER, "-d", "-c", config], env=environment | own, check=True)
        pid = int(eventually(lambda: pid_file.exists() and pid_file.read_text()))
        try:
            yield url
        finally:
            os.killpg(os.getpgid(pid), signal.SIGKILL)  # The daemon made that group for itself.
