"""A cache of bounded size that takes no lock."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")


class Memo(Generic[Key, Result]):
    """Forgets everything when it is full. A race between threads only repeats some work."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._results: dict[Key, Result] = {}
        self._used = 0

    def get(self, key: Key) -> Result | None:
        return self._results.get(key)

    def keep(self, key: Key, result: Result, cost: int = 1) -> Result:
        if self._used + cost > self._capacity:
            self._results, self._used = {}, 0
        self._results[key] = result
        self._used += cost
        return result
