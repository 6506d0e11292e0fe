"""Keeping a run within its budget on one host, and measuring what it uses.

A shepherd has one `Warden`, which gives it a `Containment` for each run. That works through an
`Enclosure`, which is a cgroup where the node can make them, and leaves its decisions to a `Judge`.
"""
