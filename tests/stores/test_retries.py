"""A request that is made again is answered as it was the first time."""

import asyncio
from unittest.mock import Mock

import pytest

from gridmill.model.errors import RefusedError
from gridmill.server.engine import Engine
from gridmill.server.session import Session
from gridmill.server.store import StoreError
from stores.support import InFile


def test_a_retry_is_not_refused_for_the_failed_commit_of_another_request(tmp_path):
    def request(engine, name, result):
        session = Session(Mock(engine=engine), Mock(uid=1000), name)
        return asyncio.create_task(session.once(lambda _: result, int))

    async def scenario(store):
        engine = Engine(store, Mock(before_commit=lambda *_: None))
        engine.nodes = Mock()
        assert await request(engine, b"first", 1) == 1
        store.commit = Mock(side_effect=StoreError("the disk is full"))
        other, retry = request(engine, b"other", 2), request(engine, b"first", 3)
        with pytest.raises(RefusedError, match="nothing was changed"):
            await other
        assert await retry == 1

    place = InFile(tmp_path / "db")
    asyncio.run(scenario(place.open()))
    place.close()
