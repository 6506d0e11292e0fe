"""Evaluation for all CEs at once, on dictionary-coded NumPy columns.

The meaning of every operation is defined once, for single values, in `gridmill.grid.classad`.
`lifting` applies it to each distinct value of a column. A kernel is a faster way to the same
answers for some types, and may always decline.
"""
