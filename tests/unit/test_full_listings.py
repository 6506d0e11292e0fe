"""Jobs that are listed together are, byte for byte, as each is when listed alone."""

import json
import random
from datetime import UTC
from functools import partial
from xml.etree import ElementTree

import pytest
from msgspec import msgpack

from gridmill.dialects.full.column import Column
from gridmill.dialects.full.listing import Batch
from gridmill.dialects.pbspro import attributes as pbspro
from gridmill.dialects.pbspro.layouts import Json, Lines
from gridmill.dialects.torque import attributes as torque
from gridmill.dialects.torque.render import Text, Xml
from gridmill.link import dial
from gridmill.model.details import Details, Output
from gridmill.model.ids import JobKey
from gridmill.model.indices import IndexSet
from gridmill.model.job import (
    Array,
    Condition,
    Depends,
    Event,
    Job,
    Owner,
    Run,
    Share,
    Spec,
    State,
)
from gridmill.model.outcome import Cause, Outcome, Usage

OWNERS = [Owner(uid, name, uid, name) for uid, name in enumerate(["ana", "ben"])]
PIECES = ["a", "run-17", "x" * 23, "/", ",", " ", "<&>", '"', "\\", "|", "é", "%s{}", "\n", "\x85"]
PIECES += ["%b", "\0"]
RESOURCES = [(("walltime", "01:00:00"),), (("mem", "2gb"), ("nodes", "2:ppn=2"))]
LAYOUTS = {
    "torque -f": (torque.job_attributes, Text("Job Id: ", wrap=True)),
    "torque -f -1": (torque.job_attributes, Text("Job Id: ", wrap=False)),
    "torque -x": (partial(torque.job_attributes, dated=False), Xml()),
    "pbspro -f": (partial(pbspro.job_attributes, typed=False), Text("Job Id: ", wrap=True)),
    "pbspro -F dsv": (partial(pbspro.job_attributes, typed=False), Lines("Job Id: ", "|")),
    "pbspro -F json": (partial(pbspro.job_attributes, typed=True), Json()),
}


def some_job(chance, number, oddity):
    """Return a job, its private half and its comment. Each has the usual value but by `oddity`."""

    def rarely(unusual, usual):
        return unusual if chance.random() < oddity else usual

    def text(most=9):
        return rarely("".join(chance.choices(PIECES, k=chance.randrange(most))), "usual")

    def data(most=9):
        return text(most).replace("\0", "").encode() + rarely(b"\xff", b"")

    def output():
        return Output(data(), rarely(b"/dev/null", data(5)), rarely("far", ""))

    at, tasks = rarely(chance.uniform(1e9, 2e9), 1.5e9), IndexSet(((1, 3, 1),))
    usage = Usage(chance.random() * 99, chance.random() * 99, chance.randrange(10**9))
    run = rarely(Run(at, (Share("n1", (0, 1)),), number, rarely((b"o", b"e"), ()), usage), None)
    outcome = rarely(Outcome(Cause.EXITED, at + 9, chance.randrange(2)), None)
    array = rarely(Array(tasks, tasks), None)
    job = Job(
        rarely(JobKey(number, chance.randrange(2)), JobKey(number)),
        rarely(*OWNERS),
        Spec("n" + text(14), rarely("long", "batch"), account=rarely(text(), "")),
        b"",
        submitted_at=at,
        changed_at=at + chance.randrange(3),
        eligible_at=rarely(0, at + 5),
        resources=rarely(chance.choice(RESOURCES), ()),
        state=State.FINISHED if outcome else State.RUNNING if run else State.QUEUED,
        depends=rarely(Depends((Condition(Event.ENDED, JobKey(number - 1)),)), Depends()),
        array=array,
        run=run,
        outcome=outcome,
    )
    details = Details(
        arguments=rarely((data(3), data(3)), ()),
        submit_folder=data(20),
        submit_arguments=data(40),
        stdout=output(),
        stderr=output(),
        output_stem=data(),
        join=rarely("oe", "n"),
        keep=rarely(chance.choice(["o", "e", "oe"]), "n"),
    )
    private = rarely((None, None), (details, msgpack.encode({b"A": data(30), b"B": data()})))
    return job, *private, rarely("", text())


def listed(layout_name, jobs):
    describe, layout = LAYOUTS[layout_name]
    columns = (Column(list(values)) for values in zip(*jobs, strict=True))
    ids = [job.id("head1") for job, *_ in jobs]
    rows = layout.records(ids, describe(Batch(*columns, "head1", UTC, 2e9)))
    return b"".join(dial.expanded(rows.encode())).decode()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("oddity", [0, 0.02, 0.5, 1])
def test_jobs_are_listed_together_as_each_is_alone(layout, oddity):
    chance = random.Random(f"{layout} {oddity}")
    for size in (2, 3, 3, 40):
        jobs = [some_job(chance, number, oddity) for number in range(1, size + 1)]
        assert listed(layout, jobs) == "".join(listed(layout, [job]) for job in jobs)


def test_users_text_stays_text():
    chance = random.Random(1)
    jobs = [some_job(chance, number, 0.5) for number in range(1, 200)]
    members = json.loads("{" + listed("pbspro -F json", jobs).removeprefix(",") + "}")
    assert [each["Job_Name"] for each in members.values()] == [job.spec.name for job, *_ in jobs]
    assert len(ElementTree.fromstring(f"<Data>{listed('torque -x', jobs)}</Data>")) == len(jobs)
    assert listed("pbspro -F dsv", jobs).count("\n") == len(jobs)
    assert listed("torque -f", jobs).count("\n\n") == len(jobs)
