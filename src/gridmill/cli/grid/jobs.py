"""`glite-wms-job-submit` and its kin, under their gLite and EDG names."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from math import inf
from pathlib import Path
from typing import NoReturn

import msgspec

from gridmill.broker import download
from gridmill.broker.api import GridJob
from gridmill.cli.exiting import exit_after
from gridmill.cli.grid import menu
from gridmill.cli.options.glite import parser_for
from gridmill.cli.printing import logging_to, print_json
from gridmill.cli.scripts import GLITE_JOB_COMMANDS
from gridmill.client import Client
from gridmill.dialects.glite import jobs as layouts
from gridmill.link.locate import locate_home
from gridmill.model.errors import Fault, GridmillError, RefusedError
from gridmill.model.text import printable

_ONE_JOBS_FAULTS = (Fault.UNKNOWN_JOB, Fault.UNAUTHORIZED, Fault.WRONG_STATE)
_FOR_NEW_JOBS = ("vo", "resource", "input", "default_jdl", "to", "register_only")


def main(name: str) -> NoReturn:
    action = GLITE_JOB_COMMANDS[name]
    parser = parser_for(name, action)
    arguments = parser.parse_args()
    if arguments.service is not None:
        parser.error("there is no service to choose or configure; GRIDMILL_HOME names the broker")
    if getattr(arguments, "dag", None):
        parser.error('--dag is not supported; submit a JDL with Type = "dag" and Dependencies')
    if action == "submit" and arguments.start and any(map(vars(arguments).get, _FOR_NEW_JOBS)):
        parser.error("--start takes the job as it was registered, with no options that change it")
    exit_after(name, partial(_run, name, action, arguments))


def _run(name: str, action: str, arguments: Namespace) -> int:
    output = arguments.output
    if action != "submit" and output and menu.begins_with(output, layouts.ID_FILE_HEADER):
        raise GridmillError(f"-o would replace the job ids in {printable(output)}; -i reads them")
    with logging_to(arguments.logfile), Client(on_notice=_note) as client:
        command = _Command(name, arguments, client)
        if arguments.delegation is not None or action == "delegate":
            _note("delegation has no effect: you are known by your Unix account")
        if arguments.debug:
            _note("--debug has no effect")
        if arguments.vo and action != "submit":
            _note("--vo has no effect on this command")
        getattr(command, action)()
    for complaint in command.complaints:
        print(f"{name}: {complaint}", file=sys.stderr)
    return int(bool(command.complaints))


class _Command:
    def __init__(self, name: str, arguments: Namespace, client: Client) -> None:
        self.complaints: list[str] = []
        """A job that cannot be dealt with does not stop the others."""
        self._name = name
        self._arguments = arguments
        self._grid = client.grid
        self._service = os.fsdecode(locate_home())

    def delegate(self) -> None:
        delegation = self._arguments.delegation or os.urandom(11).hex()
        self._connecting()
        self._show(layouts.delegated(self._name, self._service, delegation))

    def submit(self) -> None:
        arguments = self._arguments
        with ExitStack() as stack:
            # A file that cannot be written must not be found out after the job is submitted.
            id_file = arguments.output and stack.enter_context(open(arguments.output, "a+b"))
            if arguments.start:
                self._grid.start(job_id := arguments.start)
            else:
                job_id = self._grid.submit(
                    Path(arguments.collection or arguments.jdl),
                    vo=arguments.vo,
                    submit_to=self._chosen_ce(),
                    expires_at=arguments.to,
                    defaults=arguments.default_jdl and Path(arguments.default_jdl),
                    register_only=arguments.register_only,
                )
            if arguments.json:
                print_json({"result": "success", "jobid": job_id, "endpoint": self._service})
            elif arguments.nomsg:
                print(job_id)
            else:
                verb = "registered" if arguments.register_only else "submitted"
                path = arguments.output and os.path.abspath(arguments.output)
                self._connecting()
                print(layouts.submitted(self._name, job_id, path, verb))
            if id_file:
                menu.append(id_file, layouts.ID_FILE_HEADER, job_id)

    def status(self) -> None:
        arguments = self._arguments
        is_selecting = arguments.all or arguments.status or arguments.exclude or arguments.user_tag
        is_all = is_selecting and not (arguments.ids or arguments.input)
        jobs = list(filter(self._is_selected, self._grid.jobs() if is_all else self._jobs()))
        families = [
            (job, self._grid.nodes(job.id) if job.nodes and not arguments.nonodes else [])
            for job in jobs
        ]
        if arguments.json:
            self._show_json(
                [_fields(job) | {"nodes": list(map(_fields, nodes))} for job, nodes in families]
            )
        elif families:
            shown = (layouts.status(self._name, *each, arguments.verbosity) for each in families)
            self._show("\n".join(shown))
        elif not self.complaints:
            _note("no job fits")

    def logging_info(self) -> None:
        arguments, histories = self._arguments, []
        for job in self._jobs():
            events = [
                each for each in job.events if self._fits(each.kind, arguments.event, each.time)
            ]
            histories.append((job, events))
        if arguments.json:
            as_dict = msgspec.structs.asdict
            self._show_json({job.id: list(map(as_dict, events)) for job, events in histories})
        elif histories:
            shown = (
                layouts.logging_info(self._name, *each, arguments.verbosity) for each in histories
            )
            self._show("\n".join(shown))

    def cancel(self) -> None:
        jobs = self._jobs()
        self.complaints += (f"{job.id} is {job.state} already" for job in jobs if job.has_ended)
        ids = [job.id for job in jobs if not job.has_ended]
        question = "Are you sure you want to remove specified job(s)"
        if ids and (self._arguments.noint or menu.confirm(question)):
            self._grid.cancel(ids)
            if self._arguments.json:
                self._show_json({"result": "success", "jobs": ids})
            else:
                self._connecting()
                self._show(layouts.cancelled(self._name, ids))

    def output(self) -> None:
        arguments, results = self._arguments, dict[str, object]()
        jobs = self._jobs()
        if arguments.nosubdir and len(jobs) > 1:
            raise GridmillError("--nosubdir takes one job, since their files would be mixed up")
        for job in jobs:
            try:
                results[job.id] = self._files(job) if arguments.list_only else self._fetch(job)
            except RefusedError as error:
                if error.fault not in _ONE_JOBS_FAULTS:
                    raise
                self.complaints.append(error.detail)
        if arguments.json:
            print_json({"result": "failure" if self.complaints else "success", "jobs": results})
        elif arguments.list_only:
            for job_id, files in results.items():
                print(f"JobId: {job_id}\n{files}")
        elif results:
            self._connecting()
            print(
                layouts.retrieved(
                    {job_id: printable(str(path)) for job_id, path in results.items()}
                )
            )

    def _files(self, job: GridJob) -> object:
        files = {
            f"{each.name}/{name}" if job.nodes else name: size
            for each in self._grid.members_with_output(job)
            for name, size in each.outputs
        }
        if self._arguments.json:
            return files
        return "\n".join(f" - {printable(name)} ({size} bytes)" for name, size in files.items())

    def _fetch(self, job: GridJob) -> str:
        arguments = self._arguments
        members = self._grid.members_with_output(job)  # A refusal leaves no empty folder.
        folder = Path(arguments.dir or os.environ.get("TMPDIR") or "/tmp").absolute()
        if not arguments.nosubdir:
            folder = download.own_folder(folder, job)
        self._grid.save_output(job, members, folder, keep=arguments.nopurge)
        return str(folder)

    def _chosen_ce(self) -> str | None:
        arguments = self._arguments
        if not arguments.input:
            return str(arguments.resource) if arguments.resource else None
        ces = menu.entries(arguments.input)
        return ces[0] if arguments.noint else menu.choose(ces, "resource", is_single=True)[0]

    def _jobs(self) -> list[GridJob]:
        arguments = self._arguments
        ids = list(arguments.ids)
        if arguments.input:
            listed = menu.entries(arguments.input)
            ids += listed if arguments.noint else menu.choose(listed, "jobId")
        if not ids:
            raise GridmillError("name at least one job's id, or a file of them with -i")
        return list(self._found(list(dict.fromkeys(ids))))

    def _found(self, ids: list[str]) -> Iterator[GridJob]:
        try:
            yield from self._grid.jobs(ids)
        except RefusedError as error:
            if error.fault not in _ONE_JOBS_FAULTS:
                raise
            if len(ids) == 1:
                self.complaints.append(error.detail)
            else:
                yield from self._found(ids[: len(ids) // 2])
                yield from self._found(ids[len(ids) // 2 :])

    def _is_selected(self, job: GridJob) -> bool:
        tags = {(name.lower(), value) for name, value in job.tags}
        wanted = (each.partition("=") for each in self._arguments.user_tag)
        has_tags = tags.issuperset((name.lower(), value) for name, _, value in wanted)
        return has_tags and self._fits(job.state, self._arguments.status, job.submitted_at)

    def _fits(self, kind: str, kinds: list[str], time: float) -> bool:
        arguments = self._arguments
        is_in_time = (arguments.since or 0) <= time < (arguments.until or inf)
        return is_in_time and kind in (kinds or [kind]) and kind not in arguments.exclude

    def _connecting(self) -> None:
        if not self._name.startswith("edg-"):
            print(layouts.connecting(self._service))

    def _show_json(self, value: object) -> None:
        self._show(msgspec.json.encode(value).decode())

    def _show(self, text: str) -> None:
        if path := self._arguments.output:
            Path(path).write_text(text + "\n", encoding="utf-8")
            text = "\n".join(layouts.saved("result", os.path.abspath(path)))
        print(text)


def _fields(job: GridJob) -> dict[str, object]:
    fields = msgspec.structs.asdict(job)
    del fields["events"], fields["nodes"]
    pairs = {"outputs": dict(job.outputs), "tags": dict(job.tags)}
    return fields | pairs | {"submitted_at": job.submitted_at}


def _note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)
