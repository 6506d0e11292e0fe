"""Faster ways to the results of operations, for operands of the usual types.

A kernel is given a `Part` for each operand. They have one length, except that a single value
stands for itself at every place. It returns a result for each place, or None to decline.
"""

from gridmill.grid.columns.kernels import general, lists, numbers, strings
from gridmill.grid.columns.kernels.registry import KERNELS

__all__ = ["KERNELS", "general", "lists", "numbers", "strings"]
