"""`qstat`."""

from collections import defaultdict
from collections.abc import Iterable

from gridmill.dialects.choice import Claim
from gridmill.dialects.gridengine import jobinfo, rows
from gridmill.dialects.gridengine.command import Command, WordSyntax, check_options
from gridmill.dialects.gridengine.instances import Instance, Queues, instances
from gridmill.dialects.gridengine.layouts import XML_DECLARATION, Layout
from gridmill.dialects.gridengine.targets import Users, listed
from gridmill.dialects.markup import Element, xml_lines
from gridmill.dialects.pages import page
from gridmill.dialects.syntax import Arguments, Option
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.model.text import quoted
from gridmill.server.invocation import Invocation
from gridmill.server.session import in_pieces

_SYNTAX = WordSyntax(
    "qstat",
    "",
    "Show your unfinished jobs. States: qw waiting, hqw held, Eqw in error, r running, "
    "dr being deleted; R marks a job that has been rerun.",
    [
        Option("j", "[JOB,...]", "all about these jobs, by id or name; alone, why jobs wait"),
        Option("u", "USER,...", "these users' jobs; '*' for everyone's"),
        Option("s", "STATES", "only jobs that are p pending, r running, h held or z finished"),
        Option("q", "QUEUE,...", "only these queues, or QUEUE@HOST"),
        Option("f", "", "by queue instance"),
        Option("ne", "", "with -f, leave out instances that have no jobs"),
        Option("g", "c|d|t", "a row for each queue (c), array task (d) or slot (t)"),
        Option("t", "", "the same as -g t"),
        Option("r", "", "with what each job asks for"),
        Option("ext", "", "with projects and CPU time"),
        Option("urg", "", "with the columns of urgency, which hold 0"),
        Option("pri", "", "with priorities"),
        Option("xml", "", "as XML"),
        Option("ncb", "", "leave out core binding (has no effect)"),
        Option("explain", "STATE", "why a queue is in a state (refused)"),
        Option("F", "[RESOURCES]", "with each instance's resources (refused)"),
        Option("l", "RESOURCES", "only queues that have these (refused)"),
        Option("pe", "NAME,...", "only queues with these parallel environments (refused)"),
        Option("qs", "STATES", "only queues in these states (refused)"),
        Option("U", "USER,...", "only queues that these users may use (refused)"),
    ],
)
_XML_START = XML_DECLARATION + "<job_info>\n"
_INSTANCE_HEADER = (
    "queuename                      qtype resv/used/tot. load_avg arch          states\n"
)
_INSTANCE_RULE = "-" * 81 + "\n"
_PENDING_BANNER = f"\n{'#' * 76}\n{' - PENDING JOBS' * 5}\n{'#' * 76}\n"
_QUEUE_HEADER = (
    "CLUSTER QUEUE                   CQLOAD   USED    RES  AVAIL  TOTAL aoACDS  cdsuE  \n"
    f"{'-' * 80}\n"
)


def _claim(words: list[str]) -> Claim:
    if not {"-xml", "-j", "-g", "-help"}.isdisjoint(words):
        return Claim.CERTAIN
    try:
        arguments = _SYNTAX.parse(words)
    except RefusedError:
        return Claim.UNLIKELY
    if arguments.operands:
        return Claim.UNLIKELY
    has_states = rows.STATE_LIST.fullmatch(arguments.get("s") or "")
    is_own = has_states or arguments.has(["ext", "urg", "pri", "ncb", "explain"])
    return Claim.LIKELY if is_own else Claim.NONE


