"""Which trials a run consists of, and how large they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from harness.systems import CEILING, SUBJECT, SYSTEMS
from harness.trial import Trial, Variant

USUAL_SLOTS = 64


@dataclass(frozen=True)
class Setting:
    """How one measure is taken."""

    size: int
    quick_size: int
    extra_variants: tuple[Variant, ...] = ()  # Those of gridmill that could change the figure.
    slots: tuple[int, ...] = (USUAL_SLOTS,)
    tries_slot_counts: bool = False
    systems: tuple[str, ...] = tuple(name for name in SYSTEMS if name != CEILING)
    subject_script: str = SUBJECT  # What starts gridmill, in ../peers.


_LISTERS = ("slurm", "gridengine", SUBJECT)
_ALL = tuple(SYSTEMS)
_AROUND_512 = (448, 480, 512, 544, 576)
"""Slurm fills them in waves, each of which starts on a whole second. With one count of slots, a
little more work would cost either nothing or a second for each wave."""
_on_slurm = partial(Setting, systems=("slurm", SUBJECT), subject_script="gridmill-on-slurm")
SETTINGS = {
    "array": Setting(2000, 100, (Variant.LOGIN_SHELL,), tries_slot_counts=True, systems=_ALL),
    "separate": Setting(300, 20, systems=_ALL),
    "submissions": Setting(5, 1),
    "sandboxes": Setting(1000, 100, (Variant.LOGIN_SHELL,), systems=("htcondor", SUBJECT)),
    "slurm_16": _on_slurm(320, 100, slots=(16,)),
    "slurm_64": _on_slurm(1000, 100, slots=(64,)),
    "slurm_512": _on_slurm(2000, 100, slots=_AROUND_512),
    "slurm_wrapped": Setting(2000, 100, slots=_AROUND_512, systems=("slurm",)),
    "slurm_separate": _on_slurm(1000, 20),
    "latency": Setting(15, 3, (Variant.LOGIN_SHELL,)),
    "commands": Setting(100, 10, (Variant.UV,)),
    "listing": Setting(10_000, 200),
    "dialect_commands": Setting(40, 5, systems=("gridengine", SUBJECT)),
    "full_listing": Setting(10_000, 200, systems=_LISTERS),
    "named_listing": Setting(10_000, 200, systems=_LISTERS),
    "tasks": Setting(256, 16, slots=(256,), systems=("slurm", SUBJECT)),
    "polled": Setting(10_000, 200, systems=_LISTERS),
}


def plan(systems: Sequence[str], measures: Sequence[str], *, quick: bool) -> Iterator[Trial]:
    """Yield the trials measure by measure, so that figures to be compared are close in time."""
    for measure in measures:
        setting = SETTINGS[measure]
        size = setting.quick_size if quick else setting.size
        for system in (name for name in systems if name in setting.systems):
            extra_variants = setting.extra_variants if system == SUBJECT else ()
            tries_slot_counts = setting.tries_slot_counts and not quick
            counts = SYSTEMS[system].array_slots if tries_slot_counts else setting.slots
            for variant in (Variant.STANDARD, *extra_variants):
                for slots in counts[:1] if quick else counts:
                    yield Trial(system, variant, slots, measure, size)
