"""Taking in a broker's attempts: who each runs as, and its job."""

import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from gridmill.link import site as talk
from gridmill.link.accounts import Account
from gridmill.link.exchange import Exchange
from gridmill.model import limits
from gridmill.model import work as works
from gridmill.model.attempt import Attempt, Refusal, Submitter
from gridmill.model.details import Details, Input, Output, Sandbox
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Owner, Spec
from gridmill.model.resources import canonical
from gridmill.model.text import quoted
from gridmill.server import access, intake
from gridmill.server.access import Caller, Proof, Verb
from gridmill.server.brokers.sandboxes import Files, Inputs, input_name
from gridmill.server.brokers.script import script_for
from gridmill.server.core import admission
from gridmill.server.core.cluster import Cluster
from gridmill.server.draft import Draft
from gridmill.server.session import Services
from gridmill.server.store import attempts as stored

_NOWHERE = Output(path=b"/dev/null")
_NOT_IN_A_NAME = re.compile(r"[^\w.+-]", re.ASCII)
_NAME_CHARACTERS = 64
_CLOSED = stored.Entry(stored.NO_JOB, is_released=True)
_NO_ROOM = f"the site keeps at most {limits.INPUT_BYTES_PER_BROKER:,} bytes of one broker's inputs"


class Broker(NamedTuple):
    name: str
    """Under which its attempts are stored: if it is paired, the name that this site gave it."""
    is_paired: bool


class _Vetted(NamedTuple):
    attempt: Attempt
    owner: Owner
    host: str


