"""Reading a real OpenLDAP server, which these tests start on loopback."""

import socket
from contextlib import contextmanager

import pytest

from grid import openldap
from grid.support import SITE, memory_job
from gridmill.grid import LdapServer, Snapshot, SourceError
from gridmill.grid.glue import ldap
from harness.jdl import shell, submit
from harness.waiting import eventually

pytest.importorskip("ldap3", reason="ldap3 (the extra 'ldap') is not installed")

CONTAINERS = """dn: o=grid
objectClass: organization
o: grid

dn: mds-vo-name=resource,o=grid
objectClass: MDS
mds-vo-name: resource

dn: GlueCEUniqueID=odd\\,one,mds-vo-name=resource,o=grid
objectClass: GlueCETop
objectClass: GlueCE
GlueCEUniqueID: odd,one

"""


@contextmanager
def serving(folder, size_limit):
    config = openldap.configure(folder, "o=grid", size_limit)
    openldap.slapadd(config, CONTAINERS + SITE.read_text())
    with openldap.slapd(config) as url:
        yield url


@pytest.fixture(scope="module")
def bdii(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("bdii"), "unlimited") as url:
        yield url


@pytest.mark.parametrize("base", ["", "/mds-vo-name=resource,o=grid"])
@openldap.needs_slapd
def test_a_server_gives_the_same_matches_as_the_file_that_it_was_filled_from(
    bdii, base, monkeypatch
):
    monkeypatch.setattr(ldap, "_ENTRIES_PER_PAGE", 4)
    served, filed = Snapshot([LdapServer(bdii + base)]), Snapshot.from_ldif(SITE)
    assert len(served.ces) == 3
    for megabytes in (500, 1000, 1500, 2001):
        assert served.match(memory_job(megabytes), "demo") == filed.match(memory_job(megabytes))


@openldap.needs_slapd
def test_a_fault_on_a_server_is_placed_by_its_dn(bdii):
    [dropped] = Snapshot([LdapServer(bdii)]).dropped
    assert dropped.ce == "odd,one"
    assert str(dropped).startswith(f"{bdii} (GlueCEUniqueID=odd")


@pytest.mark.parametrize(("base", "words"), [("o=none", "has no o=none"), ("x", "invalidDN")])
@openldap.needs_slapd
def test_a_base_that_the_server_lacks_is_an_error(bdii, base, words):
    with pytest.raises(SourceError, match=words):
        Snapshot([LdapServer(f"{bdii}/{base}")])


@openldap.needs_slapd
def test_an_answer_that_the_server_cuts_short_is_not_taken_for_the_grid(tmp_path):
    with serving(tmp_path, 5) as url, pytest.raises(SourceError, match="sizeLimitExceeded"):
        Snapshot([LdapServer(url)])


@pytest.mark.parametrize("listens", [False, True], ids=["down", "silent"])
def test_a_server_that_does_not_answer_is_an_error(listens):
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        if listens:
            own.listen()
        url = f"ldap://127.0.0.1:{own.getsockname()[1]}"
        with pytest.raises(SourceError, match=f"{url}: cannot be read"):
            Snapshot([LdapServer(url, silence_seconds=1)])


@pytest.mark.parametrize("url", ["host", "http://host", "ldap://", "ldap://host:x", "ldap://h/?cn"])
def test_a_url_of_another_form_is_refused(url):
    with pytest.raises(SourceError, match=r"ldap://HOST\[:PORT\]"):
        LdapServer(url)


@openldap.needs_slapd
def test_the_broker_lists_a_servers_ces_and_sends_them_nothing(bdii, cluster):
    cluster.qmgr(f"set server grid_sources = {bdii}")
    job = submit(cluster, shell("true", 'Requirements = other.GlueCEName == "grid2000"'))
    assert "lcgpbs-grid2000" in cluster.ok("glite-wms-job-list-match", "job.jdl")
    eventually(lambda: cluster.client.grid.job(job).reason == "no compatible resources")
    assert "known only from LDIF or LDAP" in cluster.ok("gridmill", "why", job)
