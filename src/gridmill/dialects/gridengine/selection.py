"""The jobs that a command is to change, by its operands and its `-u`."""

from gridmill.dialects.gridengine.targets import Target, Users, listed, parse_targets, unfinished
from gridmill.dialects.syntax import Arguments, Option
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.server.access import Verb
from gridmill.server.session import Session

USERS = Option("u", "USER,...", "only these users' jobs; with no job named, all of theirs")


class Selection:
    """A name means the caller's own, unless `-u` says whose."""

    def __init__(self, session: Session, arguments: Arguments) -> None:
        owners = listed(arguments, "u")
        self._session = session
        self._by_owner = bool(owners)
        self._named = parse_targets(arguments.operands, session.server_name, arguments.get("t"))
        if not self._named and (arguments.operands or not owners):
            raise RefusedError(Fault.USAGE, "name at least one job, or give -u")
        self.users = Users(owners or ["$user"], session.caller.name)
        self.targets = self._named or [Target("*")]

    def job(self, target: Target) -> Job | None:
        job = unfinished(self._session, target, Verb.CONTROL)
        return job if job and (not self._by_owner or self.users.include(job.owner)) else None

    def absence(self, target: Target, *, with_owners: bool) -> str:
        owners = ",".join(self.users.entries)
        if not self._named and target.job == "*":
            return f"There is no job registered for the following users: {owners}"
        if self._by_owner or with_owners:
            return f"The job {target.job} of user(s) {owners} does not exist"
        return f'denied: job "{target.job}" does not exist'
