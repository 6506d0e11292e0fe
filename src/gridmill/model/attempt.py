"""One try at running a JDL job at one site: what a broker sends, and what it hears of it."""

import re
from _blake2 import blake2b  # `hashlib` would load OpenSSL.
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from gridmill.model.errors import Fault
from gridmill.model.offer import Offer

FILE_NAME = re.compile(r"\A(?!\.\.?\Z)[^/\x00-\x1f\x7f-\x9f]{1,255}\Z")

# Another site's words are checked as they are decoded.
FileName = Annotated[str, Meta(pattern=FILE_NAME.pattern)]
Line = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z")]
Key = Annotated[Line, Meta(min_length=1, max_length=256)]


def new_digest(data: bytes = b"") -> blake2b:
    """Return the hash by whose `digest()` an input file is known."""
    return blake2b(data, digest_size=32)


class Submitter(Struct, frozen=True, gc=False, omit_defaults=True):
    """A user of the broker's installation. Its own site goes by the uid, others by the name."""

    uid: int
    name: str
    vo: str = ""
    is_member: bool = False
    """The broker's installation has VOs, and the user is in this one. No other maps a user."""
    host: str = ""
    """As `Spec.submit_host` has it."""


class InputFile(Struct, frozen=True, gc=False, array_like=True):
    name: str
    """In the job's folder. It has no slash."""
    digest: bytes
    size: int
    is_executable: bool = False


class Program(Struct, frozen=True, gc=False, array_like=True):
    path: str
    """Absolute, or the name of an input file."""
    arguments: str = ""
    """Shell text for the job's own program; one word for a prologue or an epilogue."""


class Cores(Struct, frozen=True, gc=False, omit_defaults=True):
    """CpuNumber, SMPGranularity, HostNumber and WholeNodes. 0: the JDL does not say."""

    total: int = 0
    per_host: int = 0
    hosts: int = 0
    whole_nodes: bool = False


class Work(Struct, frozen=True, gc=False, omit_defaults=True):
    """What a JDL asks to have done, wherever that is. Brokers store it, by field name."""

    program: Program
    stdin: str = ""
    stdout: str = ""
    stderr: str = ""
    """Paths from the job's folder. Empty: /dev/null."""
    environment: tuple[str, ...] = ()
    """`NAME=value`, in order. `$VARIABLES` are filled in on the node."""
    inputs: tuple[InputFile, ...] = ()
    outputs: tuple[str, ...] = ()
    """Paths and globs within the job's folder. Files come back under their base names."""
    prologue: Program | None = None
    epilogue: Program | None = None
    cores: Cores = Cores()
    uses_mpirun: bool = False
    """JobType is `mpich`."""


class Attempt(Struct, frozen=True, gc=False, omit_defaults=True):
    key: Key
    """The broker's name for this attempt, which it never uses for another."""
    job_id: Key
    """What the job finds in `GLITE_WMS_JOBID`."""
    submitter: Submitter
    queue: str
    work: Work


class Refusal(Struct, frozen=True, gc=False):
    fault: Fault
    reason: Line


class Verdict(StrEnum):
    DONE = "done"
    """The program ran to its end, with whatever exit code."""
    SHALLOW = "shallow"
    """It failed, and the program provably never started."""
    DEEP = "deep"
    """It failed, and the program may have started."""
    CANCELLED = "cancelled"
    """By the broker, or with `qdel` at the site."""


class Ending(Struct, frozen=True, gc=False, omit_defaults=True):
    verdict: Verdict
    ended_at: float
    exit_code: int | None = None
    reason: Line = ""
    """Why it failed, or what is missing from its output."""
    outputs: tuple[tuple[FileName, int], ...] = ()
    """The name and size of each file that the site holds for it, whatever the verdict."""


class Report(Struct, frozen=True, gc=False, omit_defaults=True):
    """Where an attempt stands. With neither a node nor an ending, it waits in its queue."""

    key: str
    job_id: Line = ""
    """At the site. Empty if the attempt was cancelled before it got there."""
    node: Line = ""
    started_at: float | None = None
    ending: Ending | None = None


class Piece(Struct, frozen=True, gc=False, array_like=True):
    """The next part of an output file. An empty file has one too."""

    key: str
    name: FileName
    data: bytes


class Terms(Struct, frozen=True):
    """What a site offers to one broker."""

    offer: Offer
    users: frozenset[str] | None = None
    """The broker's users that it maps to accounts. None: it is the broker's own site."""
    vos: frozenset[str] = frozenset()
    """In lower case."""

    def admits(self, submitter: Submitter) -> bool:
        if self.users is None or submitter.name in self.users:
            return True
        return submitter.is_member and submitter.vo.lower() in self.vos
