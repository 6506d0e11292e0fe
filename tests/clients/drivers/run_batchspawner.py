"""A spawner starts a stand-in for a notebook server, finds its host, and stops it."""

import asyncio
import getpass
import os
from types import SimpleNamespace

import batchspawner
from common import FOREVER, HERE, VARIANT
from jupyterhub.objects import Hub

PASSED_ON = ("PATH", "GRIDMILL_HOME", "GRIDMILL_DIALECT")


def new_spawner(command):
    return getattr(batchspawner, VARIANT)(
        user=SimpleNamespace(name=getpass.getuser(), url="/user/ana/", escaped_name="ana"),
        hub=Hub(ip="127.0.0.1"),
        exec_prefix="",  # The default is sudo, to become the user.
        batchspawner_singleuser_cmd="",
        cmd=[command],
        environment={name: os.environ[name] for name in PASSED_ON if name in os.environ},
        req_nprocs="1",
        req_memory="100mb",
        req_runtime="10:00",
    )


async def until(condition):
    while not await condition():
        await asyncio.sleep(0.1)


async def main():
    server = new_spawner(f"echo $JUPYTERHUB_USER > ~/user; {FOREVER}")

    async def is_up():
        assert await server.poll() is None, server.job_status
        return server.state_isrunning() and (HERE / "user").exists() and (HERE / "user").read_text()

    assert await server.submit_batch_script()
    await until(is_up)
    assert server.state_gethost() == "head"
    assert (HERE / "user").read_text() == f"{getpass.getuser()}\n"
    await server.stop()
    await until(server.poll)

    failing = new_spawner("exit 3")
    assert await failing.submit_batch_script()
    await until(failing.poll)


asyncio.run(main())
