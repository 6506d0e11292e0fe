"""Comparing two hosts' clocks."""


def skew_seconds(theirs: float, asked_at: float, answered_at: float) -> float:
    """Return by how much their clock is surely ahead of ours; if negative, behind."""
    return theirs - min(max(theirs, asked_at), answered_at)
