"""Which trials a run consists of, and how large they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.systems import SUBJECT, SYSTEMS
from harness.trial import Trial, Variant

USUAL_SLOTS = 64


@dataclass(frozen=True)
class Setting:
    """How one measure is taken."""

    size: int
    quick_size: int
    extra_variants: tuple[Variant, ...] = ()  # Those of gridmill that could change the figure.
    tries_slot_counts: bool = False
    needs_its_size_in_slots: bool = False
    systems: tuple[str, ...] = tuple(SYSTEMS)
    subject_script: str = SUBJECT  # What starts gridmill, in ../peers.


_LISTERS = ("slurm", "gridengine", SUBJECT)
_ON_SLURM = ("slurm", SUBJECT)
SETTINGS = {
    "array": Setting(2000, 100, (Variant.LOGIN_SHELL,), tries_slot_counts=True),
    "separate": Setting(300, 20),
    "sandboxes": Setting(1000, 100, (Variant.LOGIN_SHELL,), systems=("htcondor", SUBJECT)),
    "slurm_array": Setting(2000, 100, systems=_ON_SLURM, subject_script="gridmill-on-slurm"),
    "slurm_separate": Setting(1000, 20, systems=_ON_SLURM, subject_script="gridmill-on-slurm"),
    "latency": Setting(15, 3, (Variant.LOGIN_SHELL,)),
    "commands": Setting(100, 10, (Variant.UV,)),
    "listing": Setting(10_000, 200),
    "dialect_commands": Setting(40, 5, systems=("gridengine", SUBJECT)),
    "full_listing": Setting(10_000, 200, systems=_LISTERS),
    "named_listing": Setting(10_000, 200, systems=_LISTERS),
    "tasks": Setting(256, 16, systems=("slurm", SUBJECT), needs_its_size_in_slots=True),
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
            usual_slots = size if setting.needs_its_size_in_slots else USUAL_SLOTS
            for variant in (Variant.STANDARD, *extra_variants):
                for slots in SYSTEMS[system].array_slots if tries_slot_counts else (usual_slots,):
                    yield Trial(system, variant, slots, measure, size)
