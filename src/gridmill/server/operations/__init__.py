"""What the commands and the Python interface can do, each on behalf of one `Session`.

An operation checks access, happens once however often its request is repeated, and returns
only after it is on disk.
"""
