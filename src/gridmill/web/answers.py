"""What the page can ask for and do. Each question is a struct that knows how to get its answer."""

import re
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import asdict

from gridmill.client import Client
from gridmill.link.outputs import Stream
from gridmill.model.job import State
from gridmill.model.limits import KIB
from gridmill.model.text import printable, to_text
from gridmill.web.history import History

Count = Annotated[int, Meta(ge=0, le=2**31)]

_TAIL_BYTES = 32 * KIB
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Sources(NamedTuple):
    client: Client
    history: History


class Question(Struct, frozen=True, forbid_unknown_fields=True):
    def answer(self, sources: Sources) -> object:
        raise NotImplementedError


class Overview(Question, frozen=True):
    nodes: bool = True

    def answer(self, sources: Sources) -> object:
        return sources.client.overview(nodes=self.nodes)


class Samples(Question, frozen=True):
    seconds: Count

    def answer(self, sources: Sources) -> object:
        return sources.history.latest(self.seconds)


class Jobs(Question, frozen=True):
    text: str = ""
    state: State | None = None
    failed: bool = False
    owner: str = ""
    queue: str = ""
    node: str = ""
    offset: Count = 0
    limit: Count = 50

    def answer(self, sources: Sources) -> object:
        return sources.client.search(**asdict(self))


class Tasks(Question, frozen=True):
    id: str
    limit: Count
    failed: bool = False
    offset: Count = 0

    def answer(self, sources: Sources) -> object:
        return sources.client.tasks(
            self.id, failed=self.failed, offset=self.offset, limit=self.limit
        )


class Timeline(Question, frozen=True):
    limit: Count

    def answer(self, sources: Sources) -> object:
        return sources.client.timeline(self.limit)


class Job(Question, frozen=True):
    id: str
    stream: Stream = "stdout"

    def answer(self, sources: Sources) -> object:
        client = sources.client
        info = client.job(self.id)
        tail = client.output(info, self.stream, offset=-_TAIL_BYTES)
        output = {
            "path": printable(to_text(tail.path)),
            "text": _as_a_terminal_leaves_it(tail.data),
            "is_cut": tail.size > _TAIL_BYTES,
            "trouble": tail.trouble,
        }
        story, why = client.story(self.id), client.why(self.id)
        return {"info": info, "story": story, "why": why, "output": output}


class Control(Question, frozen=True):
    id: str
    action: Literal["hold", "release", "delete"]

    def answer(self, sources: Sources) -> object:
        client = sources.client
        actions = {"hold": client.hold, "release": client.release, "delete": client.cancel}
        return actions[self.action](self.id)


class Match(Question, frozen=True):
    jdl: str
    vo: str = ""

    def answer(self, sources: Sources) -> object:
        from gridmill.web import matching  # It loads NumPy.

        return matching.verdict(sources.client, self.jdl, self.vo.strip() or None)


BY_METHOD: dict[str, list[type[Question]]] = {
    "GET": [Overview, Samples, Jobs, Tasks, Timeline, Job],
    "POST": [Control, Match],
}


def _as_a_terminal_leaves_it(data: bytes) -> str:
    """Drop colour codes, and all but the last state of a progress bar."""
    lines = _TERMINAL_CODE.sub("", data.decode(errors="replace")).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
