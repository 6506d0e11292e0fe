"""Every file that users write gives the same result, however an editor has saved it."""

import re

import pytest

from gridmill.link import api
from gridmill.model.text import to_bytes, to_text
from harness import samples

PBS = "#!/bin/sh\n#PBS -N name\n#PBS -l nodes=1:ppn=2,\\\nwalltime=60\n\necho hello\n"
SGE = "#!/bin/sh\n#$ -N name\n#$ -l h_rt=60 -pe smp 2\n\necho hello\n"
REQUEST = "# Mine.\n-N name\n-l h_rt=60 -cwd\n"


def job_of(server, **given):
    answer = server.run("qsub", "-h", **given)
    listed = server.run("qstat", "-f", "-1", "6").stdout
    return answer.stderr if answer.status else re.sub(r".*time = .*", "", listed)


def site_after(server, complaint):
    return complaint or server.run("qmgr", "-c", "print server; print node @default").stdout


def by_qmgr(server, text):
    answer = server.run("qmgr", stdin=text)
    return site_after(server, answer.status and answer.stderr)


def by_qconf(option):
    def read(server, text):
        answer = server.run("qconf", option, "global", files={"global": text})
        return site_after(server, answer.status and answer.stderr)

    return read


def by_import(kind):
    def read(server, text):
        adoption = server.call(api.Import([api.SiteFile(kind, "file", to_bytes(text))], apply=True))
        return site_after(server, "".join(adoption["errors"]))

    return read


FILES = {
    "PBS script": (PBS, lambda server, text: job_of(server, stdin=text)),
    "Grid Engine script": (SGE, lambda server, text: job_of(server, stdin=text)),
    ".sge_request": (REQUEST, lambda it, text: job_of(it, dialect="sge", stdin=":", defaults=text)),
    "qmgr": ("\n".join(samples.QMGR[:5]) + "\n", by_qmgr),
    **{f"qconf {key}": (samples.QCONF[key], by_qconf(key)) for key in ("-Aq", "-Mc", "-Mconf")},
    **{f"import {kind}": (text, by_import(kind)) for kind, text in samples.IMPORTS.items()},
}
WAYS = {
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "converted to those twice": lambda text: text.replace("\n", "\r\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2),
    "byte order mark": lambda text: "\ufeff" + text,
    "no last line end": str.rstrip,
    "blank lines at the end": lambda text: text + "\n  \n\n",
    "blanks at the ends of lines": lambda text: re.sub(r"(?<!\\)\n", " \n", text),
    "tabs": lambda text: text.replace(" ", "\t"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "a comment in Latin-1": lambda text: text + to_text("# Zürich\n".encode("latin-1")),
}


@pytest.mark.parametrize("file", FILES)
def test_a_file_is_read_the_same_however_it_was_saved(server, file):
    text, read = FILES[file]
    with server.trial():
        clean = read(server, text)
        assert server.has_changed
    for way, saved in WAYS.items():
        with server.trial():
            assert read(server, saved(text)) == clean, way


def test_a_file_in_utf_16_is_refused_by_the_name_of_what_to_save_it_as(server):
    for file, (text, read) in FILES.items():
        assert "UTF-8" in read(server, to_text(text.encode("utf-16"))), file
        assert not server.has_changed
