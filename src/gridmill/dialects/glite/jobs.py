"""What the job commands print. Scripts scrape it, so the fixed strings are gLite's."""

import time
from collections.abc import Iterable, Iterator, Sequence

from gridmill.broker.api import Event, GridJob, GridState
from gridmill.model.text import printable

ID_FILE_HEADER = "###Submitted Job Ids###"
WIDTH = 74
_CANCEL_WIDTH = 88
_OUTPUT_WIDTH = 80
_EDG_STARS = "*" * 61
_SOURCES = {
    "RegJob": "NetworkServer",
    "Clear": "NetworkServer",
    "Transfer": "JobController",
    "Running": "LogMonitor",
    "Done": "LogMonitor",
}
_DETAILS = {"Match": "Dest id", "Running": "Node"}


def titled_rule(title: str, width: int = WIDTH) -> str:
    side = "=" * (width // 2 - len(title) // 2 - 1)
    return f"{side} {title} {side}"


def _framed(command: str, lines: Iterable[str], width: int = WIDTH) -> str:
    return "\n".join(
        ["", titled_rule(f"{command} Success", width), "", *lines, "", "=" * width, ""]
    )


def connecting(service: str) -> str:
    return f"\nConnecting to the service {printable(service)}\n"


def saved(what: str, path: str) -> list[str]:
    return [f"The {what} has been saved in the following file:", printable(path)]


def submitted(command: str, job_id: str, id_file: str | None, verb: str = "submitted") -> str:
    receiver = "Network Server" if _is_edg(command) else "WMProxy"
    lines = [f"The job has been successfully {verb} to the {receiver}", "Your job identifier is:"]
    lines += ["", job_id, *(["", *saved("job identifier", id_file)] if id_file else [])]
    return _framed(command, lines)


def delegated(command: str, service: str, delegation: str) -> str:
    lines = (
        "Your proxy has been successfully delegated to the WMProxy(s):",
        printable(service),
        f"with the delegation identifier: {printable(delegation)}",
    )
    return _framed(command, lines)


def cancelled(command: str, job_ids: Iterable[str]) -> str:
    said = "The cancellation request has been successfully submitted for the following job(s):"
    return _framed(command, [said, "", *(f"- {each}" for each in job_ids)], _CANCEL_WIDTH)


def retrieved(folders: dict[str, str]) -> str:
    lines = ["", "=" * _OUTPUT_WIDTH, "", "\t\t\tJOB GET OUTPUT OUTCOME", ""]
    for job_id, folder in folders.items():
        lines += ["Output sandbox files for the job:", job_id]
        lines += ["have been successfully retrieved and stored in the directory:", folder, ""]
    return "\n".join([*lines, "=" * _OUTPUT_WIDTH, ""])


def state_name(job: GridJob) -> str:
    if job.state is not GridState.DONE:
        return job.state
    return {0: "Done (Success)", None: "Done (Failed)"}.get(job.exit_code, "Done (Exit Code !=0)")


def status(command: str, job: GridJob, nodes: Sequence[GridJob], verbosity: int) -> str:
    # gLite's own rule here is one sign short on the right, and the closing one is not.
    opening = _EDG_STARS if _is_edg(command) else f"{'=' * 23} {command} Success {'=' * 21}"
    closing = _EDG_STARS if _is_edg(command) else "=" * WIDTH
    lines = ["", opening, "BOOKKEEPING INFORMATION:", "", *_status_lines(job, verbosity), closing]
    if nodes:
        lines += ["", "- Nodes information for: "]
    for node in nodes:
        lines += [*(f"    {line}" for line in _status_lines(node, verbosity)), closing]
    return "\n".join([*lines, ""])


def _status_lines(job: GridJob, verbosity: int) -> Iterator[str]:
    yield f"Status info for the Job : {job.id}"
    fields: dict[str, object] = {"Current Status": state_name(job)}
    if verbosity >= 1:
        fields |= {
            "Exit code": job.exit_code,
            "Status Reason": job.reason,
            "Destination": job.destination,
            "Submitted": _moment(job.submitted_at),
            "Node Name": job.name,
        }
    if verbosity >= 2:
        fields |= {
            "Owner": job.owner,
            "Local Id": job.id_at_site,
            "Nodes": job.nodes or None,
            "Last Update": _moment(job.events[-1].time),
            "Resubmissions": sum(event.kind == "Resubmission" for event in job.events),
            "User Tags": "; ".join(f"{name}={value}" for name, value in job.tags),
        }
    if verbosity >= 3:
        fields["Output Files"] = ", ".join(f"{name} ({size} bytes)" for name, size in job.outputs)
    for label, value in fields.items():
        if value not in (None, ""):
            yield f"{label + ':':20}{printable(str(value))}"


def logging_info(command: str, job: GridJob, events: Iterable[Event], verbosity: int) -> str:
    stars = "*" * 70
    opening = stars if _is_edg(command) else titled_rule(f"{command} Success")
    lines = [
        "",
        opening,
        "",
        "LOGGING INFORMATION:",
        "",
        f"Printing info for the Job : {job.id}",
        "",
    ]
    for event in events:
        lines += ["\t---", f"Event: {event.kind}"]
        fields = _event_fields(job, event, verbosity) if verbosity else {}
        lines += (f"- {name:27}=    {printable(value)}" for name, value in fields.items() if value)
    return "\n".join([*lines, "", stars if _is_edg(command) else "=" * WIDTH, ""])


def _event_fields(job: GridJob, event: Event, verbosity: int) -> dict[str, str]:
    fields = {"Source": _SOURCES.get(event.kind, "WorkloadManager")}
    if event.kind == "Transfer":
        ce, _, reason = event.detail.partition(": ")
        fields |= {"Destination": "LRMS", "Result": "REFUSED" if event.failed else "OK"}
        fields |= {"Dest id": ce, "Reason": reason}
    else:
        fields[_DETAILS.get(event.kind, "Reason")] = event.detail
    if event.kind == "Done":
        fields["Status code"] = "FAILED" if event.failed else "OK"
        fields["Exit code"] = "" if event.failed else str(job.exit_code)
    if verbosity >= 2:
        fields["User"] = job.owner
    return fields | {"Timestamp": _moment(event.time)}


def _moment(seconds: float) -> str:
    return time.strftime("%a %b %e %H:%M:%S %Y %Z", time.localtime(seconds))


def _is_edg(command: str) -> bool:
    return command.startswith("edg-")
