"""Every decision about jobs, with no socket, clock or disk.

An event is a call to a function of `admission`, `control` or `runs`, followed by
`dispatch.advance`. It leaves changed jobs and effects in the `Cluster`. The caller commits the
former, and only then carries out the latter. A function that refuses has changed nothing.
"""
