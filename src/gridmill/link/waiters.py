"""Tasks that wait for news of numbered jobs."""

import asyncio
from collections import defaultdict


class Waiters:
    def __init__(self) -> None:
        self._events: defaultdict[int, set[asyncio.Event]] = defaultdict(set)

    def __bool__(self) -> bool:
        return bool(self._events)

    async def wait(self, number: int) -> None:
        events, event = self._events[number], asyncio.Event()
        events.add(event)
        try:
            await event.wait()
        finally:
            events.remove(event)
            if not events:
                del self._events[number]

    def wake(self, number: int) -> None:
        for event in self._events.get(number, ()):
            event.set()
