"""`qstat -f` and `qstat -x`: every attribute of each job."""

import time
from collections.abc import Callable, Sequence
from datetime import tzinfo

from gridmill.dialects.forms import Forms, blank
from gridmill.dialects.markup import xml_text
from gridmill.dialects.torque import attributes, render
from gridmill.dialects.torque.attributes import Attribute, Private
from gridmill.model.details import Details
from gridmill.model.job import Job
from gridmill.model.text import to_text
from gridmill.server.session import Session

_ENTRIES = (
    *("number", "Job_Name", "ctime", "qtime", "mtime", "etime", "Output_Path", "Error_Path"),
    *("Variable_List", "submit_args", "job_arguments", "init_work_dir"),
)
_BLANKS = {name: blank(position) for position, name in enumerate(_ENTRIES)}


class FullListing(Forms):
    def __init__(
        self, session: Session, zone: tzinfo | None, *, xml: bool = False, wrap: bool = False
    ) -> None:
        super().__init__(session)
        self._server, self._now, self._xml = session.server_name, time.time(), xml
        self._render = render.xml_renderer() if xml else render.text_renderer(zone, wrap=wrap)
        self._value = _in_xml if xml else render.value_renderer(wrap=wrap)
        self._moment: Callable[[int], str] = str if xml else render.date_renderer(zone)
        self._latest_variables = (b"", "")

    def plain(self, job: Job) -> str:
        return self._rendered(job.id(self._server), self._attributes(job))

    def blanked(self, job: Job) -> str:
        job_id = job.id(self._server).replace(str(job.key.number), _BLANKS["number"], 1)
        blanked = [(name, _BLANKS.get(name, value)) for name, value in self._attributes(job)]
        return self._rendered(job_id, blanked)

    def entries(self, job: Job, details: Details | None) -> Sequence[str]:
        value, moment = self._value, self._moment
        submitted = moment(int(job.submitted_at))
        public = (
            str(job.key.number),
            value("Job_Name", job.spec.name),
            submitted,
            submitted,
            moment(int(job.changed_at)),
            moment(int(job.eligible_at)) if job.eligible_at else "",
        )
        if details is None:
            return public
        stdout, stderr = attributes.planned_paths(job, details, self._server)
        arguments = details.arguments
        return (
            *public,
            value("Output_Path", stdout),
            value("Error_Path", stderr),
            self.variables(details, job.spec.queue),
            value("submit_args", to_text(details.submit_arguments)),
            value("job_arguments", to_text(b" ".join(arguments))) if arguments else "",
            value("init_work_dir", to_text(details.submit_folder)),
        )

    def render_variables(self, details: Details, queue: str) -> str:
        return self._value("Variable_List", f"PBS_O_QUEUE={queue}{self._variable_list(details)}")

    def _rendered(self, job_id: str, listed: list[Attribute]) -> str:
        if self._xml:
            return self._render("Job", [("Job_Id", job_id), *listed])
        return self._render(f"Job Id: {job_id}", listed)

    def _attributes(self, job: Job) -> list[Attribute]:
        details, comment = self._session.details(job), self._session.comment(job)
        private = Private(details, self._variable_list(details)) if details else None
        return attributes.job_attributes(job, private, comment, self._server, self._now)

    def _variable_list(self, details: Details) -> str:
        """Jobs that were submitted together tend to have the same."""
        if self._latest_variables[0] != details.environment:
            text = attributes.variable_list(self._session.environment(details))
            self._latest_variables = (details.environment, text)
        return self._latest_variables[1]


def _in_xml(_: str, text: str) -> str:
    is_plain = text.isprintable() and "&" not in text and "<" not in text and ">" not in text
    return text if is_plain else xml_text(text)
