"""OpenLDAP and a BDII of a test's own, on loopback."""

import re
import shutil
import socket
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.waiting import eventually

SLAPD = Path("/usr/sbin/slapd")
SCHEMAS = [
    Path(f"/etc/ldap/schema/{name}.schema")
    for name in ("core", "Glue-CORE", "Glue-MDS", "Glue-CE", "GLUE20")
]
UPDATER = Path("/usr/sbin/bdii-update")
BDII_FILES = Path("/usr/share/bdii")


def require(packages, *paths):
    if not all(map(Path.exists, paths)):
        pytest.skip(f"needs Debian's {packages}")


def configure(folder, suffix, size_limit="unlimited"):
    require("slapd and glue-schema", SLAPD, *SCHEMAS)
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
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    url = f"ldap://127.0.0.1:{port}"
    with subprocess.Popen([SLAPD, "-d", "0", "-f", config, "-h", url]) as server:
        try:
            eventually(lambda: accepts(port))
            yield url
        finally:
            server.kill()


class Bdii:
    """The package's own configuration, moved into a folder, with one provider.

    Debian 12's `bdii-update` cannot write to its server: it gives `ldapadd` the options -h and -p,
    which OpenLDAP 2.5 lacks. So it runs once for each update, and `update` loads what it prints.
    """

    def __init__(self, folder, provider):
        require("bdii", UPDATER, BDII_FILES)
        for name in ("db/grid", "db/glue", "db/stats", "ldif", "provider", "plugin"):
            (folder / name).mkdir(parents=True)
        shutil.copy(BDII_FILES / "default.ldif", folder / "ldif")
        (folder / "provider" / provider.name).symlink_to(provider)
        template = (BDII_FILES / "bdii-slapd.conf").read_text()
        self.slapd_config = folder / "slapd.conf"
        self.slapd_config.write_text(re.sub("/(var/lib|run)/bdii", str(folder), template))
        settings = {
            **{f"{name.upper()}_DIR": folder / name for name in ("ldif", "provider", "plugin")},
            "LOG_FILE": folder / "update.log",
            "LOG_LEVEL": "ERROR",
            "READ_TIMEOUT": 60,
        }
        self._config = folder / "bdii.conf"
        self._config.write_text("".join(f"BDII_{key}={each}\n" for key, each in settings.items()))

    def update(self, url, environment):
        merged = subprocess.check_output([UPDATER, "-c", self._config], env=environment, text=True)
        by_suffix = defaultdict(list)
        for entry in re.split("(?m)^(?=dn: )", merged)[1:]:
            dn = entry.partition("\n")[0]
            by_suffix[dn[dn.rindex("o=") :]].append((dn.count(","), entry))
        for suffix in ("o=grid", "o=glue"):
            access = ["-x", "-H", url, "-D", suffix, "-w", "secret"]
            if ldapsearch(url, suffix):
                subprocess.run(["ldapdelete", *access, "-r", suffix], check=True)
            ldif = "\n".join(entry for _, entry in sorted(by_suffix[suffix]))
            subprocess.run(["ldapadd", *access], input=ldif, text=True, check=True)
