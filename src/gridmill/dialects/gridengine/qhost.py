"""`qhost`. Nodes report their slots and memory; what they do not report is shown as a dash."""

from collections import defaultdict
from collections.abc import Iterator

from gridmill.dialects.gridengine.command import Command, WordSyntax, check_options
from gridmill.dialects.gridengine.instances import Instance, instances
from gridmill.dialects.gridengine.layouts import XML_DECLARATION, rounded_bytes, table_date
from gridmill.dialects.gridengine.rows import priority, state_letters, tasks_text
from gridmill.dialects.gridengine.targets import Users, listed
from gridmill.dialects.markup import xml_attribute, xml_text
from gridmill.dialects.syntax import Arguments, Option
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.model.site import Node
from gridmill.model.text import printable, quoted
from gridmill.server.invocation import Invocation

_SYNTAX = WordSyntax(
    "qhost",
    "",
    "Show the nodes. NCPU is a node's slots.",
    [
        Option("h", "HOST,...", "only these"),
        Option("q", "", "with their queues"),
        Option("j", "", "with their jobs"),
        Option("u", "USER,...", "with these users' jobs"),
        Option("ncb", "", "leave out sockets, cores and threads"),
        Option("xml", "", "as XML"),
        Option("F", "[RESOURCES]", "with their resources (refused)"),
        Option("l", "RESOURCES", "only those that have these (refused)"),
    ],
)
_COLUMNS = {
    "arch_string": ("ARCH", "<12"),
    "num_proc": ("NCPU", ">4"),
    "m_socket": ("NSOC", ">4"),
    "m_core": ("NCOR", ">4"),
    "m_thread": ("NTHR", ">4"),
    "load_avg": ("LOAD", ">5"),
    "mem_total": ("MEMTOT", ">7"),
    "mem_used": ("MEMUSE", ">7"),
    "swap_total": ("SWAPTO", ">7"),
    "swap_used": ("SWAPUS", ">7"),
}
_JOB_HEADER = (
    "   job-ID  prior   name       user         state submit/start at     "
    f"queue      master ja-task-ID \n   {'-' * 94}\n"
)


async def _qhost(invocation: Invocation, arguments: Arguments) -> int:
    check_options(_SYNTAX, arguments)
    if arguments.operands and not arguments.has(["h"]):
        word = quoted(arguments.operands[0])
        raise RefusedError(Fault.USAGE, f"invalid option argument {word}; for one host, give -h")
    session, cluster = invocation.session, invocation.session.cluster()
    named = [*listed(arguments, "h"), *arguments.operands]
    wanted = (cluster.site.name if name == "localhost" else name for name in named)
    nodes = {node.name: node for node in map(cluster.site.node, wanted)} or cluster.site.nodes
    queues: defaultdict[str, list[Instance]] = defaultdict(list)
    for instance in instances(cluster) if arguments.has(["q"]) else ():
        queues[instance.host].append(instance)
    jobs: defaultdict[str, list[Job]] = defaultdict(list)
    if arguments.has(["j", "u"]):
        users = Users(listed(arguments, "u") or ["*"], session.caller.name)
        for name in nodes:
            held = [cluster.jobs[key] for key in sorted(cluster.loads[name].shares)]
            jobs[name] = users.own(session.visible(held))
    columns = [name for name in _COLUMNS if not (arguments.has(["ncb"]) and name[:2] == "m_")]
    as_xml = arguments.has(["xml"])
    header = _host_line("HOSTNAME", {name: _COLUMNS[name][0] for name in columns})
    invocation.write(
        f"{XML_DECLARATION}<qhost>\n" if as_xml else f"{header}{'-' * (len(header) - 1)}\n"
    )
    for name, node in (("global", None), *sorted(nodes.items())):
        values = _values(node, columns)
        if as_xml:
            invocation.write("".join(_elements(name, values, queues[name], jobs[name])))
        else:
            invocation.write(_host_line(name, values))
            invocation.write("".join(_lines(invocation, name, queues[name], jobs[name])))
        await invocation.flush_if_long()
    invocation.write("</qhost>\n" * as_xml)
    return 0


QHOST = Command(_SYNTAX, _qhost)


def _values(node: Node | None, columns: list[str]) -> dict[str, str]:
    values = dict.fromkeys(columns, "-")
    if node:
        values["num_proc"] = str(node.slots)
        values["mem_total"] = rounded_bytes(node.memory_bytes, 1) if node.memory_bytes else "-"
    return values


def _host_line(host: str, values: dict[str, str]) -> str:
    cells = (format(value, _COLUMNS[name][1]) for name, value in values.items())
    return f"{host:23} {' '.join(cells)}\n"


def _roles(job: Job, host: str) -> Iterator[str]:
    """Yield one for each slot that the job has on a host."""
    for position, share in enumerate(job.run.shares if job.run else ()):
        if share.node == host:
            yield "SLAVE" if position else "MASTER"
            yield from ["SLAVE"] * (len(share.slots) - 1)


def _lines(
    invocation: Invocation, host: str, queues: list[Instance], jobs: list[Job]
) -> Iterator[str]:
    def job_lines(job: Job, queue: str) -> Iterator[str]:
        assert job.run is not None
        lead = (
            f"   {job.key.number:7} {priority(job):7.5f} {printable(job.spec.name):10.10} "
            f"{job.owner.name:12.12} {state_letters(job):5} "
            f"{table_date(int(job.run.started_at), invocation.zone)} "
        )
        for role in _roles(job, host):
            yield f"{lead}{queue}{role:6} {tasks_text(job) or ' ' * 7}\n"
            lead = " " * len(lead)

    for each in queues:
        slots = f"0/{each.used_slots}/{each.slots}"
        yield f"   {each.queue:20} {each.types:5} {slots:13} {each.states}\n"
        for job in jobs:
            if job.spec.queue == each.queue:
                yield from job_lines(job, "")
    if jobs and not queues:
        yield _JOB_HEADER
        for job in jobs:
            yield from job_lines(job, f"{job.spec.queue + '@' + host:10.10} ")


def _elements(
    host: str, values: dict[str, str], queues: list[Instance], jobs: list[Job]
) -> Iterator[str]:
    def entries(tag: str, named: dict[str, str]) -> Iterator[str]:
        for name, value in named.items():
            yield f"   <{tag} name='{name}'>{xml_text(value)}</{tag.split()[0]}>\n"

    yield f" <host name='{xml_attribute(host)}'>\n"
    yield from entries("hostvalue", values)
    for each in queues:
        queue = xml_attribute(each.queue)
        named = {
            "qtype_string": each.types,
            "slots_used": str(each.used_slots),
            "slots": str(each.slots),
            "slots_resv": "0",
            "state_string": each.states,
        }
        yield f" <queue name='{queue}'>\n"
        yield from entries(f"queuevalue qname='{queue}'", named)
        yield " </queue>\n"
    for job in jobs:
        assert job.run is not None
        named = {
            "priority": f"'{priority(job):f}'",
            "qinstance_name": f"{job.spec.queue}@{host}",
            "job_name": job.spec.name,
            "job_owner": job.owner.name,
            "job_state": state_letters(job),
            "start_time": str(int(job.run.started_at)),
            **({"taskid": tasks_text(job)} if job.is_task else {}),
        }
        for role in _roles(job, host):
            yield f" <job name='{job.key.number}'>\n"
            yield from entries(f"jobvalue jobid='{job.key.number}'", named | {"pe_master": role})
            yield " </job>\n"
    yield " </host>\n"
