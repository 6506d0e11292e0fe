"""A listing that fills in forms is, byte for byte, that of the plain renderer."""

import random
from datetime import UTC
from types import SimpleNamespace

import pytest

from gridmill.dialects.pbspro import full as pbspro
from gridmill.dialects.pbspro.listing import Listing
from gridmill.dialects.pbspro.qstat import QSTAT
from gridmill.dialects.torque import full as torque
from gridmill.model.details import Details, Output
from gridmill.model.ids import JobKey
from gridmill.model.job import Job, Owner, Spec, State

OWNERS = [Owner(uid, name, uid, name) for uid, name in enumerate(["ana", "ben"])]
PIECES = ["a", "run-17", "x" * 23, "/", ",", " ", "<&>", '"', "\\", "|", "é", "%s{}", "\n", "\x85"]


def some_jobs(chance, count):
    """Return jobs that are alike in a few ways and differ in the rest, and a session of ana's."""

    def text(most=9):
        mark = "\ue001" * (chance.random() < 0.01)
        return "".join(chance.choices(PIECES, k=chance.randrange(most))) + mark

    def data(most=9):
        return text(most).encode() + b"\xff" * (chance.random() < 0.1)

    def rarely(unusual, usual):
        return unusual if chance.random() < 0.05 else usual

    def output():
        return Output(data(), rarely(b"/dev/null", data(5)), rarely("far", ""))

    environments = {b"%d" % n: {b"A": data(30), b"B" + data(): data()} for n in range(20)}
    jobs, stored = [], {}
    for number in range(1, count + 1):
        digest, at = b"%d" % number, chance.uniform(1e9, 2e9)
        stored[digest] = Details(
            environment=chance.choice(list(environments)),
            arguments=tuple(data(3) for _ in range(chance.randrange(3))),
            shell=rarely(data(), b""),
            submit_folder=data(20),
            submit_arguments=data(40),
            stdout=output(),
            stderr=output(),
            output_stem=data(),
            join=rarely("oe", "n"),
            keep=rarely(chance.choice(["o", "e", "oe"]), "n"),
        )
        spec = Spec("n" + text(14), rarely("long", "batch"), account=rarely(text(), ""))
        jobs.append(
            Job(
                JobKey(number),
                chance.choice(OWNERS),
                spec,
                digest,
                submitted_at=at,
                changed_at=at + chance.randrange(3),
                eligible_at=chance.choice([0, at + 5]),
                resources=rarely((("walltime", "01:00:00"),), ()),
                state=rarely(State.HELD, State.QUEUED),
            )
        )
    return jobs, SimpleNamespace(
        server_name="head1",
        with_details=iter,
        details=lambda job: stored[job.details] if job.owner.name == "ana" else None,
        environment=lambda details: environments[details.environment],
        comment=lambda job: f"Not Running: it is {job.state}",
    )


def full_listing(session, layout):
    dialect, *words = layout.split()
    if dialect == "torque":
        return torque.FullListing(session, UTC, xml="-x" in words, wrap="-1" not in words)
    invocation = SimpleNamespace(session=session, write=lambda _: None)
    listing = Listing(invocation, QSTAT.syntax.parse(words), "Jobs", "Job Id: ")
    return pbspro.FullListing(session, UTC, listing)


@pytest.mark.parametrize(
    "layout",
    [
        *("torque -f", "torque -f -1", "torque -x", "pbspro -f", "pbspro -f -w"),
        *("pbspro -F json", "pbspro -F dsv", "pbspro -F dsv -D :", "pbspro -F dsv -D 1"),
    ],
)
def test_forms_give_the_plain_text_and_serve_most_jobs(layout):
    jobs, session = some_jobs(random.Random(layout), 1000)
    expected = list(map(full_listing(session, layout).plain, jobs))
    listing, rendered = full_listing(session, layout), []
    plain = listing.plain
    listing.plain = lambda job: rendered.append(job) or plain(job)
    for text, wanted in zip(listing.rows(jobs), expected, strict=True):
        assert text == wanted
    assert len(rendered) < len(jobs) / 2
