"""A host that has run out of threads or descriptors finds its server once it has them again."""

import asyncio
import errno
import threading

import pytest
import zmq

from gridmill.link.accounts import Accounts
from gridmill.link.network.gateway import Follower
from gridmill.link.network.greeting import Greeting
from gridmill.link.network.membership import Membership
from gridmill.link.network.wire import new_secret_key, public_key
from gridmill.model.errors import RefusedError
from harness.ports import free_port

NO_THREAD = RuntimeError("can't start new thread")


def fail_once(patch, owner, name, error, after=0):
    real, errors = getattr(owner, name), iter([*[None] * after, error])

    def call(*arguments, **options):
        if failure := next(errors, None):
            raise failure
        return real(*arguments, **options)

    patch.setattr(owner, name, call)


@pytest.mark.parametrize(
    "shortage",
    [
        (threading.Thread, "start", NO_THREAD),
        *((zmq.Context, "socket", zmq.ZMQError(errno.EMFILE), after) for after in (0, 1)),
    ],
    ids=["thread", "socket", "second socket"],
)
def test_the_server_is_dialled_again(monkeypatch, shortage):
    async def dial():
        knocked, port = asyncio.Event(), free_port()
        known = Membership(public_key(new_secret_key()), [f"127.0.0.1:{port}"])

        def on_knock(_, writer):
            knocked.set()
            writer.close()

        async with await asyncio.start_server(on_knock, "127.0.0.1", port):
            fail_once(monkeypatch, *shortage)
            follower = Follower(new_secret_key(), Greeting(name="n01"), known)
            dialling = asyncio.create_task(follower.connect())
            await asyncio.wait_for(knocked.wait(), 5)
            return dialling.cancel()

    assert asyncio.run(dial())


def test_a_caller_who_cannot_be_looked_up_is_told_to_try_again(monkeypatch):
    async def look_up():
        accounts = Accounts()
        fail_once(monkeypatch, threading.Thread, "start", NO_THREAD)
        with pytest.raises(RefusedError, match="try again"):
            await accounts.of(0)
        return await accounts.of(0)

    assert asyncio.run(look_up()).owner.name == "root"