async def _qstat(invocation: Invocation, arguments: Arguments) -> int:
    check_options(_SYNTAX, arguments)
    if arguments.has(["j"]):
        jobs = [*listed(arguments, "j"), *arguments.operands]
        return await jobinfo.show(invocation, jobs, xml=arguments.has(["xml"]))
    if arguments.operands:
        word = quoted(arguments.operands[0])
        raise RefusedError(Fault.USAGE, f"invalid option argument {word}; for one job, give -j")
    groups = "".join(listed(arguments, "g")) + "t" * arguments.has(["t"])
    if groups.strip("cdt"):
        raise RefusedError(Fault.BAD_VALUE, f"-g takes c, d or t, not {quoted(groups)}")
    layout = Layout(
        invocation.zone,
        xml=arguments.has(["xml"]),
        by_instance=arguments.has(["f"]),
        by_slot="t" in groups,
        requests=arguments.has(["r"]),
        extended=arguments.has(["ext"]),
        urgency=arguments.has(["urg"]),
        priorities=arguments.has(["pri"]),
    )
    session, entries = invocation.session, listed(arguments, "q")
    queues = Queues(session.site, entries) if entries else None
    names = queues.names(session.cluster()) if queues else None
    if names is not None and not names:
        known = ", ".join(session.site.queues)
        detail = f"no queue matches {quoted(','.join(entries))}; there is {known or 'none'}"
        raise RefusedError(Fault.UNKNOWN_QUEUE, detail)
    if "c" in groups:
        _show_queues(invocation, instances(session.cluster(), queues), xml=layout.xml)
        return 0
    users = Users(listed(arguments, "u") or ["$user"], session.caller.name)
    chosen = rows.in_states(users.own(session.in_memory()), arguments.get("s"))
    if queues and names:
        chosen = [job for job in chosen if job.spec.queue in names and _runs_in(queues, job)]
    running, waiting = rows.running_rows(chosen), rows.waiting_rows(chosen)

    invocation.write(f"{_XML_START}  <queue_info>\n" * layout.xml)
    if layout.by_instance:
        shown = instances(session.cluster(), queues)
        await _show_instances(invocation, layout, shown, running, empty=not arguments.has(["ne"]))
    else:
        invocation.write(layout.header() if (running or waiting) and not layout.xml else "")
        await _show_rows(invocation, layout, running)
    if layout.xml:
        invocation.write("  </queue_info>\n  <job_info>\n")
    elif layout.by_instance and waiting:
        invocation.write(_PENDING_BANNER)
    await _show_rows(invocation, layout, rows.task_by_task(waiting) if "d" in groups else waiting)
    invocation.write("  </job_info>\n</job_info>\n" * layout.xml)
    return 0


QSTAT = Command(_SYNTAX, _qstat, _claim)


def _runs_in(queues: Queues, job: Job) -> bool:
    return not job.run or any(queues.include(job.spec.queue, each.node) for each in job.run.shares)


async def _show_rows(invocation: Invocation, layout: Layout, jobs: Iterable[Job]) -> None:
    for piece in in_pieces(jobs):
        invocation.write(page(layout, piece, layout.rows))
        await invocation.flush_if_long()


async def _show_instances(
    invocation: Invocation, layout: Layout, shown: list[Instance], jobs: list[Job], *, empty: bool
) -> None:
    held: defaultdict[tuple[str, str], list[Job]] = defaultdict(list)
    for job in jobs:
        for share in job.run.shares if job.run else ():
            held[job.spec.queue, share.node].append(job)
    header = _INSTANCE_HEADER
    for each in shown:
        if not (empty or held[each.queue, each.host]):
            continue
        text = layout.rows(held[each.queue, each.host], each.host)
        if layout.xml:
            elements: list[Element] = [
                ("name", each.name),
                ("qtype", each.types),
                ("slots_used", each.used_slots),
                ("slots_resv", 0),
                ("slots_total", each.slots),
                *[("state", each.states)] * bool(each.states),
            ]
            text = "".join(f"  {line}" for line in text.splitlines(keepends=True))
            invocation.write(f"    <Queue-List>\n{xml_lines(elements, 3)}{text}    </Queue-List>\n")
        else:
            slots = f"0/{each.used_slots}/{each.slots}"
            invocation.write(
                f"{header}{_INSTANCE_RULE}{each.name:30.30} {each.types:5} {slots:14} "
                f"{'-NA-':8} {'-NA-':13} {each.states}\n{text}"
            )
            header = ""
        await invocation.flush_if_long()


def _show_queues(invocation: Invocation, shown: list[Instance], *, xml: bool) -> None:
    by_queue: defaultdict[str, list[Instance]] = defaultdict(list)
    for each in shown:
        by_queue[each.queue].append(each)
    invocation.write(_XML_START if xml else _QUEUE_HEADER)
    for name, members in by_queue.items():
        slots = {
            "used": sum(each.used_slots for each in members),
            "resv": 0,
            "available": sum(each.free_slots for each in members if not each.states),
            "total": sum(each.slots for each in members),
            "temp_disabled": sum(each.slots for each in members if each.states == "a"),
            "manual_intervention": sum(each.slots for each in members if each.states.strip("a")),
        }
        if xml:
            summary: list[Element] = [("name", name), *slots.items()]
            invocation.write(xml_lines([("cluster_queue_summary", summary)], 1))
        else:
            cells = "".join(f"{count:6} " for count in slots.values())
            invocation.write(f"{name:30.30} {'-NA-':>7} {cells}\n")
    invocation.write("</job_info>\n" * xml)
