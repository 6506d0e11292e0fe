"""Taking over an old site from its `qmgr` dump, nodes file and `maui.cfg`, or from `qconf`."""

import asyncio
from collections.abc import Iterable

from msgspec.structs import replace

from gridmill.dialects.gridengine.config.adoption import Adopter
from gridmill.dialects.lines import lines_of
from gridmill.dialects.maui.config import translate
from gridmill.dialects.torque.config import advice, listing, statements
from gridmill.dialects.torque.config.changes import CHANGING_VERBS, changed
from gridmill.dialects.torque.config.nodesfile import parse_nodes_file
from gridmill.dialects.torque.config.statements import Assignment, Statement
from gridmill.link.api import Import, SiteFile
from gridmill.link.results import Adoption
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.site import STARTER_QUEUE, Node, Site
from gridmill.model.text import printable, to_text
from gridmill.server.access import Verb
from gridmill.server.core.cluster import Cluster
from gridmill.server.operations import site as operations
from gridmill.server.session import Session

_ORDER = ("qmgr", "nodes", "maui", "qconf")
_NOT_FATAL = (Fault.UNKNOWN_ATTRIBUTE, Fault.UNKNOWN_RESOURCE)


async def adopt(request: Import, session: Session) -> Adoption:
    session.require(Verb.MANAGE)

    # Thousands of hosts take seconds. A site is immutable, so a thread can work on it meanwhile.
    ahead = _Work(session.cluster())
    await asyncio.to_thread(ahead.read_all, request.files)

    def edit(cluster: Cluster) -> tuple[Site, Adoption]:
        work = ahead
        if request.apply and cluster.site is not ahead.before:
            work = _Work(cluster)
            work.read_all(request.files)
        try:
            operations.check(session, cluster, work.before, work.site)
        except RefusedError as error:
            work.errors.append(error.detail)
        applied = request.apply and not work.errors
        adoption = Adoption(work.differences, work.unhonoured, work.errors, applied)
        return work.site if applied else cluster.site, adoption

    if request.apply:
        return await operations.configure(session, edit, Adoption)
    return edit(session.cluster())[1]


