"""The broker's decisions, with no socket, clock or disk.

`ledger` holds the jobs and their moves, `lines` the order in which they are served, `market` the
CEs, and `dispatch` what is on its way to and at each site.
"""
