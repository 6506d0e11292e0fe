"""`qstat -f`, as text, JSON or lines: every attribute of each job."""

from collections.abc import Sequence
from datetime import tzinfo
from functools import partial

from gridmill.dialects.forms import Forms, blank
from gridmill.dialects.pbspro.attributes import Attributes, Describer, decoded, flattened
from gridmill.dialects.pbspro.listing import Listing
from gridmill.dialects.torque.attributes import planned_paths
from gridmill.dialects.torque.render import date_renderer
from gridmill.model.details import Details
from gridmill.model.job import Job
from gridmill.model.text import printable
from gridmill.server.session import Session

_VARIABLES = "Variable_List"
_ENTRIES = (
    *("number", "Job_Name", "ctime", "qtime", "mtime", "etime", "Output_Path", "Error_Path"),
    *(_VARIABLES, "Submit_arguments"),
)
_BLANKS = {name: blank(position) for position, name in enumerate(_ENTRIES)}


class FullListing(Forms):
    def __init__(self, session: Session, zone: tzinfo | None, listing: Listing) -> None:
        super().__init__(session)
        self._server, self._listing = session.server_name, listing
        self._moment = date_renderer(zone, partial(listing.value, "ctime"))
        self._describe = Describer(session, zone)

    def plain(self, job: Job) -> str:
        return self._listing.render(job.id(self._server), self._describe(job))

    def blanked(self, job: Job) -> str:
        job_id = job.id(self._server).replace(str(job.key.number), _BLANKS["number"], 1)
        blanked = {name: _BLANKS.get(name, value) for name, value in self._describe(job).items()}
        text, variables = self._listing.render(job_id, blanked), _BLANKS[_VARIABLES]
        # In JSON the variables are an object, and so do not stand in quotes.
        return text.replace(f'"{variables}"', variables) if self._listing.is_json else text

    def entries(self, job: Job, details: Details | None) -> Sequence[str]:
        value, moment = self._listing.value, self._moment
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
        stdout, stderr = planned_paths(job, details, self._server)
        return (
            *public,
            value("Output_Path", printable(stdout)),
            value("Error_Path", printable(stderr)),
            self.variables(details, job.spec.queue),
            value("Submit_arguments", decoded(details.submit_arguments)),
        )

    def render_variables(self, details: Details, queue: str) -> str:
        alone: Attributes = {_VARIABLES: self._describe.variables(details, queue)}
        if not self._listing.is_json:
            return self._listing.value(*next(flattened(alone)))
        member = self._listing.render("", alone)
        return member[member.index("{", member.index(_VARIABLES)) : member.rindex("\n")]
