"""Every kind of message, made up or damaged, at each door of a real server.

It must answer or hang up, go on serving, and log no traceback. Its node's agent is gone, so
nothing that is submitted runs.
"""

import socket
from contextlib import closing, suppress
from random import Random

import pytest
import zmq
from msgspec import msgpack

from gridmill import RefusedError, State
from gridmill.broker import api as broker_api
from gridmill.link import api, dial, files, node, site
from gridmill.link.frames import pack
from gridmill.link.network import greeting, streams
from gridmill.link.sockets import connect_to
from gridmill.model.attempt import Cores, Program, Work
from gridmill.model.outcome import Cause
from gridmill.model.site import Declaration
from gridmill.model.text import to_bytes
from harness.attempts import MYSELF
from harness.cluster import Cluster, number
from harness.fuzzing import mutated, mutated_bytes
from harness.messages import Forger
from harness.ports import free_port
from harness.waiting import eventually

TRUE = 'Executable = "/bin/true";'
WORK = {
    "program": [Program("/bin/true")],
    **{name: [()] for name in ("environment", "inputs", "outputs")},
    "cores": [Cores(), lambda forger: forger.message(Cores)],
}


class Target(Cluster):
    def start(self):
        self.address = f"127.0.0.1:{free_port()}"
        self.ok("gridmill", "up", "--slots", 2, "--listen", self.address)
        self.kill("agent")
        self._logged = {}

    def exchange(self, door, data):
        """Send it all, and return all that is answered."""
        with connect_to(door) as connection:
            return hang_up(connection, data)

    def check(self):
        self.client.status()
        for log in self.home.state.glob("*.log"):
            text = log.read_bytes()
            news, self._logged[log] = text[self._logged.get(log, 0) :], len(text)
            assert b"Traceback" not in news, news.decode()

    def call(self, body):
        """A request to wait is given a moment, and then hung up on."""
        with closing(dial.Connection(bytes(self.home.path))) as connection:
            connection.send(dial.CALL, dial.PROTOCOL + body)
            connection.socket.settimeout(0.05 if b"timeout_seconds" in body else 60)
            try:
                assert connection.receive()[0] in (dial.REPLY, dial.REFUSAL)
            except TimeoutError:
                assert b"timeout_seconds" in body
        self.check()


def hang_up(connection, data):
    connection.settimeout(60)
    answer = b""
    with suppress(ConnectionError):
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        while piece := connection.recv(65536):
            answer += piece
    return answer


def framed(body):
    return len(body).to_bytes(dial.LENGTH_BYTES) + body


def new_id(_forger):
    return dial.request_id()


@pytest.fixture
def target():
    with closing(Target()) as cluster:
        cluster.start()
        yield cluster


def test_a_rerun_under_the_id_of_an_empty_submission_is_refused(target):
    target.client.cancel(job := target.client.submit("true"))
    nothing = api.Submit([], "", [], {}, {}, b"/", 0o022, None)
    for request in (nothing, api.Rerun(job, only_failed=False, hold=False)):
        target.call(msgpack.encode(api.Call(b"the same", request)))
    assert len(target.client.jobs()) == 1


def test_any_call_is_answered(fuzz, target):
    jobs = [target.client.submit("true", **each) for each in ({}, {"array": "1-3"}, {})]
    target.client.cancel(jobs[-1])
    usual = {
        "request_id": [new_id],
        "id": [*jobs, "2[1]"],
        "ids": [jobs, jobs[:1], ["2[2]"]],
        "nodes": [[target.name]],
        "scripts": [[b"true"], [("a", b"#PBS -h")]],
        "options": [[], [b"-h"]],
        "keywords": [[]],
        "defaults": [b""],
        "variables": [{}],
        "folder": [bytes(target.work)],
        "limit": [5],
        "name": ["hub"],
        "broker": ["hub"],
        "lifetime_seconds": [60.0],
        "content": [b"n1 np=2", b"set server keep_completed = 600"],
    }
    fuzz(lambda random: Forger(random, **usual).encoded(api.Call), target.call, 400)
    assert [each.id for each in target.client.jobs(jobs)] == jobs


def test_any_request_to_the_broker_is_answered(fuzz, target):
    grid = target.client.grid
    sweep = f'{TRUE} JobType = "parametric"; Parameters = 2'
    jobs = [grid.submit(TRUE), grid.submit(sweep, register_only=True), grid.submit(TRUE)]
    grid.cancel(jobs[-1])
    usual = WORK | {
        "id": jobs,
        "ids": [jobs, jobs[:1]],
        "descriptions": [lambda forger: [forger.message(broker_api.Description)]],
        "plans": [lambda forger: [forger.message(broker_api.Plan)]],
        "demands": [lambda forger: [forger.message(broker_api.Demand)]],
        "work": [Work(Program("/bin/true"))],
        "demand": [0],
        "text": ["Requirements = true", "Rank = random(3); FuzzyRank = true"],
        "submit_to": [""],
        "vo": [""],
        "successors": [{}, {0: [0]}],
        "digest": [bytes(32)],
    }

    def make(random):
        kind = random.choice([broker_api.Request, broker_api.Submit])
        return Forger(random, **usual).encoded(kind)

    def check(request):
        target.call(msgpack.encode(api.Call(dial.request_id(), api.ToBroker(request))))

    broker = target.pid_of("broker")
    fuzz(make, check, 200)
    assert {each.id for each in grid.jobs()} >= set(jobs)
    assert target.pid_of("broker") == broker


