"""One byte that a launcher shares with a shepherd, and can still read when that has died.

The launcher wipes it as it hands over a run, and the shepherd marks it before it starts anything
of that run. So a run whose shepherd has left a clean slate can safely be started again.
"""

import mmap


class Slate:
    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1)

    @property
    def is_clean(self) -> bool:
        return bool(self._memory[0])

    def wipe(self) -> None:
        self._memory[0] = 1

    def mark(self) -> None:
        self._memory[0] = 0

    def keep_from_later_forks(self) -> None:
        """Or each shepherd would map the slates of all that came before it."""
        self._memory.madvise(mmap.MADV_DONTFORK)
