"""A JDL job's sandboxes, into its bundle and out of it.

A courier on the server's host reads and writes them as the owner, as for a file that is staged.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from gridmill.engines.interface import EngineError
from gridmill.link import files
from gridmill.link.exchange import BROKEN, Exchange, connection_on
from gridmill.link.node import Attend, Destination, Item
from gridmill.model.details import Output, Sandbox
from gridmill.model.job import Job, Owner
from gridmill.server.brokers.sandboxes import give_inputs, take_outputs
from gridmill.server.filelines import FileLine
from gridmill.server.nodelink import NodeLinks

_ANSWER_SECONDS = 10.0


def folder_in(bundle: bytes, position: int) -> bytes:
    return b"%b/%d.sandbox" % (bundle, position)


async def fill(links: NodeLinks, owner: Owner, sandbox: Sandbox, folder: bytes) -> None:
    async with _courier(links, _order(owner, folder + b"/work/")) as line:
        await line.send(files.Prepare())
        await line.expect(files.Prepared)
        await line.send(files.Put(into=True))
        await give_inputs(links.engine, sandbox, line)
        await line.expect(files.End)


async def harvest(links: NodeLinks, job: Job, sandbox: Sandbox) -> None:
    assert job.handover is not None
    folder = folder_in(job.handover.folder, job.handover.position)
    order = replace(_order(job.owner, folder), harvest=sandbox.outputs)
    async with _courier(links, order) as line:
        await take_outputs(links.engine, job, line)


def _order(owner: Owner, path: bytes) -> Attend:
    destination = Destination(Output(path=path), b"", b"")
    return Attend(b"", owner, Item("stageout", 0), destination, {}, 0o077, is_submit_host=True)


@asynccontextmanager
async def _courier(links: NodeLinks, order: Attend) -> AsyncIterator[Exchange[files.Message]]:
    courier = await links.ask(links.own_host, order, _ANSWER_SECONDS)
    if not isinstance(courier, FileLine) or courier.transport.is_closing():
        raise EngineError("the node on the server's host, which copies sandboxes, is out of touch")
    line = Exchange(*connection_on(courier.transport), files.MESSAGES)
    try:
        await line.send(files.Met())
        yield line
    except BROKEN as error:
        raise EngineError(f"cannot copy its sandbox: {error}") from None
    finally:
        line.close()