class _Work:
    """The site as the files leave it. Reading the same files twice gives the same site."""

    def __init__(self, cluster: Cluster) -> None:
        self.site = self.before = cluster.site
        self.differences: list[str] = []
        self.unhonoured: list[str] = []
        self.errors: list[str] = []
        self._is_starter_unused = not cluster.jobs.unfinished[STARTER_QUEUE.name, None]
        self._has_had_jobs = cluster.next_number > 1
        self._name = ""
        self._warned_at: dict[str, str] = {}
        """Each warning, with the line that first gave cause for it."""
        self._qconf: list[tuple[str, str]] = []
        """Names and texts. They refer to each other, so they are read together."""

    def read_all(self, files: Iterable[SiteFile]) -> None:
        for file in sorted(files, key=lambda each: _ORDER.index(each.kind)):
            limits.enforce(
                len(file.content), limits.SCRIPT_BYTES, f"bytes in {printable(file.name)}"
            )
            try:
                self._read(file)
            except RefusedError as error:
                self.errors.append(self._at(0, error.detail))
        self._adopt_grid_engine()
        warnings = advice.new_warnings(self.before, self.site)
        self.unhonoured += [self._warned_at.get(each, each) for each in warnings]
        self.differences = _differences(self.before, self.site)

    def _read(self, file: SiteFile) -> None:
        self._name, text = file.name, to_text(file.content)
        is_empty = not any(map(str.strip, lines_of(text)))
        if file.kind == "qconf":  # It prints nothing of what a site does not have.
            self._qconf.append((file.name, text))
        elif is_empty:
            self.errors.append(self._at(0, "the file is empty"))
        elif file.kind == "qmgr":
            self._read_dump(text)
        elif file.kind == "nodes":
            self._read_nodes(text)
        else:
            for line, result in translate(text):
                if isinstance(result, str):
                    self.unhonoured.append(self._at(line, result))
                else:
                    self._apply(line, result, tolerated=(*_NOT_FATAL, Fault.UNKNOWN_QUEUE))

    def _adopt_grid_engine(self) -> None:
        if not self._qconf:
            return
        adopter = Adopter(self.site)
        for name, text in self._qconf:
            adopter.read(name, text)
        if adopter.queue_names:
            self._choose_dialect()
        self._drop_starter(adopter.queue_names)
        adopter.adopt(self.site)
        self.site = adopter.site
        for remarks, found in ((self.unhonoured, adopter.notes), (self.errors, adopter.errors)):
            remarks += [printable(f"{file}:{line}: {text}") for file, line, text in found]
        if adopter.is_empty and not self.errors:
            self.errors.append(self._at(0, "there is nothing here that qconf prints"))

    def _choose_dialect(self) -> None:
        """Only where no one can have come to count on Torque's, and no manager has chosen."""
        if "dialect" in self.site.settings.explicit:
            return
        if self._has_had_jobs or self.site.queues.keys() - {STARTER_QUEUE.name}:
            fate, other = "stay Torque's, since this site has had jobs or queues", "sge"
        else:
            fate, other = "become Grid Engine's", "torque"
            self._apply(0, Statement("set", "server", (), [Assignment("dialect", "=", "sge")]), ())
        self.unhonoured.append(
            f"plain qsub, qstat and qdel {fate}; to change that, run: "
            f'qmgr -c "set server dialect = {other}"'
        )

    def _read_dump(self, text: str) -> None:
        queues = set[str]()
        for line, words in statements.split(text):
            try:
                statement = statements.parse(words)
            except RefusedError as error:
                self.errors.append(self._at(line, error.detail))
                continue
            if statement.verb not in CHANGING_VERBS:
                self.unhonoured.append(self._at(line, f"{statement.verb} has no place in a dump"))
                continue
            if statement.kind == "queue":
                queues.update(statement.names)
            if statement.verb == "create":
                statement = self._making_way_for(statement)
            self._apply(line, statement, tolerated=_NOT_FATAL)
        self._drop_starter(queues)

    def _drop_starter(self, queues: set[str]) -> None:
        """An untouched `batch` goes, if the old site has queues and that is not among them."""
        starter = STARTER_QUEUE.name
        if (
            queues
            and starter not in queues
            and self._is_starter_unused
            and self.site.queues.get(starter) == STARTER_QUEUE
        ):
            self._apply(0, Statement("delete", "queue", [starter]), tolerated=())

    def _making_way_for(self, statement: Statement) -> Statement:
        """A queue that exists is defined anew. A node that exists keeps what it has reported."""
        if statement.kind == "queue":
            queues = {
                name: each for name, each in self.site.queues.items() if name not in statement.names
            }
            self.site = replace(self.site, queues=queues)
        elif statement.names and self.site.nodes.keys() >= set(statement.names):
            return statement._replace(verb="set")
        return statement

    def _read_nodes(self, text: str) -> None:
        found = parse_nodes_file(text)
        self.unhonoured += [self._at(*each) for each in found.unhonoured]
        self.errors += [self._at(*each) for each in found.errors]
        nodes = dict(self.site.nodes)
        for name, declared in found.nodes.items():
            node = nodes.get(name) or Node(name=name)
            nodes[name] = replace(
                node,
                slots=declared.slots,
                gpus=declared.gpus,
                properties=declared.properties,
                explicit=node.explicit | ({"np", "gpus"} if declared.gpus else {"np"}),
            )
        self.site = replace(self.site, nodes=nodes)

    def _apply(self, line: int, statement: Statement, tolerated: tuple[Fault, ...]) -> None:
        notices: list[str] = []
        try:
            self.site = changed(self.site, statement, notices)
        except RefusedError as error:
            (self.unhonoured if error.fault in tolerated else self.errors).append(
                self._at(line, error.detail)
            )
        self.unhonoured += [self._at(line, notice) for notice in notices]
        for warning in advice.of_rules(self.site) if statement.kind != "node" else ():
            self._warned_at.setdefault(warning, self._at(line, warning))

    def _at(self, line: int, text: str) -> str:
        return printable(f"{self._name}:{line}: {text}" if line else f"{self._name}: {text}")


def _differences(before: Site, after: Site) -> list[str]:
    """Return what `print` would show of the new site and not the old, and what goes away."""

    def lines(site: Site) -> list[str]:
        text = listing.printed_server(site) + listing.printed_nodes(site.nodes.values())
        return [line for line in text.splitlines() if not line.startswith("#")]

    old, new = lines(before), lines(after)
    kept = set(old) & set(new)
    set_anew = {line.partition("=")[0] for line in new if " = " in line}
    gone = [line for line in old if line not in kept and line.partition("=")[0] not in set_anew]
    return [*(f"- {line}" for line in gone), *(f"+ {line}" for line in new if line not in kept)]