def test_any_command_and_any_noise_is_answered(fuzz, target):
    job = target.qsub("true", "-h")
    heading = f"\0{target.work}\0{0o22}\0{3600}\0\0\0"
    commands = [
        f"qsub{heading}-h",
        f"qstat{heading}-f\0{job}",
        f"{dial.FOLLOWER}{heading}{job}",
        f"{dial.ATTACHER}{heading}{job}\0first\0qsub",
    ]

    def make(random):
        body = b"%d\0%b" % (random.getrandbits(64), to_bytes(mutated(random, commands)))
        answers = (dial.frame(dial.ANSWER, each) for each in (b"A=1\0", b"true", b""))
        data = dial.frame(dial.COMMAND, dial.PROTOCOL + body) + b"".join(answers)
        return data if random.randrange(3) else mutated_bytes(random, [data])

    def check(data):
        target.exchange(target.home.socket, data)
        target.check()

    fuzz(make, check, 300)
    assert target.attributes(job)["job_state"] == "H"


def test_whatever_a_node_reports_its_job_can_be_shown(fuzz, target):
    """Each case is a new node, which is given the one job that waits."""
    usual = {"protocol": [node.NODE_PROTOCOL], "cause": [Cause.EXITED], "undelivered": [None]}

    def check(seed):
        name, client = f"n{seed}", target.client
        with connect_to(target.home.node_socket) as link:
            link.settimeout(60)
            link.sendall(pack(node.Hello(node.NODE_PROTOCOL, name, Declaration(1), 2**30, [])))
            link.recv(1)
            job = client.submit("true")
            eventually(lambda: target.state(job) is State.RUNNING)
            run = node.RunId(int(number(job)), -1, 1)
            forger = Forger(Random(seed), run=[run], runs=[[run]], **usual)
            reach = framed(forger.encoded(files.Visit | files.Answer | files.End))
            target.exchange(target.home.files_socket, reach)
            kinds = (node.Started, node.Measured, node.Report, node.Ended)
            hang_up(link, b"".join(framed(forger.encoded(each)) for each in kinds))
        for ask in (client.why, client.story, lambda _: client.usage(period="day")):
            ask(job)
        command = b"\0".join([b"", b"qstat", b"/", b"0", b"0", b"", b"", b"-f", job.encode()])
        target.exchange(target.home.socket, dial.frame(dial.COMMAND, dial.PROTOCOL + command))
        client.cancel(job)
        with suppress(RefusedError):
            client.declare_lost(name)
        client.remove_nodes(name)
        target.check()

    fuzz(lambda random: random.getrandbits(48), check, 30)


def test_any_request_of_a_broker_is_answered(fuzz, target):
    keys = [f"key{each}" for each in range(40)]
    usual = WORK | {
        "key": keys,
        "keys": [keys[:3], keys[3:9]],
        "job_id": ["https://hub:9000/a"],
        "submitter": [MYSELF],
        "queue": ["batch"],
    }

    def make(random):
        forger = Forger(random, **usual)
        kinds = (random.choice([site.Request, site.Submit]), site.Content, site.Content)
        return b"".join(framed(forger.encoded(each)) for each in kinds)

    def check(data):
        target.exchange(target.home.site_socket, pack(site.Hello("hub")) + data)
        target.check()

    fuzz(make, check, 300)
    assert target.client.jobs()


def test_any_greeting_and_any_stream_of_another_host_is_answered(fuzz, target):
    token = greeting.Token.parse(target.client.token())
    own = greeting.Heading()
    usual = {"protocol": [own.protocol], "version": [own.version], "stream": [1, 2]}

    def make(random):
        name = f"host{random.getrandbits(32)}"
        forger = Forger(
            random,
            **usual,
            name=[name],
            token=[token.secret],
            # With either of these, the server would ask this machine's own munged.
            credential=[],
            uses_munge=[],
            data=[
                lambda forger: framed(forger.encoded(node.Hello)),
                lambda forger: framed(forger.encoded(files.Message)),
                dial.frame(
                    dial.CALL, dial.PROTOCOL + msgpack.encode(api.Call(b"", api.Describe()))
                ),
            ],
        )
        sound = msgpack.encode(greeting.Greeting(name=name, token=token.secret))
        first = random.choice([sound, forger.encoded(greeting.Greeting)])
        opening = msgpack.encode([forger.message(streams.Open)])
        return [first, opening, *(forger.encoded(streams.FRAMES.type) for _ in range(4))]

    def check(frames):
        with context.socket(zmq.DEALER) as host:
            host.curve_publickey, host.curve_secretkey = zmq.curve_keypair()
            host.curve_serverkey, host.rcvtimeo = token.server_key.encode(), 60_000
            host.linger = 1000
            host.connect(f"tcp://{target.address}")
            host.send(frames[0])
            host.recv()
            for frame in frames[1:]:
                host.send(frame)
        target.check()

    with zmq.Context() as context:
        fuzz(make, check, 60)
    assert len(target.client.status().nodes) >= 1
