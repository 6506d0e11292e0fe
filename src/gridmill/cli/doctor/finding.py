"""What a check finds."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    check: str
    result: Literal["ok", "warning", "fault", "skipped"]
    """With a warning, jobs run, but less well than they could."""
    summary: str
    cure: str = ""
