"""The stated limits on input. `docs/commands.md` lists them for users."""

from gridmill.model.errors import Fault, RefusedError

KIB = 1024
MIB = 1024 * KIB

SCRIPT_BYTES = 4 * MIB
DIRECTIVE_BYTES = 256 * KIB
ENVIRONMENT_BYTES = 1 * MIB
VARIABLE_BYTES = 128 * KIB - len(b"=\0")
# Quoted for a login shell, the arguments must fit the kernel's 128 KiB for one string.
ARGUMENT_BYTES = 16 * KIB
TEXT_CHARACTERS = 256
RESOURCE_CHARACTERS = 64 * KIB
NODE_SLOTS = 16_384
NODE_GPUS = 1024
TOKEN_SECONDS = 30 * 24 * 3600
CREDENTIAL_BYTES = 4 * KIB
ARRAY_TASKS = 1_000_000
ARRAY_INDEX = 2**31 - 1
TASKS_ALTERED_AT_ONCE = 50_000
STAGED_FILES = 256
STAGED_ENTRIES = 100_000
SANDBOX_BYTES = 100 * MIB
SANDBOX_FILES = 1_000
INPUT_BYTES_PER_BROKER = 20 * 1024 * MIB
WORK_BYTES = 120 * KIB
ATTEMPTS_PER_REQUEST = 500
DEPENDENCIES = 10_000
DEPENDENCIES_PER_REQUEST = 1_000_000
NODE_PARTS = 2_048
CHUNK_SIZES = 16
MPI_PROCESSES = 250_000
EXEMPT_PROGRAMS = 64
GANG_JOBS = 1_000
PATH_BYTES = 4 * KIB
JOBS_PER_REQUEST = 200_000
JOBS_PER_PAGE = 1_000
REQUEST_BYTES = 64 * MIB
REQUEST_BYTES_PER_USER = 4 * REQUEST_BYTES
CONNECTIONS_PER_USER = 512
TASK_LINES = 4096


def enforce(amount: int, limit: int, what: str) -> None:
    """Refuse an `amount` of `what` ("bytes of script") that is over its limit."""
    if amount > limit:
        raise RefusedError(Fault.OVER_LIMIT, f"over the limit of {limit:,} {what}")
