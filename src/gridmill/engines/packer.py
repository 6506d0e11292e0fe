"""Making jobs ready for an engine, before anything about that is committed."""

import os
import pwd
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from importlib.resources import files
from typing import NamedTuple

from gridmill.engines import bundles, sandboxes, scripts
from gridmill.engines.interface import BatchEngine, EngineError
from gridmill.link.home import Home
from gridmill.link.threads import in_thread
from gridmill.model.details import Details
from gridmill.model.job import Handover, Job, Owner
from gridmill.model.partition import Partition
from gridmill.node.identity import Account
from gridmill.server.core.cluster import Cluster
from gridmill.server.nodelink import NodeLinks
from gridmill.server.programs import Programs

_WRAPPER = (files(__package__) / "wrapper.sh").read_bytes()
_FOR_ANYONE = b"/var/tmp"
_BUNDLES_AT_ONCE = 32
_NOT_SHELLS = (b"", b"false", b"nologin")


class Lot(NamedTuple):
    """A job, or like tasks of one array: what goes into one bundle."""

    jobs: list[Job]
    target: tuple[str, str]
    partition: Partition


class Bundle(NamedTuple):
    lot: Lot
    folder: bytes

    def offers(self) -> list[tuple[Job, Handover]]:
        jobs, target, _ = self.lot
        return [(job, Handover(target, self.folder, at)) for at, job in enumerate(jobs)]


def lots_of(cluster: Cluster, jobs: Iterable[Job]) -> list[Lot]:
    """Return lots of the first jobs, as many as are to be handed over in one go."""
    lots: dict[Hashable, Lot] = {}
    for job in jobs:
        likeness = (job.key.number, job.spec, job.details, job.resources)
        if likeness not in lots:
            if len(lots) == _BUNDLES_AT_ONCE:
                break
            queue = cluster.site.queues[job.spec.queue]
            partition = cluster.delegated.partition(queue)
            assert partition is not None
            lots[likeness] = Lot([], queue.target, partition)
        lot = lots[likeness]
        if len(lot.jobs) == lot.partition.max_array_tasks:
            break
        lot.jobs.append(job)
    return list(lots.values())


class Packer(NamedTuple):
    links: NodeLinks
    programs: Programs
    home: Home
    engine: BatchEngine

    async def pack(self, lots: Sequence[Lot]) -> tuple[list[Bundle], list[tuple[Lot, str]]]:
        """Return the bundles that have been written, and the other lots with their reasons."""
        by_place: defaultdict[tuple[Owner, bytes], list[Lot]] = defaultdict(list)
        for lot in lots:
            job = lot.jobs[0]
            by_place[job.owner, self._details(job).submit_folder].append(lot)
        written, failed = [], []
        for (owner, submit_folder), group in by_place.items():
            try:
                written += await self._pack_for(owner, submit_folder, group)
            except EngineError as error:
                failed += [(lot, str(error)) for lot in group]
        return written, failed

    async def _pack_for(self, owner: Owner, submit_folder: bytes, lots: list[Lot]) -> list[Bundle]:
        """A service's account often has no home that it can write."""
        account, troubles = await in_thread(lambda: _account_of(owner)), list[str]()
        for base in dict.fromkeys([account.home, submit_folder or _FOR_ANYONE]):
            made = [Bundle(lot, bundles.new_folder(base, is_home=not troubles)) for lot in lots]
            content = dict(item for bundle in made for item in self._files(bundle, account))
            try:
                await bundles.write(self.programs, owner, base, content)
            except EngineError as error:
                troubles.append(str(error))
            else:
                await self._add_inputs(owner, made)
                return made
        raise EngineError("; ".join(troubles))

    async def _add_inputs(self, owner: Owner, made: list[Bundle]) -> None:
        try:
            for lot, folder in made:
                if (sandbox := self._details(lot.jobs[0]).sandbox) and sandbox.inputs:
                    await sandboxes.fill(self.links, owner, sandbox, folder)
        except EngineError:
            await bundles.remove(self.programs, owner, [folder for _, folder in made])
            raise

    def _details(self, job: Job) -> Details:
        return self.links.engine.details(job.details)

    def _files(self, bundle: Bundle, account: Account) -> Iterable[tuple[bytes, bytes]]:
        jobs, folder = bundle.lot.jobs, bundle.folder
        payload, details = self.links.orders.payload(jobs[0].details), self._details(jobs[0])
        setting = scripts.Setting(folder, payload, details, account, self.home)
        yield folder + b"/wrapper", self.engine.prelude + _WRAPPER
        yield folder + b"/script", payload.script
        yield folder + b"/shared", scripts.shared_script(setting)
        for position, job in enumerate(map(scripts.as_running, jobs)):
            start = self.links.orders.start(job, scripts.HOST, "")
            yield b"%b/%d" % (folder, position), scripts.run_script(job, start, setting)


def _account_of(owner: Owner) -> Account:
    try:
        entry = pwd.getpwuid(owner.uid)
    except KeyError:
        raise EngineError(f"user {owner.name} has no account on the server's host") from None
    name, home, shell = map(os.fsencode, (entry.pw_name, entry.pw_dir, entry.pw_shell))
    shell = b"/bin/sh" if os.path.basename(shell) in _NOT_SHELLS else shell
    return Account(owner.uid, owner.gid, [], name, home, shell)
