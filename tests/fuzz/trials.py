"""Asking for a given amount of something, as a user would. A refusal is a `GridmillError`."""

import os
from contextlib import ExitStack, closing
from itertools import chain, repeat
from pathlib import Path
from tempfile import mkdtemp

from msgspec import msgpack

from grid import support
from gridmill import Client, GridmillError
from gridmill.broker.api import CHUNK_BYTES, InputChunk, Upload
from gridmill.grid import Snapshot
from gridmill.link import api, dial
from gridmill.model import limits
from gridmill.model.attempt import InputFile
from gridmill.model.limits import MIB
from harness import jdl
from harness.attempts import Sender
from harness.cluster import Cluster, number
from harness.waiting import eventually
from harness.web import Web

TRUE = 'Executable = "/bin/true";'


def parts(total, size):
    return [*repeat(size, total // size), *filter(None, [total % size])]


def require(is_accepted, complaint):
    if not is_accepted:
        raise GridmillError(complaint)


def command(site, *words, **options):
    result = site.run(*words, **options)
    require(result.returncode == 0, result.stderr)
    return result.stdout.strip()


def held(site, *options, script="true", **more):
    return command(site, "qsub", "-h", *options, stdin=script, **more)


def in_grid_engine(site, *options):
    return number(held(site, "-cwd", "-terse", *options, env={"GRIDMILL_DIALECT": "sge"}))


def directed(site, directives):
    return held(site, script="".join(f"#PBS {each}\n" for each in directives))


def prints(site, expected, script, *options, **more):
    assert site.output(command(site, "qsub", *options, stdin=script, **more)) == f"{expected}\n"


def folder_of(site, sizes):
    folder = Path(mkdtemp(dir=site.work))
    for name, size in enumerate(sizes):
        with open(folder / str(name), "wb") as file:
            file.truncate(size)
    return folder


def environment(site, size):
    variables = {f"V{name:04}": "x" * each for name, each in enumerate(parts(size, 10_000))}
    prints(site, 10_000, "echo ${#V0000}", "-V", env=variables)


def variable(site, size):
    job = site.client.submit("echo ${#V}", env={"V": "x" * (size - 1)}, stdout=site.work)
    assert site.output(job) == f"{size - 1}\n"


def staged_entries(site, count, folder):
    job = site.qsub("find $TMPDIR/in | wc -l", "-W", f"stagein=$TMPDIR/in@localhost:{folder}")
    ended = site.client.wait(job)
    require(ended.exit_status == 0, ended.comment)
    assert site.output(job) == f"{count}\n"


def node_with(site, setting):
    command(site, "qmgr", "-c", f"create node spare {setting}")
    site.qmgr("delete node spare")


def nodes_file(site, count):
    content = "".join(f"n{name} np=2\n" for name in range(count)).encode()
    errors = site.client.adopt([api.SiteFile("nodes", "nodes", content)]).errors
    require(not errors, str(errors))


def queue_name(site, size):
    command(site, "qmgr", "-c", f"create queue {'q' * size}")
    site.qmgr(f"delete queue {'q' * size}")


def qconf_keys(site, count):
    """An import passes over the keys that only other forks have."""
    content = "pe_name orte\n" + "".join(f"key{name} 1\n" for name in range(count))
    errors = site.client.adopt([api.SiteFile("qconf", "orte", content.encode())]).errors
    require(not errors, str(errors))


def requested_properties(site, count):
    names = ",".join(f"p{name}" for name in range(count))
    site.qmgr(f"set node {site.name} properties = {names}")
    in_grid_engine(site, "-l", names)


def exempt_programs(site, count):
    programs = ":".join(f"/opt/absent/{name}" for name in range(count))
    attribute = "server configuration.execd_params"
    command(site, "qmgr", "-c", f"set {attribute} = 'EXEMPT_PROGRAMS={programs}'")
    site.qmgr(f"unset {attribute}")


def options_file(site, text):
    (site.work / "options").write_text(text)
    in_grid_engine(site, "-@", "options")


def home_path(_site, size):
    with closing(Cluster()) as other:
        room = size - len(bytes(other.root))
        home = f"{other.root}{''.join('/'.ljust(each, 'x') for each in parts(room, 201))}"
        os.makedirs(os.path.dirname(home), exist_ok=True)
        command(other, "gridmill", "up", "--slots", 1, env={"GRIDMILL_HOME": home})
        other.ok("gridmill", "down", env={"GRIDMILL_HOME": home})


def beside_open_requests(site, sizes, *arguments):
    """Run `qstat` while other connections have each announced a request of that size."""
    site.client.close()
    try:
        with ExitStack() as stack:
            for size in sizes:
                connection = stack.enter_context(closing(dial.Connection(bytes(site.home.path))))
                connection.socket.sendall((size + 1).to_bytes(dial.LENGTH_BYTES) + dial.CALL)
            command(site, "qstat", *arguments)
    finally:
        eventually(lambda: site.run("qstat", *arguments).returncode == 0)


def web_request(site, size):
    with closing(Web(site)) as web:
        answer = web.request(f"/{web.token}/api/match", '{"jdl": "Rank = 1"}'.ljust(size))
    require(answer.status == 200, answer.text)


def registered(site, text):
    """A notice counts as a refusal, since it says that the job is not as it was asked for."""
    with Client(site.home.path, on_notice=(notices := []).append) as client:
        job = client.grid.submit(text, register_only=True)
        if notices:
            client.grid.cancel(job)
    require(not notices, str(notices))


def input_sandbox(site, _amount, folder):
    job = site.client.grid.submit(jdl.shell("cat [0-9]* | wc -c", f'InputSandbox = "{folder}/*"'))
    size = sum(path.stat().st_size for path in folder.iterdir())
    assert jdl.outputs(site, job) == {"out": f"{size}\n"}


def output_sandbox(site, files, size):
    text = f"""Executable = "/bin/sh"; OutputSandbox = "*.dat";
        Arguments = "-c 'seq -f %g.dat {files} | xargs truncate -s {size}'" """
    job = jdl.ended(site, site.client.grid.submit(text))
    require([each for _, each in job.outputs] == [size] * files, job.reason)


def sweep(site, size):
    jobs = f'JobType = "parametric"; Parameters = {-(-size // 10_000)};'
    registered(site, f'{TRUE} {jobs} Arguments = "{"x" * 10_000}"')


def dag(site, dependencies):
    """Each node of one layer waits for up to a thousand of another."""
    rows = parts(dependencies, 1000)
    names = [f"a{each}" for each in range(1000)]
    pairs = ",".join(f"{{ {{{','.join(names[:size])}}}, b{at} }}" for at, size in enumerate(rows))
    nodes = ";".join(
        f"{name} = [{TRUE}]" for name in (*names, *map("b{}".format, range(len(rows))))
    )
    registered(site, f'Type = "dag"; Nodes = [{nodes}]; Dependencies = {{{pairs}}}')


def users_inputs(site, total):
    """A file counts in full from its first chunk, so the rest need not be sent."""
    chunks = [
        InputChunk(at.to_bytes(16) + size.to_bytes(16), size, 0, bytes(min(size, CHUNK_BYTES)))
        for at, size in enumerate(parts(total, limits.SANDBOX_BYTES))
    ]
    site.client.grid._ask(Upload(chunks), msgpack.Decoder(api.Reply[None]))


def brokers_inputs(site, total):
    """Files that there is room for are asked for. None is sent, so no job is taken."""
    sender = Sender(site.home)
    files = [
        InputFile("a", sender.file("a", str(at)).digest, size)
        for at, size in enumerate(parts(total, limits.SANDBOX_BYTES - 1000))
    ]
    refusals = sender.submit(*(sender.attempt(inputs=[file]) for file in files))
    require(all(sender.reads[file.digest] for file in files), str(set(refusals.values())))


def file_of_ids(site, size):
    job = site.client.grid.submit(TRUE, register_only=True)
    site.client.grid.cancel(job)
    (site.work / "ids").write_text((f"{job}\n" * (size // (len(job) + 1))).ljust(size))
    assert job in command(site, "glite-wms-job-status", "-i", "ids")


def matched(_site, text):
    assert len(Snapshot.from_ldif(support.SITE).match(text)) == 3


def padded(text, size):
    """Return a JDL with so many characters, in attributes that nothing reads."""
    lines = (f'a{name:07} = "{"x" * 86}";\n' for name in range((size - len(text)) // 101))
    return "".join([text, *lines]).ljust(size)


def loaded(*entries):
    grid = support.snapshot(support.ce("a"), *entries)
    assert grid.ces == ("a",)
    return grid


def ldif_entry(_site, size):
    head = f"dn: GlueSEUniqueID=se,{support.BASE}"
    lines = (f"\nGlueForeignKey: {name:083}" for name in range((size - len(head)) // 100))
    loaded("".join([head, *lines]).ljust(size))


def ldif_source(_site, size):
    class Endless:
        name, has_lines = "endless", True

        def read(self):
            head, filler = support.ce("a"), support.entry("o=other", a="x" * 2**14)
            whole = filler * (MIB // len(filler))
            tail = "\n" * ((size - len(head)) % len(whole))
            return chain([head], repeat(whole, (size - len(head)) // len(whole)), [tail])

    assert Snapshot([Endless()]).ces == ("a",)


def warnings(_site, count):
    found = loaded(support.entry(f"GlueSEUniqueID=se,{support.BASE}", GlueSEPort=["x"] * count))
    last = str(found.warnings[-1])
    require(len(found.warnings) == count and "GlueSEPort" in last, last)
