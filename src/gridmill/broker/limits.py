"""The broker's stated limits. `docs/broker.md` lists them for users."""

from gridmill.model.limits import KIB, MIB

COMPOUND_CHARACTERS = 32 * MIB
DEMAND_CHARACTERS = 128 * KIB
TAG_CHARACTERS = 4 * KIB
DEPENDENCIES = 500_000
RETRIES = 10
INPUT_BYTES_PER_USER = 10 * 1024 * MIB
WAIT_SECONDS = 24 * 3600
"""Unless ExpiryTime says otherwise, how long a job waits for a CE."""
REGISTERED_SECONDS = 30 * 24 * 3600
"""Likewise, how long one that is only registered waits to be started."""
KEPT_JOB_SECONDS = 30 * 24 * 3600
KEPT_INPUT_SECONDS = 3600
"""For how long after it was last offered an input file is kept, though no job needs it."""
