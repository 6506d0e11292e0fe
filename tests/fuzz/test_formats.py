"""Damaged frames, streams, tokens, journals and marks, given straight to what reads them."""

import asyncio
from contextlib import suppress

import pytest
from msgspec import json, msgpack
from msgspec.structs import replace

from gridmill.engines.marks import Mark
from gridmill.link import dial, files, node, sessions, site
from gridmill.link.frames import ProtocolError, Unpacker
from gridmill.link.network import streams
from gridmill.link.network.greeting import Token
from gridmill.link.node import Ended, Forget, RunId
from gridmill.model.errors import SetupError
from gridmill.model.ids import JobKey
from gridmill.model.job import Job, Owner, Spec
from gridmill.model.outcome import Cause, Outcome
from gridmill.model.text import printable, to_bytes
from gridmill.model.units import format_time
from gridmill.node import records
from gridmill.node.journal import Journal
from harness.fuzzing import inflated, mutated, mutated_bytes
from harness.messages import Forger

OWNER = Owner(1, "a", 1, "a")
DECODERS = {
    "orders": node.ORDERS,
    "reports": node.REPORTS,
    "to a shepherd": records.SHEPHERD_ORDERS,
    "from a shepherd": records.SHEPHERD_REPORTS,
    "files": files.MESSAGES,
    "to a site": site.REQUESTS,
    "from a site": site.REPLIES,
}


@pytest.mark.parametrize("decoder", DECODERS.values(), ids=DECODERS)
def test_a_frame_is_a_message_or_a_protocol_error(fuzz, decoder):
    def check(body):
        assert len(Unpacker(decoder).feed(len(body).to_bytes(dial.LENGTH_BYTES) + body)) == 1

    fuzz(lambda random: Forger(random).encoded(decoder.type), check, 200, refusals=ProtocolError)


def test_a_frame_on_a_link_is_obeyed_or_a_protocol_error(fuzz):
    async def receive(frames):
        def accept(news):
            if isinstance(news, streams.Open):
                link.accept(news, asyncio.Protocol())
                link.open[news.stream].write(bytes(streams.WINDOW_BYTES + 1))

        link = streams.Streams(lambda _: None, accept)
        for frame in frames:
            with suppress(ProtocolError):
                link.receive(frame)
        link.end()
        assert not link.open

    def make(random):
        forger = Forger(random, stream=[1, 2])
        return [forger.encoded(streams.FRAMES.type) for _ in range(10)]

    with asyncio.Runner() as runner:
        fuzz(make, lambda frames: runner.run(receive(frames)), 100)


def test_a_damaged_session_gives_requests_or_a_value_error(fuzz):
    request, sender = sessions.Request(b"name"), sessions.Conversation()
    request.arguments, request.tasks, request.winsize = [b"true"], [[b"A=1"], []], bytes(8)
    sender.restart(dial.frame(b"?", request.packed()))
    sender.post(sessions.STDIN, b"typed")
    sender.post(sessions.OVER)

    def check(data):
        receiver = sessions.Conversation()
        for _, body in receiver.receive(data)[:1]:
            assert sessions.Request.unpacked(body).tasks

    check(sent := bytes(sender.unsent))
    fuzz(lambda random: mutated_bytes(random, [sent]), check, 300, refusals=ValueError)


def test_a_damaged_token_is_refused(fuzz):
    token = str(Token("0" * 40, bytes(range(16))))
    fuzz(lambda random: mutated(random, [token]), Token.parse, 300, refusals=SetupError)


def test_a_damaged_line_of_the_journal_costs_only_itself(fuzz, tmp_path):
    first, middle, last = (
        records.RunRecord(RunId(number, -1, 1), OWNER, "t", b"/s", "s", "s", "b", 1.5, 2)
        for number in (1001, 5, 1002)
    )
    ended = Ended(middle.run, Outcome(Cause.EXITED, 2.5, 0))
    entries = [middle, replace(middle, ended=ended), Forget(middle.run)]
    lines = [json.encode(each).decode() for each in entries]
    lines.append(lines[0].replace("{", '{"later":' + "[" * 5000 + "]" * 5000 + ",", 1))
    Journal(path := tmp_path / "journal")
    header = path.read_bytes()

    def check(line):
        path.write_bytes(
            b"\n".join([header, json.encode(first), to_bytes(line), json.encode(last)])
        )
        runs = Journal(path).runs
        assert (runs[first.run], runs[last.run]) == (first, last)

    fuzz(lambda random: mutated(random, lines), check, 300)
    fuzz(lambda random: inflated(random, lines, 50_000), check, 10)


def test_whatever_an_owner_writes_in_a_mark_stays_within_the_job(fuzz):
    job = Job(JobKey(1), OWNER, Spec("a"), b"", 10.0, 10.0, (("procs", "4"),))
    notes = (
        "hosts=n1 n2|slots=3 1|started=12|pid=77|output3=/o|start3=5|output4=/e|signal=9|cpu=1|"
        "kilobytes=9|status=137|times=0m0.1s 0m0.2s\n1m2.5s 0m0.5s|walltime=over|ended=15"
    )
    marks = ["".join(f"\0{note}\0" for note in notes.split("|")), "\0withdrawn=\0"]

    def check(text):
        mark = Mark(to_bytes(text))
        outcome, run = mark.outcome(None, "Slurm", 20.0), mark.run(job, 20.0)
        msgpack.encode((outcome, run))
        assert outcome.detail == printable(outcome.detail)
        format_time(outcome.ended_at)
        if run:
            format_time(run.started_at)
            assert 1 <= sum(len(share.slots) for share in run.shares) <= 4
            assert 0 <= run.usage.wall_seconds <= 10

    fuzz(lambda random: mutated(random, marks), check, 1000)
    fuzz(lambda random: inflated(random, marks, 50_000), check, 10)
