"""Trying one input on a small site, and then looking at whatever has come of it."""

import json
import shlex
from xml.etree import ElementTree

from gridmill.link import api
from harness import samples
from harness.embedded import Embedded

_JOB_LISTINGS = (
    ("torque", "qstat -a -n -s", str),
    ("torque", "qstat -x", ElementTree.fromstring),
    ("pbspro", "qstat -a -x", str),
    ("pbspro", "qstat -f -x -F json", json.loads),
    ("sge", "qstat -f -r -ext -u * -xml", ElementTree.fromstring),
    ("sge", "qstat -j *", str),
    ("sge", "qacct -j", str),
    ("torque", "showq", str),
)
_SITE_LISTINGS = (
    ("torque", "qstat -q", str),
    ("torque", "pbsnodes -x", ElementTree.fromstring),
    ("torque", "diagnose -p -f", str),
    ("torque", "showres -n", str),
    ("pbspro", "qstat -B -f -F json", json.loads),
    ("pbspro", "qstat -Q -f -F json", json.loads),
    ("pbspro", "pbsnodes -a -S -j", str),
    ("sge", "qhost -q -xml", ElementTree.fromstring),
    ("sge", "qconf -sc -sconf -se global", str),
)


def small_site():
    server = Embedded()
    assert not server.run("qmgr", stdin=samples.SITE).stderr
    assert not server.run("setres", "-n", "kept", "-s", "+99:00:00", "-d", "60", "n02").stderr
    for options in samples.JOBS:
        assert not server.run("qsub", *shlex.split(options), stdin="true").stderr
    server.save()
    return server


def list_jobs(server):
    _list(server, _JOB_LISTINGS)


def list_site(server):
    """What `print server` writes must also be fit to be read again."""
    _list(server, _SITE_LISTINGS)
    server.run("qconf", "-sq", "*")
    server.call(api.Describe())
    printed = server.run("qmgr", "-c", "print server").stdout
    assert server.run("qmgr", "-n", stdin=printed).stderr == ""


def _list(server, listings):
    for dialect, line, read in listings:
        answer = server.run(*line.split(), dialect=dialect)
        assert not answer.status or line == "qstat -j *", answer
        read(answer.stdout)
