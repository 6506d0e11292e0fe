"""Running a queue's jobs on another batch system, an engine.

It is part of the server's process, and is loaded only once some queue needs it.
"""
