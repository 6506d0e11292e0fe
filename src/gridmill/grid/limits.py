"""The stated limits on grid input. `docs/jdl.md` and `docs/matching.md` list them for users."""

from gridmill.model.limits import MIB

JDL_CHARACTERS = 1 * MIB
NESTING = 100
# Attributes that refer to each other can make a short text deep, or exponentially long.
EVALUATION_DEPTH = 200
EVALUATION_STEPS = 50_000
CHARACTERS_PER_STEP = 100
TARGET_NESTING = 20
STRING_CHARACTERS = 1 * MIB
PATTERN_MEMORY_BYTES = 4 * MIB

LDIF_CHARACTERS = 2048 * MIB
LDIF_ENTRY_CHARACTERS = 8 * MIB
ATTRIBUTE_NAMES = 2_000
WARNINGS = 10_000
LDAP_SILENCE_SECONDS = 30
