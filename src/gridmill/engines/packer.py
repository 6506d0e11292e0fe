"""Making jobs ready for an engine, before anything about that is committed."""

import os
import pwd
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from importlib.resources import files
from typing import NamedTuple

from gridmill.engines import bundles, orders, sandboxes
from gridmill.engines.interface import BatchEngine, EngineError
from gridmill.link.home import Home
from gridmill.link.threads import in_thread
from gridmill.model import limits
from gridmill.model.details import Details
from gridmill.model.job import Handover, Job, Owner
from gridmill.model.partition import Partition
from gridmill.node.identity import Account
from gridmill.server.engine import Engine
from gridmill.server.nodelink import NodeLinks
from gridmill.server.programs import Programs

_WRAPPER, _SELDOM = ((files(__package__) / f).read_bytes() for f in ("wrapper.pl", "seldom.pl"))
_FOR_ANYONE = b"/var/tmp"
_BUNDLES_AT_ONCE, _SCRIPTS_AT_ONCE = 32, 100
_BYTES_AT_ONCE = 4 * (limits.SCRIPT_BYTES + limits.ENVIRONMENT_BYTES)
_NOT_SHELLS = (b"", b"false", b"nologin")


class Lot(NamedTuple):
    """Jobs and tasks that are alike to the engine: what goes into one bundle."""

    jobs: list[Job]
    target: tuple[str, str]
    partition: Partition


class Bundle(NamedTuple):
    lot: Lot
    folder: bytes

    def offers(self) -> list[tuple[Job, Handover]]:
        jobs, target, _ = self.lot
        return [(job, Handover(target, self.folder, at)) for at, job in enumerate(jobs)]


def lots_of(state: Engine, jobs: Iterable[Job]) -> list[Lot]:
    """Return lots of the first jobs, as many as are to be handed over in one go."""
    cluster, lots, seen, size = state.cluster, dict[Hashable, Lot](), set[bytes](), 0
    for job in jobs:
        spec, details = job.spec, state.details(job.details)
        if job.details not in seen:
            seen.add(job.details)
            size += len(state.blob(details.script)) + len(state.blob(details.environment))
        likeness = (
            job.owner,
            spec.queue,
            spec.name,
            spec.account,
            job.resources,
            details.submit_folder,
        )
        is_full = likeness not in lots and len(lots) == _BUNDLES_AT_ONCE
        if is_full or size > _BYTES_AT_ONCE or len(seen) > _SCRIPTS_AT_ONCE:
            break
        if likeness not in lots:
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
            for job, handover in (offer for bundle in made for offer in bundle.offers()):
                if (sandbox := self._details(job).sandbox) and sandbox.inputs:
                    folder = sandboxes.folder_in(handover.folder, handover.position)
                    await sandboxes.fill(self.links, owner, sandbox, folder)
        except EngineError:
            await bundles.remove(self.programs, owner, [folder for _, folder in made])
            raise

    def _details(self, job: Job) -> Details:
        return self.links.engine.details(job.details)

    def _files(self, bundle: Bundle, account: Account) -> Iterable[tuple[bytes, bytes]]:
        starts, folder, settings = self.links.orders, bundle.folder, dict[bytes, orders.Setting]()
        yield folder + b"/wrapper", self.engine.prelude + _WRAPPER
        yield folder + b"/seldom", self.engine.seldom + _SELDOM
        for position, job in enumerate(map(orders.as_running, bundle.lot.jobs)):
            if job.details not in settings:
                payload, details = starts.payload(job.details), self._details(job)
                setting = orders.Setting(folder, position, payload, details, account, self.home)
                settings[job.details] = setting
                yield setting.path(b"script"), payload.script
                yield setting.path(b"shared"), orders.shared_variables(setting)
            start = starts.start(job, orders.HOST, "")
            packed = orders.orders_for(job, position, start, settings[job.details])
            yield b"%b/%d" % (folder, position), packed


def _account_of(owner: Owner) -> Account:
    try:
        entry = pwd.getpwuid(owner.uid)
    except KeyError:
        raise EngineError(f"user {owner.name} has no account on the server's host") from None
    name, home, shell = map(os.fsencode, (entry.pw_name, entry.pw_dir, entry.pw_shell))
    shell = b"/bin/sh" if os.path.basename(shell) in _NOT_SHELLS else shell
    return Account(owner.uid, owner.gid, (), name, home, shell)