class Admission:
    """One request's attempts, each of which is accepted or refused by itself."""

    def __init__(self, services: Services, inputs: Inputs, broker: Broker) -> None:
        self._services = services
        self._engine = services.engine
        self._inputs = inputs
        self._broker = broker
        self._refusals: dict[str, Refusal] = {}

    async def submit(
        self, exchange: Exchange[talk.Request], request: talk.Submit
    ) -> dict[str, Refusal]:
        attempts = request.attempts
        accounts = {each: await self._account(each) for each in {a.submitter for a in attempts}}
        sandboxes = [
            {input_name(self._broker.name, file): file for file in each.attempt.work.inputs}
            for each in self._vetted(attempts, accounts)
        ]
        with self._inputs.room_for(self._broker.name, sandboxes) as needed:
            await self._inputs.obtain(exchange, needed)
        # Anything may have happened meanwhile. From here to the commit, nothing else does.
        self._refusals.clear()
        vetted = self._with_inputs(self._vetted(attempts, accounts), needed)
        if vetted:
            self._take_in(vetted)
            self._engine.write(stored.using_inputs(needed, self._engine.cluster.now))
        if request.is_repeat and self._refusals:
            self._close(self._refusals.keys())
        await self._engine.committed()
        return self._refusals

    def _close(self, keys: Set[str]) -> None:
        """Their jobs are about to go elsewhere, so these attempts must never be accepted."""
        broker, now = self._broker.name, self._engine.cluster.now
        known = self._engine.store.attempts.entries(broker, keys)
        numbers = {key: stored.NO_JOB for key in keys if key not in known}
        self._engine.write(stored.adding(broker, numbers), *stored.releasing(broker, numbers, now))

    async def _account(self, submitter: Submitter) -> Account | None:
        if not self._broker.is_paired:
            return await self._services.accounts.of(submitter.uid)
        local = access.mapped(self._engine.cluster.site, self._broker.name, submitter)
        return await self._services.accounts.of(local.uid) if local else None

    def _vetted(
        self, attempts: list[Attempt], accounts: dict[Submitter, Account | None]
    ) -> list[_Vetted]:
        """Leave out those that are here already, and those that are refused."""
        self._engine.flush()
        distinct = {each.key: each for each in attempts}
        known = self._engine.store.attempts.entries(self._broker.name, distinct)
        owners: dict[Submitter, tuple[Owner, str]] = {}
        vetted = []
        for key in (key for key, entry in known.items() if entry == _CLOSED):
            self._refusals[key] = Refusal(Fault.UNAVAILABLE, "it has been turned away before")
        for attempt in (each for key, each in distinct.items() if key not in known):
            submitter = attempt.submitter
            try:
                if submitter not in owners:
                    owners[submitter] = self._owner(submitter, accounts[submitter])
                works.check(attempt.work)
                vetted.append(_Vetted(attempt, *owners[submitter]))
            except RefusedError as error:
                self._refuse(attempt, error)
        return vetted

    def _owner(self, submitter: Submitter, account: Account | None) -> tuple[Owner, str]:
        """Return who the job is to run as, and the host that it counts as coming from."""
        site, rules, broker = self._engine.cluster.site, self._services.access, self._broker
        if broker.is_paired:
            access.require_mapping(site, broker.name, submitter, account)
        if account is None or not rules.admits(account.owner.uid):
            raise RefusedError(Fault.BAD_USER, f"{quoted(submitter.name)} has no account here")
        host, proof = (
            (broker.name, Proof.MAPPED) if broker.is_paired else (submitter.host, Proof.KERNEL)
        )
        caller = Caller(account.owner.uid, account, host, proof)
        rules.require(caller, Verb.CONNECT, site)
        rules.require(caller, Verb.SUBMIT, site)
        group = access.group_for_vo(site, account, submitter.vo)
        may_choose = rules.permits(caller, Verb.CHOOSE_GROUP, site)
        return intake.owner_for(site, account, group if may_choose else ""), host

    def _with_inputs(self, vetted: list[_Vetted], asked_for: Files) -> list[_Vetted]:
        broker, complete = self._broker.name, []
        sizes = self._engine.store.attempts.input_sizes(
            {input_name(broker, file) for each in vetted for file in each.attempt.work.inputs}
        )
        for each in vetted:
            for file in each.attempt.work.inputs:
                if sizes.get(name := input_name(broker, file)) != file.size:
                    reason = f"the broker did not send {quoted(file.name)} whole"
                    reason = reason if name in asked_for else _NO_ROOM
                    self._refuse(each.attempt, RefusedError(Fault.UNAVAILABLE, reason))
                    break
            else:
                complete.append(each)
        return complete

    def _take_in(self, vetted: Sequence[_Vetted]) -> None:
        """Most often all are accepted, and checking them together costs far less."""

        def act(cluster: Cluster) -> None:
            submissions = [
                intake.submission_of(self._engine.attach, self._draft(attempt, host), owner)
                for attempt, owner, host in vetted
            ]
            jobs = admission.submit(cluster, submissions)
            numbers = {
                each.attempt.key: job.key.number for each, job in zip(vetted, jobs, strict=True)
            }
            self._engine.write(stored.adding(self._broker.name, numbers))

        try:
            self._engine.attempt(act)
        except RefusedError as error:
            if error.fault is Fault.SYSTEM:
                raise
            if len(vetted) == 1:
                self._refuse(vetted[0].attempt, error)
            else:
                for each in vetted:
                    self._take_in([each])

    def _draft(self, attempt: Attempt, host: str) -> Draft:
        work = attempt.work
        programs = {each.path for each in (work.program, work.prologue, work.epilogue) if each}
        inputs = tuple(
            Input(
                file.name.encode(),
                input_name(self._broker.name, file),
                0o700 if file.is_executable or file.name in programs else 0o600,
            )
            for file in work.inputs
        )
        name = _NOT_IN_A_NAME.sub("_", work.program.path.rpartition("/")[2][:_NAME_CHARACTERS])
        resources = works.resources_for(work.cores)
        spec = Spec(
            name or "jdl",
            attempt.queue,
            tuple((each, canonical(each, value)) for each, value in resources),
            rerunnable=False,  # That is the broker's decision, by the job's RetryCount.
            mail_points="n",
            submit_host=host,
        )
        streams = {each.encode() or b"/dev/null": None for each in (work.stdout, work.stderr)}
        sandbox = Sandbox(inputs, tuple(each.encode() for each in work.outputs), tuple(streams))
        details = Details(stdout=_NOWHERE, join="oe", sandbox=sandbox)
        return Draft(spec, details, script_for(work, attempt.job_id))

    def _refuse(self, attempt: Attempt, error: RefusedError) -> None:
        self._refusals[attempt.key] = Refusal(error.fault, error.detail)
