"""The jobs that are free to run, in order, in lines of jobs that are alike.

If the first job of a line cannot start, neither can the rest, so a pass looks at one job per
line however many wait behind it.
"""

from collections.abc import Hashable, Iterator

from sortedcontainers import SortedList

from gridmill.model.ids import JobKey
from gridmill.model.job import Job

_Rank = tuple[int, JobKey]


class Backlog:
    def __init__(self) -> None:
        self._lines: dict[Hashable, SortedList[_Rank]] = {}
        self._fronts: SortedList[_Rank] = SortedList()

    def add(self, job: Job, likeness: Hashable) -> None:
        rank = _rank(job)
        line = self._lines.get(likeness)
        if line is None:
            line = self._lines[likeness] = SortedList()
            self._fronts.add(rank)
        elif rank < line[0]:
            self._fronts.remove(line[0])
            self._fronts.add(rank)
        line.add(rank)

    def remove(self, job: Job, likeness: Hashable) -> None:
        rank = _rank(job)
        line = self._lines[likeness]
        was_first = line[0] == rank
        line.remove(rank)
        if was_first:
            self._fronts.remove(rank)
            if line:
                self._fronts.add(line[0])
            else:
                del self._lines[likeness]

    def fronts(self) -> Iterator[JobKey]:
        """Yield each line's first job, in order. A job that has been started may come again."""
        position = 0
        while position < len(self._fronts):
            rank = self._fronts[position]
            yield rank[1]
            position = self._fronts.bisect_right(rank)


def _rank(job: Job) -> _Rank:
    return (-job.spec.priority, job.key)
